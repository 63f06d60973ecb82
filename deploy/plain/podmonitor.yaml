# Rendered from the chart by: python3 dev.py generate
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpu-ledger
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/instance: gpu-ledger
    app.kubernetes.io/name: gpu-ledger
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-ledger
      app.kubernetes.io/instance: gpu-ledger
  podMetricsEndpoints:
  - port: metrics
    interval: 30s
    honorLabels: true
    relabelings:
    - action: labeldrop
      regex: namespace|pod|container
