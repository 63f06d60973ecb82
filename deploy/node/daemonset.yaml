apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-ledger-node
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
    app.kubernetes.io/component: node
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-ledger
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpu-ledger
        app.kubernetes.io/component: node
    spec:
      serviceAccountName: gpu-ledger-node
      enableServiceLinks: false
      # Brings the driver's library and devices into the container. Remove it where that runtime is the default.
      runtimeClassName: nvidia
      # NVML gives the host's PIDs, and their cgroups say which pod they are in.
      hostPID: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
              - matchExpressions:
                  - {key: nvidia.com/gpu.product, operator: Exists}
              - matchExpressions:
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}
      tolerations:
        - operator: Exists
      securityContext:
        # Only root may enter the folder of the kubelet's socket. It needs no capability for that.
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: node
          image: localhost/gpu-ledger:0.1.0
          args: [node, "--listen=:9842", --state-file=/var/lib/gpu-ledger/state.json]
          env:
            - name: GPU_LEDGER_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Every card, for monitoring only, without reserving one.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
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
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: state, mountPath: /var/lib/gpu-ledger}
      volumes:
        # The folder and not the socket, which the kubelet replaces when it restarts.
        - name: pod-resources
          hostPath: {path: /var/lib/kubelet/pod-resources}
        - name: state
          hostPath: {path: /var/lib/gpu-ledger, type: DirectoryOrCreate}
