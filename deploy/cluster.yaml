apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-ledger-cluster
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/component: cluster
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-ledger
      app.kubernetes.io/component: cluster
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpu-ledger
        app.kubernetes.io/component: cluster
    spec:
      serviceAccountName: gpu-ledger-cluster
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cluster
          image: localhost/gpu-ledger:0.1.0
          args: [cluster, "--listen=:9842"]
          ports:
            - name: metrics
              containerPort: 9842
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
