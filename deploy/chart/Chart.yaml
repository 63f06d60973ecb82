apiVersion: v2
name: gpu-ledger
description: A Prometheus exporter that shows which pods wait for GPUs, and which pods hold GPUs without using them
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.17.0-0"
