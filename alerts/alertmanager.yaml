# An example for GPU Ledger's alerts. Merge its routes and inhibit rules into your own, and fill in the receivers.
route:
  receiver: tickets
  # One notification for each alert and namespace, however many workloads or nodes it is about.
  group_by: [alertname, cluster, namespace]
  group_wait: 1m
  group_interval: 30m
  repeat_interval: 24h
  routes:
    # A lost driver or device plugin: one page for the cluster, which lists the workloads that it keeps waiting.
    - matchers: [alertname="GPUNodeFaultBlocksScheduling"]
      receiver: pager
      group_by: [alertname, cluster]
      group_wait: 10m
      repeat_interval: 4h
    - matchers: [severity="critical"]
      receiver: pager
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 4h
    # With --carry-label=team.
    - matchers: [label_team="search"]
      receiver: team-search

inhibit_rules:
  # A workload's wait is told once, by the alert that says most about it.
  - source_matchers: [alertname=~"GPUNodeFaultBlocksScheduling|GPUWasteBlocksScheduling"]
    target_matchers: [alertname="GPUSchedulingFailing"]
    equal: [cluster, namespace, workload_kind, workload]
  - source_matchers: [alertname="GPUSchedulingFailing", severity="critical"]
    target_matchers: [alertname="GPUSchedulingFailing", severity="warning"]
    equal: [cluster, namespace, workload_kind, workload]
  # What follows from a node's broken driver or plugin.
  - source_matchers: [alertname=~"GPUNotAdvertised|GPUUnhealthy"]
    target_matchers: [alertname="GPUAdmissionFailing"]
    equal: [cluster, node]
  - source_matchers: [alertname=~"GPUNotAdvertised|GPUUnhealthy"]
    target_matchers: [alertname="GPULedgerBlind", source=~"nvml|dcgm|amdgpu|intel"]
    equal: [cluster, node]

receivers:
  - name: tickets
  - name: pager
  - name: team-search
