apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-ledger-cluster
  namespace: gpu-ledger
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-ledger-cluster
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # For an autoscaler's word that it is adding a node.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # For an idle allowance, and for labels to route alerts by.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # For work that Kueue holds back before any pod exists. Harmless without Kueue.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # For GPUs that are handed out through DRA. Harmless without it.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-ledger-cluster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-ledger-cluster
subjects:
  - kind: ServiceAccount
    name: gpu-ledger-cluster
    namespace: gpu-ledger
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-ledger-node
  namespace: gpu-ledger
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-ledger-node
rules:
  # The agent asks only for its own node's pods, but RBAC cannot be narrowed by node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Its own node's slices, and its own pods' claims by name.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-ledger-node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-ledger-node
subjects:
  - kind: ServiceAccount
    name: gpu-ledger-node
    namespace: gpu-ledger
