apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
        {{- if .Values.holdPods }}
        sandbox/hold: "true"
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      containers:
        - name: gateway
          image: {{ .Values.image }}
          envFrom:
            - configMapRef: {name: {{ .Release.Name }}}
            - secretRef: {name: {{ .Release.Name }}}
          {{- if .Values.certificateHook }}
          volumeMounts:
            - {name: tls, mountPath: /etc/tls}
      volumes:
        - name: tls
          secret: {secretName: {{ .Release.Name }}-tls}
          {{- end }}
