# OpenShift. With NVIDIA's operator, give the gpu-operator profile too.
# User workload monitoring overwrites each holder's namespace, so have the platform's Prometheus scrape it:
#   oc label namespace gpu-ledger openshift.io/cluster-monitoring=true
agents:
  seLinuxType: spc_t
monitor:
  serviceAccount: {name: prometheus-k8s, namespace: openshift-monitoring}
openshift:
  scc: privileged
