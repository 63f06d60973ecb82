apiVersion: v1
kind: Namespace
metadata:
  name: gpu-ledger
  labels:
    # The agent needs host folders and the host's PID namespace.
    pod-security.kubernetes.io/enforce: privileged
