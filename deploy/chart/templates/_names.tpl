{{- define "guardian.name" -}}
{{- $name := contains "guardian" .Release.Name | ternary .Release.Name (printf "%s-guardian" .Release.Name) -}}
{{- /* A release's name may hold dots or start with a digit, and a Service's may not. */ -}}
{{- regexReplaceAll "^([0-9])" (replace "." "-" $name) "g${1}" -}}
{{- end }}

{{/* The name for objects outside the guardian's namespace. It must differ from that of a guardian in another namespace. */}}
{{- define "guardian.sharedName" -}}
{{ include "guardian.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "guardian.account" -}}
{{- if not (or .Values.serviceAccount.create .Values.serviceAccount.name) }}
{{- fail "with serviceAccount.create=false, give serviceAccount.name" }}
{{- end }}
{{- .Values.serviceAccount.name | default (include "guardian.name" .) }}
{{- end }}

{{/* The selector has no version, because some scrape configs copy a pod's labels, and a new label would be a new alert. */}}
{{- define "guardian.selector" -}}
app.kubernetes.io/name: helm-guardian
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "guardian.labels" -}}
{{ include "guardian.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* Takes the root, and optionally a name, a namespace and more labels. */}}
{{- define "guardian.metadata" -}}
name: {{ .name | default (include "guardian.name" .root) | quote }}
{{- if not .clusterScoped }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- merge (include "guardian.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}
