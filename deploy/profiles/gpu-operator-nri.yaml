# The GPU Operator with cdi.nriPluginEnabled, which has no RuntimeClass. Give the gpu-operator profile too.
# In the operator's toolkit.env, add this release's namespace to NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES.
podAnnotations:
  nvidia.cdi.k8s.io/container.nvml: management.nvidia.com/gpu=all
agents:
  nvidia:
    runtimeClassName: ""
