{{- if include "guardian.webhook.enabled" . }}
{{- if semverCompare "<1.28.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "webhook.enabled needs Kubernetes 1.28: an older one drops matchConditions, and would send it every CREATE" }}
{{- end }}
{{- $name := printf "%s-webhook" (include "guardian.name" .) }}
{{- $host := printf "%s.%s.svc" (include "guardian.name" .) .Release.Namespace }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- /* The token is lower case, because Kubernetes requires each part of a Service's path to be a DNS name. */}}
{{- $data := dict "token" (.Values.webhook.token | default "" | b64enc | default $kept.token | default (randAlphaNum 32 | lower | b64enc)) }}
{{- $caBundle := .Values.webhook.caBundle | default "" | b64enc }}
{{- if and $caBundle (not .Values.webhook.existingSecret) }}
{{- fail "webhook.caBundle is the authority of the certificate in webhook.existingSecret, so set that too" }}
{{- end }}

{{- if .Values.webhook.existingSecret }}
{{- if .Values.webhook.certManager.enabled }}
{{- fail "give webhook.existingSecret or webhook.certManager.enabled, not both" }}
{{- else if eq .Values.webhook.existingSecret $name }}
{{- fail (printf "webhook.existingSecret cannot be %s, because the chart keeps the token in a Secret of that name" $name) }}
{{- else if not (and $caBundle .Values.webhook.token) }}
{{- fail "with webhook.existingSecret, give webhook.caBundle and webhook.token: the webhook's configuration holds both, and cannot refer to a Secret" }}
{{- end }}

{{- else if .Values.webhook.certManager.enabled }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "name" (printf "%s-ca" $name) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" (printf "%s-root" $name)) | nindent 2 }}
spec:
  selfSigned: {}
---
# The CA is long-lived, so that the API server trusts both the old certificate and the new during a renewal.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" $issuer.name) | nindent 2 }}
spec:
  isCA: true
  commonName: helm-guardian
  duration: 87600h
  secretName: {{ $issuer.name }}
  issuerRef:
    name: {{ $name }}-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" $issuer.name) | nindent 2 }}
spec:
  ca:
    secretName: {{ $issuer.name }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" $name) | nindent 2 }}
spec:
  dnsNames: [{{ quote $host }}]
  secretName: {{ $name }}-tls
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}

{{- else if and (get $kept "tls.crt") (get $kept "tls.key") (get $kept "ca.crt") }}
{{- $data = merge $data (pick $kept "tls.crt" "tls.key" "ca.crt") }}
{{- else }}
{{- $authority := genCA "helm-guardian" 3650 }}
{{- $issued := genSignedCert (include "guardian.name" .) nil (list $host) 3650 $authority }}
{{- $data = merge $data (dict "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) "ca.crt" (b64enc $authority.Cert)) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "guardian.metadata" (dict "root" . "name" $name) | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
---
{{ include "guardian.webhook.configuration" (dict "root" . "token" (b64dec $data.token) "caBundle" ($caBundle | default (get $data "ca.crt"))) }}
{{- end }}
