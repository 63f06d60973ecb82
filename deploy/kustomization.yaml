apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - cluster.yaml
  - node
  - node-amd-intel
images:
  # No image is published. Build the Containerfile, and put its name here.
  - name: localhost/gpu-ledger
    newName: localhost/gpu-ledger
    newTag: 0.1.0
