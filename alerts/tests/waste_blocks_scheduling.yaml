rule_files: [../rules.yaml]
evaluation_interval: 30s
tests:
  - name: a crash-looping holder covers the shortfall, with no agent at all
    interval: 1m
    input_series:
      - &short_of_one
        series: gpuledger_node_shortfall_units{node="a",resource="nvidia.com/gpu",waiting_namespace="serving",waiting_workload_kind="Deployment",waiting_workload="triton"}
        values: 1x20
      - &crashing
        series: gpuledger_pod_stuck_units{namespace="default",pod="model-0",node="a",resource="nvidia.com/gpu",workload_kind="StatefulSet",workload="model",state="failing",reason="CrashLoopBackOff"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 2m, alertname: GPUWasteBlocksScheduling, exp_alerts: []}
      - &names_the_crasher
        eval_time: 3m
        alertname: GPUWasteBlocksScheduling
        exp_alerts:
          - exp_labels: &triton {severity: critical, namespace: serving, workload_kind: Deployment, workload: triton}
            exp_annotations:
              summary: &summary Pods that do not use their GPUs are keeping a workload out.
              description: |-
                Deployment serving/triton is waiting for GPUs that are held and not used.
                On node a, freeing 1 nvidia.com/gpu makes room:
                - pod default/model-0 of StatefulSet model holds 1: failing (CrashLoopBackOff)
                Fix or scale down a holder's owner: a deleted pod comes back if it has one.

  - name: a pod that shares its DRA claim frees nothing by leaving
    interval: 1m
    input_series:
      - *short_of_one
      - *crashing
      - {series: 'gpuledger_pod_shared_units{namespace="default",pod="model-0",node="a"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: GPUWasteBlocksScheduling, exp_alerts: []}

  - name: it outlasts a missed scrape, and resolves once the holder is gone
    interval: 1m
    input_series:
      - {<<: *short_of_one, values: 1x4 stale 1x4 stale}
      - {<<: *crashing, values: 1x4 stale 1x4 stale}
    alert_rule_test:
      - {<<: *names_the_crasher, eval_time: 5m30s}
      - {<<: *names_the_crasher, eval_time: 6m30s}
      - {eval_time: 14m, alertname: GPUWasteBlocksScheduling, exp_alerts: []}

  - name: an idle holder counts only once it is past its allowance
    interval: 1m
    input_series:
      - *short_of_one
      - &requested
        series: gpuledger_pod_requested_units{namespace="lab",pod="notebook",node="a",resource="nvidia.com/gpu",workload_kind="Pod",workload="notebook",phase="Running"}
        values: 1x20
      - &idle
        series: gpuledger_pod_gpu_state{namespace="lab",pod="notebook",node="a",resource="nvidia.com/gpu",container="main",gpu="GPU-0",state="idle_loaded"}
        values: 1x20
      - &idle_seconds
        series: gpuledger_pod_idle_seconds{namespace="lab",pod="notebook",node="a",resource="nvidia.com/gpu",container="main",gpu="GPU-0"}
        values: 3300+60x20
    alert_rule_test:
      - {eval_time: 8m, alertname: GPUWasteBlocksScheduling, exp_alerts: []}
      - eval_time: 9m
        alertname: GPUWasteBlocksScheduling
        exp_alerts:
          - exp_labels: *triton
            exp_annotations:
              summary: *summary
              description: |-
                Deployment serving/triton is waiting for GPUs that are held and not used.
                On node a, freeing 1 nvidia.com/gpu makes room:
                - pod lab/notebook holds 1: idle
                Fix or scale down a holder's owner: a deleted pod comes back if it has one.

  - name: two holders together cover a shortfall of two
    interval: 1m
    input_series:
      - &short_of_two {<<: *short_of_one, values: 2x20}
      - *crashing
      - *requested
      - *idle
      - *idle_seconds
    alert_rule_test:
      - eval_time: 15m
        alertname: GPUWasteBlocksScheduling
        exp_alerts:
          - exp_labels: *triton
            exp_annotations:
              summary: *summary
              description: |-
                Deployment serving/triton is waiting for GPUs that are held and not used.
                On node a, freeing 2 nvidia.com/gpu makes room:
                - pod default/model-0 of StatefulSet model holds 1: failing (CrashLoopBackOff)
                - pod lab/notebook holds 1: idle
                Fix or scale down a holder's owner: a deleted pod comes back if it has one.

  - name: quiet when the waste is less than the shortfall, though a second replica reports it again
    interval: 1m
    input_series:
      - *short_of_two
      - *crashing
      - series: gpuledger_pod_stuck_units{instance="second",namespace="default",pod="model-0",node="a",resource="nvidia.com/gpu",workload_kind="StatefulSet",workload="model",state="failing",reason="RunContainerError"}
        values: 1x20
    alert_rule_test: &quiet
      - {eval_time: 15m, alertname: GPUWasteBlocksScheduling, exp_alerts: []}

  - name: quiet when nobody waits
    interval: 1m
    input_series: [*crashing, *requested, *idle, *idle_seconds]
    alert_rule_test: *quiet

  - name: quiet when the waste is on another node, of another resource or in another cluster
    interval: 1m
    input_series:
      - *short_of_one
      - series: gpuledger_pod_stuck_units{namespace="x",pod="p",node="b",resource="nvidia.com/gpu",state="failing"}
        values: 1x20
      - series: gpuledger_pod_stuck_units{namespace="x",pod="q",node="a",resource="amd.com/gpu",state="failing"}
        values: 1x20
      - series: gpuledger_pod_stuck_units{cluster="other",namespace="x",pod="r",node="a",resource="nvidia.com/gpu",state="failing"}
        values: 1x20
    alert_rule_test: *quiet

  - name: quiet when the holder is busy on one of its two GPUs
    interval: 1m
    input_series:
      - *short_of_one
      - {<<: *requested, values: 2x20}
      - *idle
      - *idle_seconds
      - series: gpuledger_pod_gpu_state{namespace="lab",pod="notebook",node="a",resource="nvidia.com/gpu",container="main",gpu="GPU-1",state="active"}
        values: 1x20
    alert_rule_test: *quiet

  - name: quiet when one of its two GPUs cannot be seen
    interval: 1m
    input_series:
      - *short_of_one
      - {<<: *requested, values: 2x20}
      - *idle
      - *idle_seconds
      - series: gpuledger_pod_gpu_state{namespace="lab",pod="notebook",node="a",resource="nvidia.com/gpu",container="main",gpu="GPU-1",state="unknown"}
        values: 1x20
    alert_rule_test: *quiet

  - name: quiet when the agent has died, however idle the holder last was
    interval: 1m
    input_series:
      - *short_of_one
      - *requested
      - {<<: *idle, values: 1 stale}
      - {<<: *idle_seconds, values: 9000 stale}
    alert_rule_test: *quiet

  - name: quiet when a pod that looks stuck is seen working
    interval: 1m
    input_series:
      - *short_of_one
      - *crashing
      - series: gpuledger_pod_gpu_state{namespace="default",pod="model-0",node="a",resource="nvidia.com/gpu",gpu="GPU-0",state="active"}
        values: 1x20
    alert_rule_test: *quiet

  - name: quiet when the idle pod is the waiting workload's own
    interval: 1m
    input_series:
      - *short_of_one
      - series: gpuledger_pod_requested_units{namespace="serving",pod="triton-0",node="a",resource="nvidia.com/gpu",workload_kind="Deployment",workload="triton"}
        values: 1x20
      - series: gpuledger_pod_gpu_state{namespace="serving",pod="triton-0",node="a",resource="nvidia.com/gpu",gpu="GPU-0",state="idle_loaded"}
        values: 1x20
      - series: gpuledger_pod_idle_seconds{namespace="serving",pod="triton-0",node="a",resource="nvidia.com/gpu",gpu="GPU-0"}
        values: 9000+60x20
    alert_rule_test: *quiet

  - name: a failing pod of the waiting workload's own does count, and two nodes make one alert
    interval: 1m
    input_series:
      - *short_of_one
      - *crashing
      - series: gpuledger_node_shortfall_units{node="b",resource="nvidia.com/gpu",waiting_namespace="serving",waiting_workload_kind="Deployment",waiting_workload="triton"}
        values: 1x20
      - series: gpuledger_pod_stuck_units{namespace="serving",pod="triton-0",node="b",resource="nvidia.com/gpu",workload_kind="Deployment",workload="triton",state="failing",reason="ImagePullBackOff"}
        values: 1x20
    alert_rule_test:
      - eval_time: 15m
        alertname: GPUWasteBlocksScheduling
        exp_alerts:
          - exp_labels: *triton
            exp_annotations:
              summary: *summary
              description: |-
                Deployment serving/triton is waiting for GPUs that are held and not used.
                On node a, freeing 1 nvidia.com/gpu makes room:
                - pod default/model-0 of StatefulSet model holds 1: failing (CrashLoopBackOff)
                On node b, freeing 1 nvidia.com/gpu makes room:
                - pod serving/triton-0 of Deployment triton holds 1: failing (ImagePullBackOff)
                Fix or scale down a holder's owner: a deleted pod comes back if it has one.
