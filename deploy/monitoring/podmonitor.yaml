apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpu-ledger
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-ledger
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      # `namespace`, `pod` and `container` are those of the GPU's holder, never the exporter's own.
      honorLabels: true
      relabelings:
        - action: labeldrop
          regex: namespace|pod|container
