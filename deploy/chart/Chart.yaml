apiVersion: v2
name: gpu-ledger
description: Who waits for GPUs on Kubernetes, and who holds them without using them
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.17.0-0"
