# The objects whose every field tests/checks/test_drift_property.py edits. None of them runs a pod or matches a request.
apiVersion: apps/v1
kind: Deployment
metadata: {labels: {tier: web, blank: ""}, annotations: {note: a}}
spec:
  replicas: 0
  minReadySeconds: 3
  revisionHistoryLimit: 0
  selector: {matchLabels: {app: web}}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  template:
    metadata: {labels: {app: web, tier: web}, annotations: {}}
    spec:
      automountServiceAccountToken: false
      hostNetwork: false
      nodeSelector: {disk: ssd, zone: a}
      securityContext: {}
      imagePullSecrets: []
      tolerations: [{key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}}]
      initContainers:
        - {name: first, image: example.invalid/a:1}
        - {name: second, image: example.invalid/b:1, resources: {}}
      containers:
        - name: app
          image: example.invalid/app:1
          args: [serve, ""]
          workingDir: ""
          env:
            - {name: MODE, value: a}
            - {name: BLANK, value: ""}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          envFrom: [{configMapRef: {name: a, optional: true}}]
          ports: [{containerPort: 80, name: http}]
          resources: {limits: {cpu: 1000m, memory: 1Gi}}
          readinessProbe: {httpGet: {port: http}, initialDelaySeconds: 0}
          securityContext: {allowPrivilegeEscalation: false, runAsUser: 0, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: scratch, mountPath: "/a&<b>", readOnly: false}]
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
---
apiVersion: apps/v1
kind: StatefulSet
spec:
  replicas: 0
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: example.invalid/db:1}]}
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: batch/v1
kind: CronJob
spec:
  schedule: 0 0 30 2 *
  suspend: true
  successfulJobsHistoryLimit: 0
  jobTemplate:
    spec:
      ttlSecondsAfterFinished: 0
      template:
        spec: {restartPolicy: Never, containers: [{name: job, image: example.invalid/job:1}]}
---
apiVersion: v1
kind: Service
spec:
  clusterIP: None
  selector: {app: web, tier: web}
  publishNotReadyAddresses: false
  ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP, targetPort: dns}]
---
apiVersion: v1
kind: ConfigMap
data: {a: "1", blank: ""}
---
apiVersion: v1
kind: ServiceAccount
automountServiceAccountToken: false
imagePullSecrets: [{name: a}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
spec: {maxUnavailable: 0, selector: {}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress: []
  egress: [{to: [{namespaceSelector: {}, podSelector: {matchLabels: {app: dns}}}], ports: [{port: 53}]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [a], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nothing}
subjects: [{kind: User, name: nobody}, {kind: ServiceAccount, name: nobody}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
webhooks:
  - name: a.example.invalid
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    clientConfig: {service: {namespace: nowhere, name: nothing}}
    objectSelector: {matchLabels: {never: set}}
    rules: [{apiGroups: [example.invalid], apiVersions: [v1], operations: [CREATE], resources: [nothings]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: nothing
  validationActions: [Deny, Audit]
  matchResources:
    resourceRules: [{apiGroups: [example.invalid], apiVersions: [v1], operations: [CREATE], resources: [nothings]}]
---
apiVersion: edits.example.com/v1
kind: Gadget
spec:
  size: 1
  enabled: false
  note: ""
  tags: ["a&b", c]
  routes: [{name: "<a>", weight: 0}, {name: b, weight: 1}]
  steps: [{run: a}, {run: b, retry: {times: 1}}]
  target: {host: a}
  free: {list: [{a: 1}], map: {}, none: []}
