{{/*
Not empty if the webhook is on. With `auto` it is on if the chart installs cluster-wide, and can keep its certificate.
The lookup tells a real install from `helm template`. It comes last, because it fails for an installer with few rights.
*/}}
{{- define "guardian.webhook.enabled" -}}
{{- $webhook := .Values.webhook }}
{{- $isClusterWide := and .Values.rbac.create (not (include "guardian.webhook.only" .)) }}
{{- if ne (toString $webhook.enabled) "auto" }}
  {{- if $webhook.enabled }}yes{{ end }}
{{- else if and $isClusterWide (semverCompare ">=1.28.0-0" .Capabilities.KubeVersion.Version) }}
  {{- if and $webhook.token (or $webhook.existingSecret $webhook.certManager.enabled) }}yes
  {{- else if lookup "v1" "Namespace" "" "kube-system" }}yes
  {{- end }}
{{- end }}
{{- end }}

{{/* A private GKE cluster lets the API server reach only 443 and 10250. On EKS Fargate the kubelet holds 10250. */}}
{{- define "guardian.webhook.port" -}}
{{- if ne (toString .Values.webhook.port) "auto" }}
  {{- .Values.webhook.port }}
{{- else if and (eq (toString .Values.webhook.enabled) "auto") (contains "-gke." .Capabilities.KubeVersion.Version) }}
  {{- 10250 }}
{{- else }}
  {{- 9814 }}
{{- end }}
{{- end }}

{{/* Takes the root, the token and the caBundle. No request matches two of its webhooks. */}}
{{- define "guardian.webhook.configuration" -}}
{{- $name := include "guardian.name" .root }}
{{- $home := .root.Release.Namespace -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "guardian.metadata" (dict "root" .root "name" (printf "%s.%s" $name $home) "clusterScoped" true) | nindent 2 }}
  annotations:
    # Otherwise AKS rewrites each namespaceSelector, and Helm 4's next upgrade fails on the conflict.
    admissions.enforcer/disabled: "true"
  {{- if .root.Values.webhook.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ $home }}/{{ $name }}-webhook
  {{- end }}
webhooks:
  - name: records.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - {operations: [CREATE, UPDATE, DELETE], apiGroups: [""], apiVersions: [v1], resources: [secrets, configmaps]}
    objectSelector:
      matchLabels: {owner: helm}
  - name: objects.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - {operations: [DELETE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}
    objectSelector:
      matchLabels: {app.kubernetes.io/managed-by: Helm}
    matchConditions:
      - name: of-a-release
        expression: >-
          has(oldObject.metadata.annotations) && 'meta.helm.sh/release-name' in oldObject.metadata.annotations
      - name: not-a-namespace
        expression: >-
          request.resource.group != '' || request.resource.resource != 'namespaces'
      - name: not-a-crd
        expression: >-
          request.resource.group != 'apiextensions.k8s.io'
      - name: not-a-record
        expression: {{ include "guardian.webhook.notRecord" "oldObject" | quote }}
      {{- include "guardian.webhook.inScope" . | nindent 6 }}
  # These two only name who edited an object. They never refuse.
  - name: edits.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - {operations: [UPDATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}
    objectSelector:
      matchLabels: {app.kubernetes.io/managed-by: Helm}
    matchConditions:
      {{- include "guardian.webhook.byAPerson" . | nindent 6 }}
      - name: of-a-release
        expression: >-
          has(oldObject.metadata.annotations) && 'meta.helm.sh/release-name' in oldObject.metadata.annotations &&
          !has(oldObject.metadata.deletionTimestamp)
      - name: not-a-record
        expression: {{ include "guardian.webhook.notRecord" "oldObject" | quote }}
      {{- include "guardian.webhook.inScope" . | nindent 6 }}
  # A Scale has none of its object's labels, so Helm's objects cannot be told from others here.
  - name: scales.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - {operations: [UPDATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/scale"]}
    matchConditions:
      {{- include "guardian.webhook.byAPerson" . | nindent 6 }}
  - name: dependencies.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - operations: [DELETE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets, configmaps, serviceaccounts, persistentvolumeclaims]
      - {operations: [DELETE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets]}
    matchConditions:
      - name: not-a-clean-up
        expression: >-
          !has(oldObject.metadata.deletionTimestamp) && !(request.userInfo.username in [
          'system:kube-controller-manager',
          'system:serviceaccount:kube-system:generic-garbage-collector',
          'system:serviceaccount:kube-system:namespace-controller',
          'system:serviceaccount:kube-system:legacy-service-account-token-cleaner',
          'system:serviceaccount:kube-system:token-cleaner'])
      - name: a-workload-has-an-owner
        expression: >-
          request.resource.group == '' || has(oldObject.metadata.ownerReferences)
      - name: not-of-a-release
        expression: >-
          !(has(oldObject.metadata.labels) && 'app.kubernetes.io/managed-by' in oldObject.metadata.labels &&
          oldObject.metadata.labels['app.kubernetes.io/managed-by'] == 'Helm' &&
          has(oldObject.metadata.annotations) && 'meta.helm.sh/release-name' in oldObject.metadata.annotations)
      - name: not-a-record
        expression: {{ include "guardian.webhook.notRecord" "oldObject" | quote }}
  # Any CRD can have instances in a guarded namespace, whoever owns it.
  - name: crds.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - {operations: [DELETE], apiGroups: [apiextensions.k8s.io], apiVersions: [v1], resources: [customresourcedefinitions]}
  - name: namespaces.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}
  - name: hooks.helm-guardian.internal
    {{- include "guardian.webhook.common" . | nindent 4 }}
    rules:
      - {operations: [CREATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}
    matchConditions:
      - name: a-pre-delete-hook
        expression: >-
          has(object.metadata) && has(object.metadata.annotations) && 'helm.sh/hook' in object.metadata.annotations &&
          object.metadata.annotations['helm.sh/hook'].contains('pre-delete')
      - name: not-a-record
        expression: {{ include "guardian.webhook.notRecord" "object" | quote }}
  # The guardian's own dry run, by which it learns that the API server reaches it.
  - name: probe.helm-guardian.internal
    {{- include "guardian.webhook.client" . | nindent 4 }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [{{ $home | quote }}]}
    objectSelector:
      matchLabels: {helm-guardian/role: probe}
{{- end }}

{{- define "guardian.webhook.client" -}}
admissionReviewVersions: [v1]
failurePolicy: Ignore
timeoutSeconds: 3
sideEffects: NoneOnDryRun
clientConfig:
  service:
    name: {{ include "guardian.name" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
    port: 443
    path: /admit/{{ .token }}
  {{- with .caBundle }}
  caBundle: {{ . }}
  {{- end }}
{{- end }}

{{- define "guardian.webhook.common" -}}
{{ include "guardian.webhook.client" . }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ .root.Release.Namespace | quote }}]}
    {{- with include "guardian.webhook.only" .root }}
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ . }}}
    {{- end }}
{{- end }}

{{- define "guardian.webhook.inScope" -}}
# A namespaceSelector lets every cluster-scoped object through.
- name: in-scope
  expression: >-
    has(oldObject.metadata.namespace) ||
    has(oldObject.metadata.annotations) && 'meta.helm.sh/release-namespace' in oldObject.metadata.annotations &&
    oldObject.metadata.annotations['meta.helm.sh/release-namespace'] != '{{ .root.Release.Namespace }}'
    {{- with include "guardian.webhook.only" .root }} &&
    oldObject.metadata.annotations['meta.helm.sh/release-namespace'] in {{ . }}
    {{- end }}
{{- end }}

{{/* Leaves out Helm, Kubernetes' own components, and each ServiceAccount that does not say that it runs kubectl. */}}
{{- define "guardian.webhook.byAPerson" -}}
- name: not-helm
  expression: >-
    !(has(request.options.fieldManager) && request.options.fieldManager == 'helm')
- name: not-a-controller
  expression: >-
    !request.userInfo.username.matches('^(system:(kube-|node:|apiserver|serviceaccount:|cloud-controller)|eks:|aksService$)') ||
    has(request.options.fieldManager) && request.options.fieldManager.startsWith('kubectl')
{{- end }}

{{/* The only namespaces that the guardian may read, as JSON. Empty if it may read all. */}}
{{- define "guardian.webhook.only" -}}
{{- if and .Values.namespaces (not .Values.rbac.clusterWide) }}{{ toJson .Values.namespaces }}{{ end }}
{{- end }}

{{/* CEL. Takes the name of the variable that holds the object. */}}
{{- define "guardian.webhook.notRecord" -}}
!(request.resource.group == '' && request.resource.resource in ['secrets', 'configmaps'] && has({{ . }}.metadata.labels) && 'owner' in {{ . }}.metadata.labels && {{ . }}.metadata.labels.owner == 'helm')
{{- end }}
