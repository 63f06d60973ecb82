rule_files: [../rules.yaml]
evaluation_interval: 30s
tests:
  - name: a labelled node offers nothing, and the failing system pod is named without any agent
    interval: 1m
    input_series:
      - &labelled {series: 'gpuledger_node_not_advertised{node="a",vendor="nvidia"}', values: 1x30}
      - series: gpuledger_system_pod_failing{node="a",namespace="nos",pod="gpu-agent",reason="CrashLoopBackOff"}
        values: 1x30
      - series: gpuledger_system_pod_failing{node="b",namespace="nos",pod="elsewhere",reason="CrashLoopBackOff"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 14m, alertname: GPUNotAdvertised, exp_alerts: []}
      - eval_time: 15m
        alertname: GPUNotAdvertised
        exp_alerts:
          - exp_labels: &a {severity: warning, node: a}
            exp_annotations:
              summary: &not_advertised A node has GPUs that it does not offer.
              description: |-
                Node a has GPUs that no device plugin or DRA driver offers.
                - its labels show nvidia GPUs
                - pod nos/gpu-agent is failing: CrashLoopBackOff

  - name: the agent finds a card with no driver
    interval: 1m
    input_series:
      - {series: 'gpuledger_gpu_fault{node="a",gpu="0000:41:00.0",fault="no_driver"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: GPUUnhealthy, exp_alerts: []}
      - eval_time: 15m
        alertname: GPUNotAdvertised
        exp_alerts:
          - exp_labels: *a
            exp_annotations:
              summary: *not_advertised
              description: |-
                Node a has GPUs that no device plugin or DRA driver offers.
                - card 0000:41:00.0: no_driver

  - name: quiet while a node joins and installs its driver, and while a plugin restarts
    interval: 1m
    input_series:
      - {<<: *labelled, values: 1x12 stale}
      - &capacity {series: 'gpuledger_node_capacity_units{node="a",resource="nvidia.com/gpu"}', values: 4x30}
      - &offered {series: 'gpuledger_node_allocatable_units{node="a",resource="nvidia.com/gpu"}', values: 4x20 0x2 4x10}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing",node="a",problem=""}[1h])', eval_time: 30m, exp_samples: []}

  - name: a card that its plugin calls unhealthy gives one alert, not two
    interval: 1m
    input_series:
      - *capacity
      - {<<: *offered, values: 3x30}
      - {series: 'gpuledger_gpu_fault{node="a",gpu="GPU-1",fault="not_offered"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: GPUUnhealthy, exp_alerts: []}
      - {eval_time: 20m, alertname: GPUNotAdvertised, exp_alerts: []}
      - eval_time: 5m
        alertname: GPUUnhealthy
        exp_alerts:
          - exp_labels: *a
            exp_annotations:
              summary: &unhealthy A node has GPUs that are unhealthy or lost.
              description: |-
                Node a has GPUs that are unhealthy or lost.
                - 1 nvidia.com/gpu in its capacity and not allocatable
                - card GPU-1: not_offered

  - name: a card falls off the bus and its plugin does not notice
    interval: 1m
    input_series:
      - *capacity
      - {<<: *offered, values: 4x30}
      - {series: 'gpuledger_gpu_fault{node="a",gpu="GPU-1",fault="lost"}', values: 1x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: GPUUnhealthy
        exp_alerts:
          - exp_labels: *a
            exp_annotations:
              summary: *unhealthy
              description: |-
                Node a has GPUs that are unhealthy or lost.
                - card GPU-1: lost

  - name: the kubelet rejects pods, until it stops
    interval: 1m
    input_series:
      - {series: 'gpuledger_admission_rejections_total{node="a",resource="gpu.intel.com/i915"}', values: 0x5 1+1x4 5x30}
      - {series: 'gpuledger_node_allocatable_units{node="a",resource="gpu.intel.com/i915"}', values: 4x40}
      - {series: 'gpuledger_node_healthy_units{node="a",resource="gpu.intel.com/i915"}', values: 0x40}
      - {series: 'gpuledger_gpu_info{node="a",gpu="0000:00:02.0",model="Intel 8086:46a6"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 5m, alertname: GPUAdmissionFailing, exp_alerts: []}
      - eval_time: 8m
        alertname: GPUAdmissionFailing
        exp_alerts:
          - exp_labels: {severity: warning, node: a, resource: gpu.intel.com/i915}
            exp_annotations:
              summary: A kubelet refuses GPUs to pods that the scheduler has placed.
              description: |-
                The kubelet on a has refused gpu.intel.com/i915 to pods in the last 15m.
                - the node offers 4
                - the kubelet has 0 healthy
                - card 0000:00:02.0: Intel 8086:46a6
      - {eval_time: 27m, alertname: GPUAdmissionFailing, exp_alerts: []}

  - name: a pod and a host process use cards that they do not hold, and a brief visitor is let be
    interval: 1m
    input_series:
      - series: gpuledger_gpu_unreserved_processes{node="a",gpu="GPU-1",namespace="dev",pod="shell-0",workload_kind="StatefulSet",workload="shell"}
        values: 2x30
      - {series: 'gpuledger_gpu_unreserved_processes{node="a",gpu="GPU-2",process="ollama"}', values: 1x30}
      - {series: 'gpuledger_gpu_unreserved_processes{node="b",gpu="GPU-3",process="gpu_burn"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: GPUUsedWithoutReservation, exp_alerts: []}
      - eval_time: 15m
        alertname: GPUUsedWithoutReservation
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: dev, workload_kind: StatefulSet, workload: shell}
            exp_annotations:
              summary: &unreserved Something uses a GPU that the scheduler has not given it.
              description: |-
                On node a, the scheduler does not know of this use:
                - pod dev/shell-0 on GPU-1
          - exp_labels: *a
            exp_annotations:
              summary: *unreserved
              description: |-
                On node a, the scheduler does not know of this use:
                - host process ollama on GPU-2
