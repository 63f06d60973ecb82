# What the alerts are made from. Names in @{...} are settings, or snippets in build.py.
#
# Every series is read through `max by`, `group by` or `topk`, so that a second replica of an exporter changes nothing.

# While the cluster role is away, its last word on an annotation holds.
- record: gpuledger:pod_idle_allowance_seconds
  expr: |
    max by (cluster, namespace, pod) (
      last_over_time(gpuledger_pod_idle_allowance_seconds[@{memory}])
      unless on (cluster, namespace, pod) gpuledger_pod_requested_units
      or gpuledger_pod_idle_allowance_seconds
    )

# Holdings that have been idle past their allowance.
- record: gpuledger:pod_overdue_idle_seconds
  expr: |
    max by (@{holding}) (
      gpuledger_pod_idle_seconds > on (cluster, namespace, pod) group_left () gpuledger:pod_idle_allowance_seconds
      or gpuledger_pod_idle_seconds > @{idle_allowance} unless on (cluster, namespace, pod) gpuledger:pod_idle_allowance_seconds
    )

# Their shares of a card.
- record: gpuledger:pod_overdue_idle_gpus
  expr: |
    max by (@{holding}) (gpuledger_pod_allocated_gpus and on (@{holding}) gpuledger:pod_overdue_idle_seconds)
    or group by (@{holding}) (gpuledger:pod_overdue_idle_seconds)

# Pods that waste all their GPUs: stuck and not seen working, or idle with no GPU in any doubt.
# Not those that have opted out, or that share a DRA claim, which one pod's leaving does not free.
- record: gpuledger:pod_reclaimable_units
  expr: |
    (
      topk by (cluster, namespace, pod, resource) (1, max by (@{pod}, state, reason) (gpuledger_pod_stuck_units))
      or on (cluster, namespace, pod, resource)
      label_replace(
        max by (@{pod}) (
          gpuledger_pod_requested_units and on (cluster, namespace, pod, node, resource) gpuledger:pod_overdue_idle_seconds
        )
        unless on (cluster, namespace, pod, node) (
          gpuledger_pod_gpu_state{state!~"failing|init_only"}
          unless on (cluster, namespace, pod, node, resource, container, gpu, device) gpuledger:pod_overdue_idle_seconds
        ),
        "state", "idle", "", ""
      )
    )
    unless on (cluster, namespace, pod, node) gpuledger_pod_gpu_state{state="active"}
    unless on (cluster, namespace, pod) gpuledger_pod_shared_units
    unless on (cluster, namespace, pod) gpuledger:pod_idle_allowance_seconds == +Inf

- record: gpuledger:node_shortfall_units
  expr: |
    topk by (cluster, node, resource) (1,
      max by (cluster, node, resource, waiting_namespace, waiting_workload_kind, waiting_workload) (
        gpuledger_node_shortfall_units
      )
    )

# Reclaimable pods on a node that a workload waits for. An idle pod of that same workload is left out:
# it is a rank waiting for its peers, or the replica that a rolling update is waiting to replace.
- record: gpuledger:pod_in_the_way_units
  expr: |
    gpuledger:pod_reclaimable_units
    and on (cluster, node, resource) gpuledger:node_shortfall_units
    unless on (cluster, node, resource, namespace, workload, state)
    label_replace(label_replace(label_replace(
      gpuledger:node_shortfall_units,
      "namespace", "$1", "waiting_namespace", "(.*)"),
      "workload", "$1", "waiting_workload", "(.*)"),
      "state", "idle", "", ""
    )

# Shortfalls that those pods cover, under the waiting workload's own labels.
- record: gpuledger:node_covered_shortfall_units
  expr: |
    max by (@{workload}, node, resource) (
      label_replace(label_replace(label_replace(
        gpuledger:node_shortfall_units
        <= on (cluster, node, resource) group_left () sum by (cluster, node, resource) (gpuledger:pod_in_the_way_units),
        "namespace", "$1", "waiting_namespace", "(.*)"),
        "workload_kind", "$1", "waiting_workload_kind", "(.*)"),
        "workload", "$1", "waiting_workload", "(.*)"
      )
    )

# Pods that cannot be scheduled, as opposed to those that a queue holds back.
- record: gpuledger:pod_unschedulable_seconds
  expr: |
    max by (@{workload}, pod, resource, cause) (gpuledger_pod_waiting_seconds{cause!="queued"})
    unless on (cluster, namespace, pod) gpuledger_pod_priority < @{min_priority}

# The time, where one of a workload's pods has just been bound.
- record: gpuledger:workload_bound_timestamp_seconds
  expr: |
    time() * group by (@{workload}) (
      gpuledger_pod_requested_units{node!=""}
      unless on (cluster, namespace, pod, node)
      last_over_time(gpuledger_pod_requested_units[@{back}] offset @{rule_interval})
    )

- record: gpuledger:node_unhealthy_units
  expr: |
    max by (cluster, node, resource) (gpuledger_node_capacity_units)
    - max by (cluster, node, resource) (gpuledger_node_allocatable_units) > 0
