# No image is published: build and push one (docs/install.md), and name it here.
image:
  repository: helm-guardian
  tag: ""  # default: the chart's appVersion
  digest: ""  # sha256:..., used instead of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads and the others stand by.
replicas: 2
# Between full scans. Watches report a deletion at once, whatever this says.
interval: 1m
# Guard only these namespaces, with a Role in each. They must exist. Empty: the whole cluster.
namespaces: []
# Write a Kubernetes Event for each alert.
events: true

# Your rules (docs/rules.md); apiVersion may be left out. A change is picked up without a restart.
rules: {}
# Or a whole rules file: --set-file rulesText=rules.yaml
rulesText: ""
# An existing Secret to mount at /etc/guardian/secrets, for the receivers' urlFile.
receiverSecret: ""

# The admission webhook (docs/admission.md): names who acts on a release, and enforces the rules' `protect`.
webhook:
  enabled: false
  # On the pods. The API server must be able to reach it.
  port: 9814
  certManager:
    # Otherwise the chart makes a certificate, and keeps it across upgrades.
    enabled: false
    # Such as {kind: ClusterIssuer, name: internal}. Default: an authority of its own.
    issuerRef: {}

# The rights that repairs need (docs/install.md). What is repaired is up to the rules, whose `repairs.mode` must be enforce.
repairs:
  enabled: false
  # May write every kind in these, by a Role in each. They must exist.
  namespaces: []
  # May write in every namespace, and cluster-scoped objects. Needed to undo a namespace's deletion.
  clusterWide: false
  # With clusterWide: the API groups of your custom resources. The usual built-in ones are covered.
  apiGroups: []
  # `bind` and `escalate` wherever it may write, for charts whose roles hold rights that the guardian lacks.
  escalate: false
backups:
  # May keep Secrets in its own namespace. Implied by repairs.enabled, and by rules that back up or restore.
  enabled: false
  # For all backups together.
  budget: 100Mi

rbac:
  create: true
  # With `namespaces`, still read the whole cluster: then cluster-scoped objects and deleted namespaces are seen too.
  clusterWide: false
  # Write each Event in its release's namespace. Otherwise they all go to the guardian's own.
  eventsBesideReleases: false
serviceAccount:
  create: true
  name: ""  # default: the Deployment's name
  annotations: {}

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  # It outlives `helm uninstall`, so that the guardian's own removal raises GuardianDown.
  enabled: false
  labels: {}
  # Where this project's docs/ folder can be read.
  runbookBase: docs/
  # The PromQL matchers that pick this guardian's series. Default: its namespace, and the ServiceMonitor's job.
  selector: ""
dashboard:
  # A ConfigMap for Grafana's sidecar.
  enabled: false
  labels:
    grafana_dashboard: "1"

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
podDisruptionBudget: true

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Default: prefer different nodes and zones.
affinity: {}
topologySpreadConstraints: []
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
