{{- if .Values.certificateHook }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-certgen
  annotations:
    helm.sh/hook: {{ .Values.certificateHook | quote }}
spec:
  restartPolicy: Never
  containers:
    - {name: certgen, image: {{ .Values.image | quote }}, args: ["--secret={{ .Release.Name }}-tls"]}
{{- end }}
