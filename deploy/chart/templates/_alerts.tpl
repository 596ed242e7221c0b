{{/* The rules of files/alerts.yaml, narrowed to this guardian. */}}
{{- define "guardian.alerts" -}}
{{- $values := .Values.prometheusRule }}
{{- $job := .Values.serviceMonitor.enabled | ternary (printf "job=%q, " (include "guardian.name" .)) "" }}
{{- $selector := $values.selector | default (printf "%snamespace=%q" $job .Release.Namespace) }}
{{- $text := .Files.Get "files/alerts.yaml" }}
{{- if and .Values.clusterName (not $values.selector) }}
{{- /* Otherwise the series from before the cluster had this name would look like a guardian that is down. */}}
{{- $text = replace `guardian_leader{job!=""}` (printf `guardian_leader{job!="", cluster=%q}` (trim .Values.clusterName)) $text }}
{{- end }}
{{- with $values.runbookBase }}
{{- $text = replace "# runbook_url: docs/" (printf "runbook_url: %s/" (trimSuffix "/" .)) $text }}
{{- end }}
{{- $alerts := $text | replace `job!=""` $selector | fromYaml }}
{{- if $alerts.Error }}
{{- fail (printf "prometheusRule.selector or .runbookBase breaks the alert rules: %s" $alerts.Error) }}
{{- end }}
{{- if $values.releaseNamespace }}
{{- range (first $alerts.groups).rules }}
{{- include "guardian.alerts.useReleaseNamespace" . }}
{{- end }}
{{- end }}
{{- toYaml $alerts }}
{{- end }}

{{/*
Changes a finding's alert in place, so that its `namespace` is the release's. A rule's own label of that name wins, and
Prometheus has renamed it to exported_namespace. The guardian's namespace moves to guardian_namespace, and the half of
the expression that holds an alert moves it back, to find the alert's guardian.
*/}}
{{- define "guardian.alerts.useReleaseNamespace" -}}
{{- $held := printf `(ALERTS{alertname=%q})` .alert }}
{{- $restored := printf `(label_replace(ALERTS{alertname=%q}, "namespace", "$1", "guardian_namespace", "(.*)"))` .alert }}
{{- $_ := set . "expr" (.expr | replace $held $restored | replace "alertstate)" "alertstate, guardian_namespace)") }}
{{- $namespace := "{{ or $labels.exported_namespace $labels.release_namespace }}" }}
{{- $_ := set . "labels" (dict "namespace" $namespace "guardian_namespace" "{{ $labels.namespace }}") }}
{{- end }}
