{{/* A role and its binding to the guardian. Takes what guardian.metadata does, and the rules as text. */}}
{{- define "guardian.grant" -}}
{{- $kind := .clusterScoped | default false | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "guardian.metadata" . | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "guardian.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "guardian.account" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "guardian.rights.home" -}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch, create, update, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [guardian]
  verbs: [get, update]
# A right to create cannot be limited by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{ if .Values.events }}{{ include "guardian.rights.events" . }}{{ end }}
{{- end }}

{{- define "guardian.rights.read" -}}
# A release can own any kind. No `get`: on a wildcard it would reach nodes/proxy and pods/exec.
- apiGroups: ["*"]
  resources: ["*"]
  verbs: [list, watch]
{{- end }}

{{- define "guardian.rights.namespace" -}}
# In a Role this reaches only the Role's own namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- end }}

{{- define "guardian.rights.events" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}
