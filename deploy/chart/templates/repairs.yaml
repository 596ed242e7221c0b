{{- $repairs := .Values.repairs }}
{{- if and $repairs.enabled .Values.rbac.create }}
{{- if not (or $repairs.namespaces $repairs.clusterWide) }}
{{- fail "with repairs.enabled, say where it may write: repairs.namespaces or repairs.clusterWide" }}
{{- end }}
{{- if and $repairs.clusterWide .Values.namespaces (not .Values.rbac.clusterWide) }}
{{- fail "with namespaces, repairs.clusterWide needs rbac.clusterWide: a repair must read what it writes" }}
{{- end }}

{{- $name := printf "%s:repair" (include "guardian.sharedName" .) }}
{{- if $repairs.clusterWide }}
{{- include "guardian.grant" (dict "root" . "name" $name "clusterScoped" true "rules" (include "guardian.rights.repairEverywhere" .)) }}
{{- end }}
{{- range $repairs.namespaces }}
{{- if and $.Values.namespaces (not $.Values.rbac.clusterWide) (not (has . $.Values.namespaces)) }}
{{- fail (printf "repairs.namespaces has %s, which it may not read; add it to namespaces" .) }}
{{- end }}
{{- include "guardian.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "guardian.rights.repair" $)) }}
{{- end }}
{{- end }}
