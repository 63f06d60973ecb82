apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- gpu-ledger.yaml
images:
- name: localhost/gpu-ledger
  newName: localhost/gpu-ledger
  newTag: 0.3.0
