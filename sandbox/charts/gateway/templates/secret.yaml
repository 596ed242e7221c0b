{{- $kept := lookup "v1" "Secret" .Release.Namespace .Release.Name | dig "data" "PASSWORD" "" | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  PASSWORD: {{ .Values.password | default $kept | default (randAlphaNum 24) | b64enc | quote }}
