# The same agent for nodes with AMD or Intel GPUs and no NVIDIA ones, where NVIDIA's runtime is missing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../node
nameSuffix: -amd-intel
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/component: node-amd-intel
patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: remove, path: /spec/template/spec/runtimeClassName}
      # These GPUs show their use only in each process's open files, which belong to other users.
      - op: add
        path: /spec/template/spec/containers/0/securityContext/capabilities/add
        value: [SYS_PTRACE, DAC_READ_SEARCH]
      - op: replace
        path: /spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms
        value:
          - matchExpressions:
              - {key: feature.node.kubernetes.io/amd-gpu, operator: In, values: ["true"]}
              - &not-present {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
              - &no-product {key: nvidia.com/gpu.product, operator: DoesNotExist}
              - &not-on-bus {key: feature.node.kubernetes.io/pci-10de.present, operator: NotIn, values: ["true"]}
          - matchExpressions:
              - {key: amd.com/gpu.family, operator: Exists}
              - *not-present
              - *no-product
              - *not-on-bus
          - matchExpressions:
              - {key: intel.feature.node.kubernetes.io/gpu, operator: In, values: ["true"]}
              - *not-present
              - *no-product
              - *not-on-bus
