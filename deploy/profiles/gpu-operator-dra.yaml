# The GPU Operator with only its DRA driver (a GPUCluster), on Kubernetes 1.34 or later. Before installing:
#   kubectl create namespace gpu-ledger
#   kubectl label namespace gpu-ledger resource.kubernetes.io/admin-access=true
agents:
  nvidia:
    # The operator pauses this label for a driver upgrade. The pod then gives up its claim, and a new one follows.
    nodeLabels:
      - {key: nvidia.com/gpu.deploy.dra-validator, operator: In, values: ["true"]}
    runtimeClassName: ""
    # Where all cards are in MIG instances, mig.nvidia.com.
    deviceClassName: gpu.nvidia.com
  other:
    nodeLabels:
      - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
    capabilities: []
