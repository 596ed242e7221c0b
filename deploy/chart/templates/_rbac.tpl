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
{{- if or .Values.backups.enabled .Values.repairs.enabled }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch, create, update, delete]
{{- end }}
{{ if .Values.events }}{{ include "guardian.rights.events" . }}{{ end }}
{{- end }}

{{- define "guardian.rights.read" -}}
# A release can own any kind. There is no `get`, because on a wildcard it would allow nodes/proxy and pods/exec.
- apiGroups: ["*"]
  resources: ["*"]
  verbs: [list, watch]
{{- end }}

{{- define "guardian.rights.namespace" -}}
# In a Role, this rule covers only the Role's own namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- end }}

{{- define "guardian.rights.events" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{/* A restore creates and patches, an unlock updates, and Helm's rollback also gets and deletes. */}}
{{- define "guardian.repairVerbs" -}}
[get, create, update, patch, delete]
{{- end }}

{{- define "guardian.rights.repair" -}}
# This wildcard is used only in a Role, which cannot grant nodes/proxy.
- apiGroups: ["*"]
  resources: ["*"]
  verbs: {{ include "guardian.repairVerbs" . }}
{{ include "guardian.rights.escalate" . }}
{{- end }}

{{- define "guardian.rights.repairEverywhere" -}}
# Resources are listed by name, because a wildcard on the core group would grant nodes/proxy.
- apiGroups: [""]
  resources: [configmaps, endpoints, limitranges, namespaces, persistentvolumeclaims, persistentvolumes, pods,
    podtemplates, replicationcontrollers, resourcequotas, secrets, serviceaccounts, services]
  verbs: {{ include "guardian.repairVerbs" . }}
- apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io, apps, autoscaling, batch,
    coordination.k8s.io, discovery.k8s.io, flowcontrol.apiserver.k8s.io, networking.k8s.io, node.k8s.io, policy,
    rbac.authorization.k8s.io, resource.k8s.io, scheduling.k8s.io, storage.k8s.io
    {{- range .Values.repairs.apiGroups }}, {{ quote . }}{{ end }}]
  resources: ["*"]
  verbs: {{ include "guardian.repairVerbs" . }}
{{ include "guardian.rights.escalate" . }}
{{- end }}

{{- define "guardian.rights.escalate" -}}
{{- if .Values.repairs.escalate -}}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, clusterroles]
  verbs: [bind, escalate]
{{- end }}
{{- end }}
