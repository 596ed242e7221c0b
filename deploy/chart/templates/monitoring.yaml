{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "guardian.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "guardian.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "guardian.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
  annotations:
    # GuardianDown must outlive the guardian's own uninstall.
    helm.sh/resource-policy: keep
spec:
  {{- include "guardian.alerts" . | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $name := printf "%s-dashboard" (include "guardian.name" .) }}
  {{- include "guardian.metadata" (dict "root" . "name" $name "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  helm-guardian.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
