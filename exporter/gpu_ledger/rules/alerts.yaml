# The alerts. build.py turns each into rules. Names in @{...} are settings, or snippets there.
#
#   id        names its recorded series
#   dashboard the one that it links to
#   by        its identity. What can flap goes in the description.
#   when      the condition, with those labels
#   for       how long that must have held, over gaps shorter than the bridge. It is $value in the description.
#   restart   a series with a time at which that count starts again
#   later     a second alert after a longer time

- alert: GPUWasteBlocksScheduling
  id: waste_blocks
  dashboard: waiting
  by: "@{workload}"
  when: group by (@{workload}) (gpuledger:node_covered_shortfall_units)
  for: "@{blocked_for}"
  summary: Pods that do not use their GPUs are keeping a workload out.
  description: |-
    @{who} has been waiting for GPUs that are held and not used, for @{so_long}.
    {{- range $i, $node := printf `gpuledger:node_covered_shortfall_units{@{this_workload}}` @{its_workload} | query | sortByLabel "node" }}
    {{- if lt $i 5 }}
    On node {{ $node.Labels.node }}, freeing {{ $node.Value }} {{ $node.Labels.resource }} makes room:
    {{- range $j, $pod := printf `gpuledger:pod_in_the_way_units{@{this_node}, resource=%q}` $labels.cluster $node.Labels.node $node.Labels.resource | query | sortByLabel "pod" | sortByLabel "state" }}
    {{- if lt $j 8 }}
    - pod {{ $pod.Labels.namespace }}/{{ $pod.Labels.pod }}{{ if ne $pod.Labels.workload_kind "Pod" }} of {{ $pod.Labels.workload_kind }} {{ $pod.Labels.workload }}{{ end }} holds {{ $pod.Value }}: {{ $pod.Labels.state }}{{ with $pod.Labels.reason }} ({{ . }}){{ end }}
    {{- else if eq $j 8 }}
    - and more
    {{- end }}
    {{- end }}
    {{- else if eq $i 5 }}
    There are more such nodes.
    {{- end }}
    {{- end }}
    Fix or scale down a holder's owner: a deleted pod comes back if it has one.

- alert: GPUSchedulingFailing
  id: scheduling_failing
  dashboard: waiting
  by: "@{workload}"
  when: group by (@{workload}) (gpuledger:pod_unschedulable_seconds)
  for: "@{waiting_warning_for}"
  later: "@{waiting_critical_for}"
  restart: gpuledger:workload_bound_timestamp_seconds
  summary: A workload's GPU pods cannot be scheduled.
  description: &unschedulable |-
    @{who} has had GPU pods that cannot be scheduled, and none bound, for @{so_long}.
    {{- range printf `sum by (resource, cause) (group by (pod, resource, cause) (gpuledger:pod_unschedulable_seconds{@{this_workload}}) * on (pod, resource) group_left () max by (pod, resource) (gpuledger_pod_requested_units{@{this_workload}}))` @{its_workload} @{its_workload} | query | sortByLabel "cause" }}
    - waiting for {{ printf "%.4g" .Value }} {{ .Labels.resource }} in all, cause: {{ .Labels.cause }}
    {{- end }}

# Only for Alertmanager, to put one page in the place of those workloads' own.
- alert: GPUNodeFaultBlocksScheduling
  id: node_fault_blocks
  dashboard: waiting
  by: "@{workload}"
  when: |
    group by (@{workload}) (gpuledger:pod_unschedulable_seconds{cause=~"unhealthy|not_advertised"})
    unless on (@{workload}) gpuledger:pod_unschedulable_seconds{cause!~"unhealthy|not_advertised"}
  for: "@{waiting_warning_for} - @{bridge_seconds}"
  restart: gpuledger:workload_bound_timestamp_seconds
  summary: Workloads are waiting for GPUs that a node has and does not offer.
  description: *unschedulable

- alert: GPUReservedButIdle
  id: idle
  dashboard: node
  by: "@{workload}"
  when: group by (@{workload}) (gpuledger:pod_overdue_idle_seconds)
  summary: A workload holds GPUs and has done no work on them.
  description: |-
    @{who} holds {{ range printf `sum(gpuledger:pod_overdue_idle_gpus{@{this_workload}})` @{its_workload} | query }}{{ printf "%.4g" .Value }} {{ end }}GPU(s) that it has not used within its allowance.
    {{- range $i, $held := printf `gpuledger:pod_overdue_idle_seconds{@{this_workload}}` @{its_workload} | query | sortByLabel "gpu" | sortByLabel "pod" }}
    {{- if lt $i 8 }}
    - pod {{ $held.Labels.pod }} on {{ $held.Labels.node }}, {{ $held.Labels.gpu }}: idle for {{ humanizeDuration $held.Value }}
    {{- else if eq $i 8 }}
    - and more
    {{- end }}
    {{- end }}
    {{- if printf `gpuledger_pod_idle_allowance_unreadable{@{this_workload}}` @{its_workload} | query }}
    Its annotation gpu-ledger/idle-allowance cannot be read. Give a duration such as 4h, or never.
    {{- end }}

- alert: GPUHeldByFailingPod
  id: held_by_failing
  dashboard: node
  by: "@{workload}"
  when: group by (@{workload}) (gpuledger_pod_stuck_units)
  for: "@{stuck_for}"
  summary: A stuck pod holds a GPU.
  description: |-
    @{who} has had stuck pods for @{so_long}{{ range printf `sum(max by (pod, resource) (gpuledger_pod_stuck_units{@{this_workload}}))` @{its_workload} | query }}, which hold {{ printf "%.4g" .Value }} GPU unit(s){{ end }}.
    {{- range $i, $pod := printf `max by (pod, node, state, reason) (gpuledger_pod_stuck_units{@{this_workload}})` @{its_workload} | query | sortByLabel "pod" }}
    {{- if lt $i 8 }}
    - pod {{ $pod.Labels.pod }} on {{ $pod.Labels.node }}: {{ $pod.Labels.state }}{{ with $pod.Labels.reason }} ({{ . }}){{ end }}
    {{- else if eq $i 8 }}
    - and more
    {{- end }}
    {{- end }}

# The kubelet does not tell a card that is unhealthy from one that was never offered. The node object does.
- alert: GPUNotAdvertised
  id: not_advertised
  dashboard: node
  by: cluster, node
  when: |
    group by (cluster, node) (gpuledger_node_not_advertised or gpuledger_gpu_fault{fault=~"no_driver|not_offered"})
    unless on (cluster, node) gpuledger:node_unhealthy_units
  for: "@{not_advertised_for}"
  summary: A node has GPUs that it does not offer.
  description: |-
    @{where} has had GPUs that no device plugin or DRA driver offers, for @{so_long}.
    {{- range printf `group by (vendor) (gpuledger_node_not_advertised{@{this_node}})` @{its_node} | query | sortByLabel "vendor" }}
    - its labels show {{ .Labels.vendor }} GPUs
    {{- end }}
    @{faults_and_failing_pods}

- alert: GPUUnhealthy
  id: unhealthy
  dashboard: node
  by: cluster, node
  when: |
    group by (cluster, node) (gpuledger:node_unhealthy_units or gpuledger_gpu_fault{fault=~"lost|unreadable|held_unhealthy"})
  for: "@{unhealthy_for}"
  summary: A node has GPUs that are unhealthy or lost.
  description: |-
    @{where} has had GPUs that are unhealthy or lost, for @{so_long}.
    {{- range printf `gpuledger:node_unhealthy_units{@{this_node}}` @{its_node} | query | sortByLabel "resource" }}
    - {{ .Value }} {{ .Labels.resource }} in its capacity and not allocatable
    {{- end }}
    @{faults_and_failing_pods}

# Not for one burst, as after a reboot: either rejections go on, or the node still offers more than the kubelet has.
- alert: GPUAdmissionFailing
  id: admission_failing
  dashboard: node
  by: cluster, node, resource
  when: |
    group by (cluster, node, resource) (increase(gpuledger_admission_rejections_total[@{bridge}]) > 0)
    or group by (cluster, node, resource) (gpuledger_node_rejected_pods)
    and max by (cluster, node, resource) (gpuledger_node_healthy_units)
    < max by (cluster, node, resource) (gpuledger_node_allocatable_units)
  for: "@{rejecting_for}"
  summary: A kubelet refuses GPUs to pods that the scheduler has placed.
  description: |-
    @{where} has been refusing {{ $labels.resource }} to pods for @{so_long}.
    {{- range printf `max(gpuledger_node_allocatable_units{@{this_node}, resource=%q})` @{its_node} $labels.resource | query }}
    - the node offers {{ .Value }}
    {{- end }}
    {{- range printf `max(gpuledger_node_healthy_units{@{this_node}, resource=%q})` @{its_node} $labels.resource | query }}
    - the kubelet has {{ .Value }} healthy
    {{- end }}
    {{- range printf `group by (gpu, model) (gpuledger_gpu_info{@{this_node}})` @{its_node} | query | sortByLabel "gpu" }}
    - card {{ .Labels.gpu }}: {{ .Labels.model }}
    {{- end }}

- alert: GPUUsedWithoutReservation
  id: unreserved_by_pod
  dashboard: overview
  by: "@{workload}"
  when: group by (@{workload}) (gpuledger_gpu_unreserved_processes{pod!=""})
  for: "@{unreserved_for}"
  labels: {user: pod}
  summary: &unreserved Something uses a GPU that the scheduler has not given it.
  description: |-
    @{who} has been using GPUs that it does not hold, for @{so_long}.
    {{- range $i, $use := printf `group by (node, gpu, pod) (gpuledger_gpu_unreserved_processes{@{this_workload}})` @{its_workload} | query | sortByLabel "gpu" | sortByLabel "pod" }}
    {{- if lt $i 8 }}
    - pod {{ $use.Labels.pod }} on {{ $use.Labels.node }}, {{ $use.Labels.gpu }}
    {{- else if eq $i 8 }}
    - and more
    {{- end }}
    {{- end }}

- alert: GPUUsedWithoutReservation
  id: unreserved_by_host
  dashboard: node
  by: cluster, node
  when: group by (cluster, node) (gpuledger_gpu_unreserved_processes{pod=""})
  for: "@{unreserved_for}"
  labels: {user: host}
  summary: *unreserved
  description: |-
    @{where} has had processes outside any pod on its GPUs, for @{so_long}.
    {{- range printf `group by (gpu, process) (gpuledger_gpu_unreserved_processes{@{this_node}, pod=""})` @{its_node} | query | sortByLabel "process" | sortByLabel "gpu" }}
    - {{ .Labels.process }} on {{ .Labels.gpu }}
    {{- end }}

- alert: GPUUtilizationBudgetBurn
  id: use_burn
  dashboard: slo
  by: cluster, scope, namespace, model
  when: "@{use_burning}"
  summary: Too little of the reserved GPU time is being used.
  description: |-
    @{whose} has been burning its budget for use, for @{so_long}. The objective is that @{use_percent} of reserved GPU time is active.
    {{- range printf `gpuledger:slo_attainment:ratio{slo="use", @{this_scope}}` @{its_scope} | query | sortByLabel "window" }}
    - {{ humanizePercentage .Value }} over {{ .Labels.window }}
    {{- end }}
    {{- range printf `topk(5, sum by (namespace, workload) (increase(gpuledger_wasted_seconds_total{cluster=%q, namespace=~%q}[1d])) / 3600 > 0)` $labels.cluster (or $labels.namespace ".*") | query | sortByLabel "workload" }}
    - {{ .Labels.namespace }}/{{ .Labels.workload }} has wasted {{ printf "%.0f" .Value }} GPU-hours in a day
    {{- end }}

- alert: GPUWaitBudgetBurn
  id: wait_burn
  dashboard: slo
  by: cluster, scope, namespace, model
  when: "@{wait_burning}"
  summary: Too many GPU pods wait longer than the target.
  description: |-
    @{whose} has been burning its budget for waiting, for @{so_long}. The objective is that @{wait_percent} of GPU pods are scheduled in time.
    {{- range printf `gpuledger:slo_attainment:ratio{slo="wait", @{this_scope}}` @{its_scope} | query | sortByLabel "window" }}
    - {{ humanizePercentage .Value }} over {{ .Labels.window }}
    {{- end }}
    {{- range printf `topk(5, sum by (namespace, resource) (max by (namespace, pod, resource) (gpuledger_pod_requested_units{cluster=%q, namespace=~%q, node=""})))` $labels.cluster (or $labels.namespace ".*") | query | sortByLabel "namespace" }}
    - {{ .Labels.namespace }} is waiting for {{ printf "%.4g" .Value }} {{ .Labels.resource }}
    {{- end }}

- alert: GPULedgerBlind
  id: source_down
  dashboard: overview
  by: cluster, role, node, source
  when: max by (cluster, role, node, source) (gpuledger_source_up) == 0
  for: "@{blind_for}"
  labels: {problem: source_down}
  summary: &blind GPU Ledger cannot see everything, so its other alerts may stay silent.
  description: >-
    The {{ $labels.role }} role{{ with $labels.node }} on {{ . }}{{ end }}@{in_cluster} has not been able to read its source
    {{ $labels.source }} for @{so_long}. Its log says why, and what to do.

- alert: GPULedgerBlind
  id: no_agent
  dashboard: overview
  by: cluster, node
  when: |
    group by (cluster, node) (gpuledger_node_capacity_units{resource=~@{agent_resources}} > 0)
    unless on (cluster, node) gpuledger_source_up
  for: "@{blind_for}"
  labels: {problem: no_agent}
  summary: *blind
  description: >-
    @{where} has {{ range printf `sum(max by (resource) (gpuledger_node_capacity_units{@{this_node}}))` @{its_node} | query }}{{ .Value }}
    {{ end }}GPU unit(s), and no agent there has been scraped for @{so_long}. Check that a DaemonSet has a pod on it.

- alert: GPULedgerBlind
  id: no_cluster_role
  dashboard: overview
  by: cluster
  when: |
    (group by (cluster) (last_over_time(gpuledger_source_up{role="cluster"}[@{memory}])) or group by (cluster) (gpuledger_source_up))
    unless on (cluster) gpuledger_source_up{role="cluster"}
    or group by (cluster) (absent(last_over_time(gpuledger_source_up{role="cluster"}[@{memory}]) or group(gpuledger_source_up)))
  for: "@{blind_for}"
  labels: {problem: no_cluster_role}
  summary: *blind
  description: The cluster role@{in_cluster} has not been scraped for @{so_long}. Check its Deployment and its Prometheus target.
