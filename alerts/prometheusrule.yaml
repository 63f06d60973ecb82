# Generated from rules.yaml.in and settings.yaml by: python3 dev.py generate
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpu-ledger
  namespace: gpu-ledger
  labels:
    app.kubernetes.io/name: gpu-ledger
spec:
  groups:
  - name: gpu-ledger
    interval: 30s
    rules:
    - record: gpuledger:pod_overdue_idle_seconds
      expr: |
        max by (cluster, namespace, pod, node, resource, workload_kind, workload, container, gpu, device) (gpuledger_pod_idle_seconds) > 3600
    - record: gpuledger:pod_reclaimable_units
      expr: |
        (
          topk by (cluster, namespace, pod, resource) (1,
            max by (cluster, namespace, pod, node, resource, workload_kind, workload, state, reason) (
              gpuledger_pod_stuck_units
            )
          )
          or on (cluster, namespace, pod, resource)
          label_replace(
            max by (cluster, namespace, pod, node, resource, workload_kind, workload) (gpuledger_pod_requested_units)
            and on (cluster, namespace, pod, node, resource) gpuledger:pod_overdue_idle_seconds
            unless on (cluster, namespace, pod, node) (
              gpuledger_pod_gpu_state{state!~"failing|init_only"}
              unless on (cluster, namespace, pod, node, resource, container, gpu, device)
              gpuledger:pod_overdue_idle_seconds
            ),
            "state", "idle", "", ""
          )
        )
        unless on (cluster, namespace, pod, node) gpuledger_pod_gpu_state{state="active"}
        unless on (cluster, namespace, pod, node) gpuledger_pod_shared_units
    - record: gpuledger:node_shortfall_units
      expr: |
        topk by (cluster, node, resource) (1,
          max by (cluster, node, resource, waiting_namespace, waiting_workload_kind, waiting_workload) (
            gpuledger_node_shortfall_units
          )
        )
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
    - record: gpuledger:node_covered_shortfall_units
      expr: |
        max by (cluster, node, resource, namespace, workload_kind, workload) (
          label_replace(label_replace(label_replace(
            gpuledger:node_shortfall_units
            <= on (cluster, node, resource) group_left ()
            sum by (cluster, node, resource) (gpuledger:pod_in_the_way_units),
            "namespace", "$1", "waiting_namespace", "(.*)"),
            "workload_kind", "$1", "waiting_workload_kind", "(.*)"),
            "workload", "$1", "waiting_workload", "(.*)"
          )
        )
    - alert: GPUWasteBlocksScheduling
      expr: count by (cluster, namespace, workload_kind, workload) (gpuledger:node_covered_shortfall_units)
      for: 3m
      keep_firing_for: 2m
      labels:
        severity: critical
      annotations:
        summary: Pods that do not use their GPUs are keeping a workload out.
        description: |-
          {{ $labels.workload_kind }} {{ $labels.namespace }}/{{ $labels.workload }} is waiting for GPUs that are held and not used.
          {{- range $i, $node := printf `gpuledger:node_covered_shortfall_units{cluster=%q, namespace=%q, workload_kind=%q, workload=%q}` $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query | sortByLabel "node" }}
          {{- if lt $i 5 }}
          On node {{ $node.Labels.node }}, freeing {{ $node.Value }} {{ $node.Labels.resource }} makes room:
          {{- range $j, $pod := printf `gpuledger:pod_in_the_way_units{cluster=%q, node=%q, resource=%q}` $labels.cluster $node.Labels.node $node.Labels.resource | query | sortByLabel "pod" | sortByLabel "state" }}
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
    - record: gpuledger:workload_waiting_seconds
      expr: |
        max by (cluster, namespace, workload_kind, workload, resource, cause) (
          max_over_time(gpuledger_pod_waiting_seconds{cause!="queued"}[2m])
        )
        unless on (cluster, namespace, workload_kind, workload) (
          gpuledger_pod_requested_units{node!=""}
          unless on (cluster, namespace, pod, node)
          last_over_time(gpuledger_pod_requested_units{node!=""}[2m] offset 2m)
        )
    - alert: GPUSchedulingFailing
      expr: max by (cluster, namespace, workload_kind, workload) (gpuledger:workload_waiting_seconds)
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: A workload's GPU pods cannot be scheduled.
        description: |-
          {{ $labels.workload_kind }} {{ $labels.namespace }}/{{ $labels.workload }} has a GPU pod that cannot be scheduled, and none of its pods has been bound lately.
          {{- range printf `gpuledger:workload_waiting_seconds{cluster=%q, namespace=%q, workload_kind=%q, workload=%q}` $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query | sortByLabel "cause" }}
          - waiting {{ humanizeDuration .Value }} for {{ .Labels.resource }}, cause: {{ .Labels.cause }}
          {{- end }}
    - alert: GPUSchedulingFailing
      expr: max by (cluster, namespace, workload_kind, workload) (gpuledger:workload_waiting_seconds)
      for: 1h
      labels:
        severity: critical
      annotations:
        summary: A workload's GPU pods cannot be scheduled.
        description: |-
          {{ $labels.workload_kind }} {{ $labels.namespace }}/{{ $labels.workload }} has a GPU pod that cannot be scheduled, and none of its pods has been bound lately.
          {{- range printf `gpuledger:workload_waiting_seconds{cluster=%q, namespace=%q, workload_kind=%q, workload=%q}` $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query | sortByLabel "cause" }}
          - waiting {{ humanizeDuration .Value }} for {{ .Labels.resource }}, cause: {{ .Labels.cause }}
          {{- end }}
    - alert: GPUReservedButIdle
      expr: |
        sum by (cluster, namespace, workload_kind, workload) (
          max by (cluster, namespace, pod, node, resource, workload_kind, workload, container, gpu, device) (gpuledger_pod_allocated_gpus) and gpuledger:pod_overdue_idle_seconds
          or group by (cluster, namespace, pod, node, resource, workload_kind, workload, container, gpu, device) (gpuledger:pod_overdue_idle_seconds)
        )
      keep_firing_for: 2m
      labels:
        severity: warning
      annotations:
        summary: A workload holds GPUs and has done no work on them.
        description: |-
          {{ $labels.workload_kind }} {{ $labels.namespace }}/{{ $labels.workload }} has held {{ printf "%.4g" $value }} GPU(s) without work for over 1h.
          {{- range $i, $held := printf `gpuledger:pod_overdue_idle_seconds{cluster=%q, namespace=%q, workload_kind=%q, workload=%q}` $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query | sortByLabel "gpu" | sortByLabel "pod" }}
          {{- if lt $i 8 }}
          - pod {{ $held.Labels.pod }} on {{ $held.Labels.node }}, {{ $held.Labels.gpu }}: idle for {{ humanizeDuration $held.Value }}
          {{- else if eq $i 8 }}
          - and more
          {{- end }}
          {{- end }}
    - alert: GPUHeldByFailingPod
      expr: |
        sum by (cluster, namespace, workload_kind, workload) (
          max by (cluster, namespace, workload_kind, workload, pod, resource) (gpuledger_pod_stuck_units)
        )
      for: 15m
      keep_firing_for: 2m
      labels:
        severity: warning
      annotations:
        summary: A stuck pod holds a GPU.
        description: |-
          {{ $labels.workload_kind }} {{ $labels.namespace }}/{{ $labels.workload }} holds {{ $value }} GPU unit(s) in pods that are stuck.
          {{- range $i, $pod := printf `max by (pod, node, state, reason) (gpuledger_pod_stuck_units{cluster=%q, namespace=%q, workload_kind=%q, workload=%q})` $labels.cluster $labels.namespace $labels.workload_kind $labels.workload | query | sortByLabel "pod" }}
          {{- if lt $i 8 }}
          - pod {{ $pod.Labels.pod }} on {{ $pod.Labels.node }}: {{ $pod.Labels.state }}{{ with $pod.Labels.reason }} ({{ . }}){{ end }}
          {{- else if eq $i 8 }}
          - and more
          {{- end }}
          {{- end }}
    - record: gpuledger:node_unhealthy_units
      expr: |
        max by (cluster, node, resource) (gpuledger_node_capacity_units)
        - max by (cluster, node, resource) (gpuledger_node_allocatable_units) > 0
    - alert: GPUNotAdvertised
      expr: |
        group by (cluster, node) (gpuledger_node_not_advertised or gpuledger_gpu_fault{fault=~"no_driver|not_offered"})
        unless on (cluster, node) gpuledger:node_unhealthy_units
      for: 15m
      keep_firing_for: 2m
      labels:
        severity: warning
      annotations:
        summary: A node has GPUs that it does not offer.
        description: |-
          Node {{ $labels.node }} has GPUs that no device plugin or DRA driver offers.
          {{- range printf `group by (vendor) (gpuledger_node_not_advertised{cluster=%q, node=%q})` $labels.cluster $labels.node | query | sortByLabel "vendor" }}
          - its labels show {{ .Labels.vendor }} GPUs
          {{- end }}
          {{- range printf `group by (gpu, fault) (gpuledger_gpu_fault{cluster=%q, node=%q})` $labels.cluster $labels.node | query | sortByLabel "gpu" }}
          - card {{ or .Labels.gpu "unnamed" }}: {{ .Labels.fault }}
          {{- end }}
          {{- range printf `group by (namespace, pod, reason) (gpuledger_system_pod_failing{cluster=%q, node=%q})` $labels.cluster $labels.node | query | sortByLabel "pod" }}
          - pod {{ .Labels.namespace }}/{{ .Labels.pod }} is failing: {{ .Labels.reason }}
          {{- end }}
    - alert: GPUUnhealthy
      expr: |
        group by (cluster, node) (
          gpuledger:node_unhealthy_units or gpuledger_gpu_fault{fault=~"lost|unreadable|held_unhealthy"}
        )
      for: 5m
      keep_firing_for: 2m
      labels:
        severity: warning
      annotations:
        summary: A node has GPUs that are unhealthy or lost.
        description: |-
          Node {{ $labels.node }} has GPUs that are unhealthy or lost.
          {{- range printf `gpuledger:node_unhealthy_units{cluster=%q, node=%q}` $labels.cluster $labels.node | query | sortByLabel "resource" }}
          - {{ .Value }} {{ .Labels.resource }} in its capacity and not allocatable
          {{- end }}
          {{- range printf `group by (gpu, fault) (gpuledger_gpu_fault{cluster=%q, node=%q})` $labels.cluster $labels.node | query | sortByLabel "gpu" }}
          - card {{ or .Labels.gpu "unnamed" }}: {{ .Labels.fault }}
          {{- end }}
          {{- range printf `group by (namespace, pod, reason) (gpuledger_system_pod_failing{cluster=%q, node=%q})` $labels.cluster $labels.node | query | sortByLabel "pod" }}
          - pod {{ .Labels.namespace }}/{{ .Labels.pod }} is failing: {{ .Labels.reason }}
          {{- end }}
    - alert: GPUAdmissionFailing
      expr: max by (cluster, node, resource) (increase(gpuledger_admission_rejections_total[15m])) > 0
      labels:
        severity: warning
      annotations:
        summary: A kubelet refuses GPUs to pods that the scheduler has placed.
        description: |-
          The kubelet on {{ $labels.node }} has refused {{ $labels.resource }} to pods in the last 15m.
          {{- range printf `max(gpuledger_node_allocatable_units{cluster=%q, node=%q, resource=%q})` $labels.cluster $labels.node $labels.resource | query }}
          - the node offers {{ .Value }}
          {{- end }}
          {{- range printf `max(gpuledger_node_healthy_units{cluster=%q, node=%q, resource=%q})` $labels.cluster $labels.node $labels.resource | query }}
          - the kubelet has {{ .Value }} healthy
          {{- end }}
          {{- range printf `group by (gpu, model) (gpuledger_gpu_info{cluster=%q, node=%q})` $labels.cluster $labels.node | query | sortByLabel "gpu" }}
          - card {{ .Labels.gpu }}: {{ .Labels.model }}
          {{- end }}
    - alert: GPUUsedWithoutReservation
      expr: group by (cluster, node, namespace, workload_kind, workload) (gpuledger_gpu_unreserved_processes)
      for: 15m
      keep_firing_for: 2m
      labels:
        severity: warning
      annotations:
        summary: Something uses a GPU that the scheduler has not given it.
        description: |-
          On node {{ $labels.node }}, the scheduler does not know of this use:
          {{- range $i, $use := printf `group by (gpu, pod, process) (gpuledger_gpu_unreserved_processes{cluster=%q, namespace=%q, workload_kind=%q, workload=%q, node=%q})` $labels.cluster $labels.namespace $labels.workload_kind $labels.workload $labels.node | query | sortByLabel "gpu" }}
          {{- if lt $i 8 }}
          - {{ with $use.Labels.pod }}pod {{ $labels.namespace }}/{{ . }}{{ else }}host process {{ $use.Labels.process }}{{ end }} on {{ $use.Labels.gpu }}
          {{- else if eq $i 8 }}
          - and more
          {{- end }}
          {{- end }}
    - alert: GPULedgerBlind
      expr: max by (cluster, role, node, source) (gpuledger_source_up) == 0
      for: 10m
      labels:
        severity: warning
        problem: source_down
      annotations:
        summary: GPU Ledger cannot see everything, so its other alerts may stay silent.
        description: '{{ if $labels.source }}The {{ $labels.role }} role{{ with $labels.node }} on {{ . }}{{ end }} cannot
          read its source {{ $labels.source }}. Its log says why, and what to do. {{- else if $labels.node }}Node {{ $labels.node
          }} has GPUs, and no agent there is being scraped. Check that the DaemonSet has a pod on it. {{- else }}The cluster
          role is not being scraped. Check its Deployment and its Prometheus target.{{ end }}'
    - alert: GPULedgerBlind
      expr: |
        group by (cluster, node) (gpuledger_node_capacity_units{resource=~"(.+[.])?(nvidia|amd|intel)[.]com(/(gpu.*|mig-.+|.px_nps.+|i915|xe))?"} > 0)
        unless on (cluster, node) gpuledger_source_up{source="kubelet"}
      for: 10m
      labels:
        severity: warning
        problem: no_agent
      annotations:
        summary: GPU Ledger cannot see everything, so its other alerts may stay silent.
        description: '{{ if $labels.source }}The {{ $labels.role }} role{{ with $labels.node }} on {{ . }}{{ end }} cannot
          read its source {{ $labels.source }}. Its log says why, and what to do. {{- else if $labels.node }}Node {{ $labels.node
          }} has GPUs, and no agent there is being scraped. Check that the DaemonSet has a pod on it. {{- else }}The cluster
          role is not being scraped. Check its Deployment and its Prometheus target.{{ end }}'
    - alert: GPULedgerBlind
      expr: |
        group by (cluster) (gpuledger_source_up) unless on (cluster) gpuledger_source_up{role="cluster"}
        or absent(gpuledger_source_up)
      for: 10m
      labels:
        severity: warning
        problem: no_cluster_role
      annotations:
        summary: GPU Ledger cannot see everything, so its other alerts may stay silent.
        description: '{{ if $labels.source }}The {{ $labels.role }} role{{ with $labels.node }} on {{ . }}{{ end }} cannot
          read its source {{ $labels.source }}. Its log says why, and what to do. {{- else if $labels.node }}Node {{ $labels.node
          }} has GPUs, and no agent there is being scraped. Check that the DaemonSet has a pod on it. {{- else }}The cluster
          role is not being scraped. Check its Deployment and its Prometheus target.{{ end }}'
