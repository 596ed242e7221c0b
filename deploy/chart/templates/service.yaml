apiVersion: v1
kind: Service
metadata:
  {{- include "guardian.metadata" (dict "root" .) | nindent 2 }}
spec:
  selector:
    {{- include "guardian.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 9813
      targetPort: http
    {{- if include "guardian.webhook.enabled" . }}
    - name: webhook
      port: 443
      targetPort: webhook
    {{- end }}
