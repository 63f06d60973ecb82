# AKS with its own GPU driver, where NVIDIA's runtime is the default.
agents:
  nvidia:
    nodeLabels:
      - {key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}
    runtimeClassName: ""
  other:
    enabled: false
