apiVersion: 1
providers:
  - name: gpu-ledger
    folder: GPU Ledger
    type: file
    options:
      path: /etc/gpu-ledger/dashboards
