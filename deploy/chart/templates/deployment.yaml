{{- $hasWebhook := include "guardian.webhook.enabled" . }}
{{- $certManager := and $hasWebhook .Values.webhook.certManager.enabled | default false }}
{{- $tls := or $certManager .Values.webhook.existingSecret | empty | ternary "webhook" "webhook-tls" }}
{{- $webhookSecrets := dict }}
{{- if $hasWebhook }}
{{- $_ := set $webhookSecrets "webhook" (printf "%s-webhook" (include "guardian.name" .)) }}
{{- $_ := set $webhookSecrets $tls (.Values.webhook.existingSecret | default (printf "%s-%s" (include "guardian.name" .) $tls)) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "guardian.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $hasWebhook }}
  # Every node must know of a new pod before the next old pod stops.
  minReadySeconds: 5
  {{- end }}
  selector:
    matchLabels:
      {{- include "guardian.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "guardian.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "guardian.account" . | quote }}
      automountServiceAccountToken: true
      # A Service named guardian would set GUARDIAN_* variables, which are options.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels:
                    {{- include "guardian.selector" $ | nindent 20 }}
            {{- end }}
      {{- end }}
      containers:
        - name: guardian
          {{- with .Values.image }}
          image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - run
            # With no host it listens on IPv4 and IPv6, whichever the pod has.
            - --listen=:9813
            - --interval={{ .Values.interval }}
            - --rules=/etc/guardian/rules
            {{- with .Values.prometheusRule.runbookBase }}
            {{- if not (regexMatch `^https?://[^\s/?#][^\s?#]*$` .) }}
            {{- fail "prometheusRule.runbookBase must be an http or https URL without ? or #, or empty for no links" }}
            {{- end }}
            - {{ printf "--runbook-base=%s" . | quote }}
            {{- end }}
            {{- with .Values.clusterName }}
            - {{ printf "--cluster-name=%s" . | quote }}
            {{- end }}
            - --own-release={{ .Release.Namespace }}/{{ .Release.Name }}
            - --retention={{ .Values.retention | default "30d" }}
            - --backup-budget={{ .Values.backups.budget }}
            {{- if not .Values.backups.enabled }}
            - --no-default-backups
            {{- end }}
            {{- /* An upgrade with --reuse-values may have no `page`. */}}
            {{- if (.Values.page).expose }}
            - --page=all
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if not .Values.events }}
            - --no-events
            {{- end }}
            {{- if $hasWebhook }}
            - --webhook-listen=:{{ include "guardian.webhook.port" . }}
            - --webhook-cert=/etc/guardian/{{ $tls }}/tls.crt
            - --webhook-key=/etc/guardian/{{ $tls }}/tls.key
            - --webhook-token-file=/etc/guardian/webhook/token
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: MALLOC_ARENA_MAX
              value: "1"
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: 9813
            {{- if $hasWebhook }}
            - name: webhook
              containerPort: {{ include "guardian.webhook.port" . }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            # Whole folders are mounted, because the kubelet never updates a file mounted by subPath.
            - {name: rules, mountPath: /etc/guardian/rules, readOnly: true}
            {{- if .Values.receiverSecret }}
            - {name: secrets, mountPath: /etc/guardian/secrets, readOnly: true}
            {{- end }}
            {{- range keys $webhookSecrets | sortAlpha }}
            - {name: {{ . }}, mountPath: /etc/guardian/{{ . }}, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: rules
          secret:
            secretName: {{ include "guardian.name" . }}-rules
        {{- with .Values.receiverSecret }}
        - name: secrets
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- range $volume, $secret := $webhookSecrets }}
        - name: {{ $volume }}
          secret:
            secretName: {{ quote $secret }}
        {{- end }}
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
