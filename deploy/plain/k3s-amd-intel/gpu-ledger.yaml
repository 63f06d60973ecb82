# Rendered from the chart by: python3 dev.py generate
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-ledger
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-ledger-cluster
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-ledger-node
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-ledger
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
data:
  cluster.yaml: |
    listen: :9842
  node-nvidia.yaml: |
    listen: :9842
    nvml-socket: /run/gpu-ledger/nvml.sock
    state-file: /var/lib/gpu-ledger/state.json
  node-other.yaml: |
    listen: :9842
    state-file: /var/lib/gpu-ledger/state.json
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-ledger-cluster
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
rules:
- apiGroups:
  - ''
  resources:
  - events
  - namespaces
  - nodes
  - persistentvolumeclaims
  - persistentvolumes
  - pods
  - replicationcontrollers
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - list
  - watch
- apiGroups:
  - apps.nvidia.com
  resources:
  - nimservices
  verbs:
  - list
  - watch
- apiGroups:
  - argoproj.io
  resources:
  - rollouts
  - workflows
  verbs:
  - list
  - watch
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - cronjobs
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - grove.io
  resources:
  - podcliquesets
  verbs:
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - list
  - watch
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools
  verbs:
  - list
  - watch
- apiGroups:
  - keda.sh
  resources:
  - scaledobjects
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - notebooks
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - workspaces
  - xgboostjobs
  verbs:
  - list
  - watch
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachineinstances
  - virtualmachines
  verbs:
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  - cohorts
  - localqueues
  - resourceflavors
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  - rayservices
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - devicetaintrules
  - resourceclaims
  - resourceclaimtemplates
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups
  - priorityclasses
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.run.ai
  resources:
  - podgroups
  - queues
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  - queues
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - serving.knative.dev
  resources:
  - revisions
  verbs:
  - list
  - watch
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  verbs:
  - list
  - watch
- apiGroups:
  - slinky.slurm.net
  resources:
  - nodesets
  verbs:
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-ledger-node
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  - resourceslices
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-ledger-cluster
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-ledger-cluster
subjects:
- kind: ServiceAccount
  name: gpu-ledger-cluster
  namespace: gpu-ledger
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-ledger-node
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-ledger-node
subjects:
- kind: ServiceAccount
  name: gpu-ledger-node
  namespace: gpu-ledger
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-ledger-node-other
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
    app.kubernetes.io/component: node-other
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-ledger
      app.kubernetes.io/instance: gpu-ledger
      app.kubernetes.io/component: node-other
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node-other
        app.kubernetes.io/instance: gpu-ledger
        app.kubernetes.io/name: gpu-ledger
      annotations:
        checksum/settings: c94d5eb8b25005af76bd7b9f3ed7a58808e8ef1a9786a515dcdf4fd3fb6cce9e
        kubectl.kubernetes.io/default-container: node
    spec:
      serviceAccountName: gpu-ledger-node
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations:
      - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: false
        seccompProfile:
          type: RuntimeDefault
      hostPID: true
      containers:
      - name: node
        image: localhost/gpu-ledger:0.3.0
        imagePullPolicy: IfNotPresent
        args:
        - node
        env:
        - name: GPU_LEDGER_CONFIG
          value: /etc/gpu-ledger/settings/node-other.yaml
        - name: GPU_LEDGER_NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: HOST_IP
          valueFrom:
            fieldRef:
              fieldPath: status.hostIP
        ports:
        - name: metrics
          containerPort: 9842
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 120
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
            scheme: HTTP
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
            scheme: HTTP
          timeoutSeconds: 5
        resources:
          limits:
            memory: 256Mi
          requests:
            cpu: 10m
            memory: 64Mi
        volumeMounts:
        - name: settings
          mountPath: /etc/gpu-ledger/settings
          readOnly: true
        - name: pod-resources
          mountPath: /var/lib/kubelet/pod-resources
          readOnly: true
        - name: state
          mountPath: /var/lib/gpu-ledger
        securityContext:
          readOnlyRootFilesystem: true
          runAsUser: 0
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
            add:
            - SYS_PTRACE
            - DAC_READ_SEARCH
          appArmorProfile:
            type: Unconfined
      volumes:
      - name: settings
        configMap:
          name: gpu-ledger
      - name: pod-resources
        hostPath:
          path: /var/lib/kubelet/pod-resources
      - name: state
        hostPath:
          path: /var/lib/gpu-ledger
          type: DirectoryOrCreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-ledger-cluster
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/instance: gpu-ledger
    app.kubernetes.io/component: cluster
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-ledger
      app.kubernetes.io/instance: gpu-ledger
      app.kubernetes.io/component: cluster
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cluster
        app.kubernetes.io/instance: gpu-ledger
        app.kubernetes.io/name: gpu-ledger
      annotations:
        checksum/settings: 0a60d4d194f66dd8d25631cbdd742367157792d76b1ae2e78a27f7533a8dfafb
        kubectl.kubernetes.io/default-container: cluster
    spec:
      serviceAccountName: gpu-ledger-cluster
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: cluster
        image: localhost/gpu-ledger:0.3.0
        imagePullPolicy: IfNotPresent
        args:
        - cluster
        env:
        - name: GPU_LEDGER_CONFIG
          value: /etc/gpu-ledger/settings/cluster.yaml
        ports:
        - name: metrics
          containerPort: 9842
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 120
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
            scheme: HTTP
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
            scheme: HTTP
          timeoutSeconds: 5
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 128Mi
        volumeMounts:
        - name: settings
          mountPath: /etc/gpu-ledger/settings
          readOnly: true
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
      volumes:
      - name: settings
        configMap:
          name: gpu-ledger
