{{- if and .Values.rules .Values.rulesText }}
{{- fail "give rules or rulesText, not both" }}
{{- end }}
{{- $rules := .Values.rulesText | default (merge (deepCopy (.Values.rules | default dict)) (dict "apiVersion" "guardian/v1") | toYaml | printf "%s\n") -}}
# The rules are in a Secret, because a receiver's URL is secret, and because the guardian may write ConfigMaps here.
apiVersion: v1
kind: Secret
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" (printf "%s-rules" (include "guardian.name" .))) | nindent 2 }}
stringData:
  {{- dict "rules.yaml" $rules | toYaml | nindent 2 }}
