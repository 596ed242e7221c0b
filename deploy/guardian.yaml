# Made from deploy/chart by `make manifest`. Create the namespace helm-guardian first, and put in your own image.
# The namespace holds the guardian's memory. It is left out so that `kubectl delete -f` spares it.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "helm-guardian"
  namespace: "helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: helm-guardian
      app.kubernetes.io/instance: "helm-guardian"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "helm-guardian"
  namespace: "helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
---
# The rules are in a Secret, because a receiver's URL is secret, and because the guardian may write ConfigMaps here.
apiVersion: v1
kind: Secret
metadata:
  name: "helm-guardian-rules"
  namespace: "helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
stringData:
  rules.yaml: |
    apiVersion: guardian/v1
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "helm-guardian:helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
rules:
  # A release can own any kind. There is no `get`, because on a wildcard it would allow nodes/proxy and pods/exec.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "helm-guardian:helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "helm-guardian:helm-guardian"
subjects:
  - kind: ServiceAccount
    name: "helm-guardian"
    namespace: "helm-guardian"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "helm-guardian"
  namespace: "helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [guardian]
    verbs: [get, update]
  # A right to create cannot be limited by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "helm-guardian"
  namespace: "helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "helm-guardian"
subjects:
  - kind: ServiceAccount
    name: "helm-guardian"
    namespace: "helm-guardian"
---
apiVersion: v1
kind: Service
metadata:
  name: "helm-guardian"
  namespace: "helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
spec:
  selector:
    app.kubernetes.io/name: helm-guardian
    app.kubernetes.io/instance: "helm-guardian"
  ports:
    - name: http
      port: 9813
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "helm-guardian"
  namespace: "helm-guardian"
  labels:
    app.kubernetes.io/instance: helm-guardian
    app.kubernetes.io/name: helm-guardian
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: helm-guardian
      app.kubernetes.io/instance: "helm-guardian"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: helm-guardian
        app.kubernetes.io/name: helm-guardian
    spec:
      serviceAccountName: "helm-guardian"
      automountServiceAccountToken: true
      # A Service named guardian would set GUARDIAN_* variables, which are options.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: helm-guardian
                    app.kubernetes.io/instance: "helm-guardian"
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: helm-guardian
                    app.kubernetes.io/instance: "helm-guardian"
      containers:
        - name: guardian
          image: "helm-guardian:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            # With no host it listens on IPv4 and IPv6, whichever the pod has.
            - --listen=:9813
            - --interval=1m
            - --rules=/etc/guardian/rules
            - --own-release=helm-guardian/helm-guardian
            - --retention=30d
            - --backup-budget=100Mi
          env:
            - name: MALLOC_ARENA_MAX
              value: "1"
          ports:
            - name: http
              containerPort: 9813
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
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            # Whole folders are mounted, because the kubelet never updates a file mounted by subPath.
            - {name: rules, mountPath: /etc/guardian/rules, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: rules
          secret:
            secretName: helm-guardian-rules
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
