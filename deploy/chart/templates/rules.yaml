{{- if and .Values.rules .Values.rulesText }}
{{- fail "give rules or rulesText, not both" }}
{{- end }}
{{- $name := printf "%s-rules" (include "guardian.name" .) }}
{{- $rules := include "guardian.rules" . }}
{{- range $index, $document := include "guardian.rules.documents" $rules | fromJsonArray }}
{{- /* The parser's own words are left out, because they can quote a receiver's URL. */}}
{{- if $document.Error }}
{{- fail (printf "document %d of rulesText is not valid YAML, or is no mapping. Give the file with --set-file, and find the mistake with 'guardian rules lint FILE'" (add1 $index)) }}
{{- end }}
{{- end }}
{{- if and .Values.rbac.create (include "guardian.rulesBackUp" .) (not (or .Values.backups.enabled .Values.repairs.enabled)) }}
{{- fail "the rules select releases for backup, which needs backups.enabled=true" }}
{{- end }}
{{- if and (include "guardian.rulesProtect" .) (not (include "guardian.webhook.enabled" .)) }}
{{- fail "the rules have \"protect\", which protects nothing without the webhook. Set webhook.enabled=true. Under helm template or a GitOps tool, also give it a token and a certificate (docs/protect.md)" }}
{{- end }}
{{- /* `helm template` sees no cluster, so it cannot tell that there were rules. The daemon then raises ProtectionEnded. */}}
{{- if and .Release.IsUpgrade (not .Values.allowEmptyRules) (not (include "guardian.rules.any" $rules)) }}
{{- if lookup "v1" "Secret" .Release.Namespace $name | dig "data" "rules.yaml" "" | b64dec | include "guardian.rules.any" }}
{{- fail "this upgrade would remove all of the guardian's rules. Give your values again, or use --reset-then-reuse-values. If you mean it, add --set allowEmptyRules=true" }}
{{- end }}
{{- end -}}
# The rules are in a Secret, because a receiver's URL is secret, and because the guardian may write ConfigMaps here.
apiVersion: v1
kind: Secret
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" $name) | nindent 2 }}
stringData:
  {{- dict "rules.yaml" $rules | toYaml | nindent 2 }}
