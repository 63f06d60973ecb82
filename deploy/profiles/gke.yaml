# GKE Standard with Google's driver and managed Prometheus. For Autopilot, give the cluster-only profile too.
agents:
  nvidia:
    nodeLabels:
      - {key: cloud.google.com/gke-accelerator, operator: Exists}
    # There is no NVIDIA runtime, so only a privileged container reaches a card without reserving it.
    runtimeClassName: ""
    libraryDir: /home/kubernetes/bin/nvidia/lib64
    privileged: true
  other:
    enabled: false
monitor:
  kind: ClusterPodMonitoring
