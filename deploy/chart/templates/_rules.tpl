{{/* The text of the rules file. */}}
{{- define "guardian.rules" -}}
{{- .Values.rulesText | default (merge (deepCopy (.Values.rules | default dict)) (dict "apiVersion" "guardian/v1") | toYaml | printf "%s\n") -}}
{{- end }}

{{/*
Takes the text of a rules file, and gives its documents as a JSON list. One that is not a YAML mapping has the key Error.
Helm reads one document at a time, in an older YAML than the guardian. So it is spared what it would refuse wrongly:
byte order marks, directives, end markers, JSON's escaped slash, and a ? within a word, as in {url: a?b}.
*/}}
{{- define "guardian.rules.documents" -}}
{{- $documents := list }}
{{- $text := regexReplaceAll `(?m)^(%|\.\.\.).*` (replace "\ufeff" "" . | replace `\/` `\t`) "" }}
{{- range regexSplit "(?m)^---" (regexReplaceAll `([^\s\[{,])\?+` $text "${1}_") -1 }}
{{- if regexMatch `(?m)^[ \t]*[^#\s]` . }}
{{- $documents = append $documents (fromYaml . | default dict) }}
{{- end }}
{{- end }}
{{- toJson $documents }}
{{- end }}

{{/* Takes the text of a rules file. Not empty if the file says more than its apiVersion. `backup: []` declines backups. */}}
{{- define "guardian.rules.any" -}}
{{- range include "guardian.rules.documents" . | fromJsonArray }}
{{- if or (omit . "apiVersion" | values | compact) (kindIs "slice" .backup) }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Not empty if the rules select a release for backup. */}}
{{- define "guardian.rulesBackUp" -}}
{{- range include "guardian.rules.documents" (include "guardian.rules" .) | fromJsonArray }}
{{- if or .backup (.rules | toJson | lower | contains `"action":"restore"`) }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Not empty if the rules protect a release. */}}
{{- define "guardian.rulesProtect" -}}
{{- range include "guardian.rules.documents" (include "guardian.rules" .) | fromJsonArray }}
{{- if .protect }}yes{{ end }}
{{- end }}
{{- end }}
