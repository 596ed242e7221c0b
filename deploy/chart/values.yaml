# No image is published: build and push one (docs/install.md), and name it here.
image:
  repository: helm-guardian
  tag: ""  # default: the chart's appVersion
  digest: ""  # sha256:..., used instead of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# What alerts, metrics and reports call this cluster. Set it if several clusters share a receiver or a Prometheus.
clusterName: ""

# One replica leads and the others stand by.
replicas: 2
# The time between full scans. Watches report a deletion at once, whatever the interval is.
interval: 1m
# How long a release is remembered, with its trail and its backup, after its removal was accepted. At least 1h.
retention: 30d
# Guard only these namespaces, with a Role in each. They must exist. An empty list means the whole cluster.
namespaces: []
# Write a Kubernetes Event for each alert.
events: true

# Your rules (docs/rules.md); apiVersion may be left out. A change is picked up without a restart.
rules: {}
# Or a whole rules file: --set-file rulesText=rules.yaml
rulesText: ""
# Let an upgrade remove all rules. Otherwise it is refused, since it has probably lost its values.
allowEmptyRules: false
# An existing Secret to mount at /etc/guardian/secrets, for the receivers' urlFile.
receiverSecret: ""

# The admission webhook (docs/protect.md) records who changes a release, and enforces the rules' `protect`.
webhook:
  # true, false or auto. With auto it is on if the chart grants cluster-wide rights and can keep its certificate.
  # Under `helm template` that takes a token, and existingSecret or certManager.
  enabled: auto
  # The port on the pods, which the API server must reach. auto is 9814, or 10250 on GKE while `enabled` is auto.
  port: auto
  # The token in the webhook's path: 16 to 63 lower-case letters and digits. By default the chart makes one and
  # keeps it, which `helm template` cannot do. Under a GitOps tool, set it, and use existingSecret or certManager.
  token: ""
  # Your own Secret with tls.crt and tls.key, for the Service's name. It needs token and caBundle.
  existingSecret: ""
  # The authority that signed the certificate in existingSecret, in PEM.
  caBundle: ""
  certManager:
    # Get the certificate from cert-manager. Otherwise the chart makes one, and keeps it across upgrades.
    enabled: false
    # Such as {kind: ClusterIssuer, name: internal}. By default the chart creates its own CA.
    issuerRef: {}

# The rights that repairs need (docs/install.md).
# The rules decide what is repaired, and their `repairs.mode` must be enforce.
repairs:
  enabled: false
  # The guardian may write every kind in these namespaces, through a Role in each. They must exist.
  namespaces: []
  # The guardian may write in every namespace, and cluster-scoped objects. Restoring a deleted namespace needs this.
  clusterWide: false
  # With clusterWide: the API groups of your custom resources. The usual built-in ones are covered.
  apiGroups: []
  # Grant `bind` and `escalate` wherever the guardian may write, for charts whose roles have rights that it lacks.
  escalate: false
backups:
  # Copy each release's Helm record to a Secret in the guardian's namespace. The rules' `backup` narrows the releases.
  enabled: true
  # The size limit for all backups together.
  budget: 100Mi

page:
  # Serve the status page and /api/v1/report, which have no login, to all who reach the pods.
  # Otherwise they answer only a port-forward.
  expose: false

rbac:
  create: true
  # With `namespaces`, still read the whole cluster: then cluster-scoped objects and deleted namespaces are seen too.
  # Without it, a release with cluster-scoped objects makes the scan incomplete.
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
  # The PrometheusRule stays after `helm uninstall`, so that the guardian's own removal raises GuardianDown.
  enabled: false
  labels: {}
  # Where this project's docs/ folder can be read, as an http or https URL. Without it, no alert has a runbook_url.
  runbookBase: ""
  # The PromQL matchers that pick this guardian's series. Default: its namespace, and the ServiceMonitor's job.
  selector: ""
  # Give each finding's alert the release's namespace as its `namespace` label, in place of the guardian's.
  # Otherwise one release's alert can inhibit another's in Alertmanager.
  releaseNamespace: true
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
# There is no runAsUser, because OpenShift picks the user itself. Elsewhere the image sets the user and the group.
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
