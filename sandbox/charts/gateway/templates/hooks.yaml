{{- range $event, $mode := .Values.hooks }}
{{- if $mode }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $.Release.Name }}-{{ $event }}
  annotations:
    helm.sh/hook: {{ $event }}
    {{- if eq $mode "hold" }}
    sandbox/hold: "true"
    {{- end }}
spec:
  restartPolicy: Never
  containers:
    - {name: hook, image: {{ $.Values.image | quote }}}
{{- end }}
{{- end }}
