# NVIDIA's GPU Operator. With MIG, add agents.nvidia.mig=true.
agents:
  nvidia:
    # Its feature discovery sets this once the driver and the runtime have worked.
    nodeLabels:
      - {key: nvidia.com/gpu.product, operator: Exists}
  other:
    # Until then no pod can use that runtime, so this agent reports what is wrong.
    nodeLabels:
      - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
    capabilities: []
