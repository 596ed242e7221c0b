{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" (include "guardian.account" .)) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- include "guardian.grant" (dict "root" . "name" (include "guardian.name" .) "rules" (include "guardian.rights.home" .)) }}

{{- $name := include "guardian.sharedName" . }}
{{- $read := include "guardian.rights.read" . }}
{{- $events := and .Values.events .Values.rbac.eventsBesideReleases | ternary (include "guardian.rights.events" .) "" }}
{{- $everywhere := list $read $events }}
{{- $listed := list }}
{{- if and .Values.namespaces .Values.rbac.clusterWide }}
  {{- $everywhere = list $read }}
  {{- $listed = compact (list $events) }}
{{- else if .Values.namespaces }}
  {{- $everywhere = list }}
  {{- $listed = list $read (include "guardian.rights.namespace" .) $events }}
{{- end }}

{{- if $everywhere }}
{{- include "guardian.grant" (dict "root" . "name" $name "clusterScoped" true "rules" (join "\n" $everywhere)) }}
{{- end }}
{{- if $listed }}
{{- range .Values.namespaces }}
{{- include "guardian.grant" (dict "root" $ "name" $name "namespace" . "rules" (join "\n" $listed)) }}
{{- end }}
{{- end }}
{{- end }}
