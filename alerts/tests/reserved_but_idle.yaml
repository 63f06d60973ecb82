rule_files: [../rules.yaml]
evaluation_interval: 30s
tests:
  - name: one idle GPU beside a busy one gets a ticket after the allowance, until it works again
    interval: 1m
    input_series:
      - &idle
        series: gpuledger_pod_idle_seconds{namespace="ml",pod="train-0",node="a",workload_kind="Job",workload="train",gpu="GPU-0"}
        values: 0+60x70 0x10
      - series: gpuledger_pod_idle_seconds{namespace="ml",pod="train-0",node="a",workload_kind="Job",workload="train",gpu="GPU-1"}
        values: 0x80
    alert_rule_test:
      - {eval_time: 60m, alertname: GPUReservedButIdle, exp_alerts: []}
      - eval_time: 61m
        alertname: GPUReservedButIdle
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, workload_kind: Job, workload: train}
            exp_annotations:
              summary: A workload holds GPUs and has done no work on them.
              description: |-
                Job ml/train has held 1 GPU(s) without work for over 1h.
                - pod train-0 on a, GPU-0: idle for 1h 1m 0s
      - {eval_time: 74m, alertname: GPUReservedButIdle, exp_alerts: []}

  - name: a time-sliced replica counts as its share of the card
    interval: 1m
    input_series:
      - *idle
      - series: gpuledger_pod_allocated_gpus{namespace="ml",pod="train-0",node="a",workload_kind="Job",workload="train",gpu="GPU-0"}
        values: 0.25x80
    alert_rule_test:
      - eval_time: 61m
        alertname: GPUReservedButIdle
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, workload_kind: Job, workload: train}
            exp_annotations:
              summary: A workload holds GPUs and has done no work on them.
              description: |-
                Job ml/train has held 0.25 GPU(s) without work for over 1h.
                - pod train-0 on a, GPU-0: idle for 1h 1m 0s

  - name: quiet for a holder that works every 50 minutes
    interval: 1m
    input_series:
      - {<<: *idle, values: 0+60x50 0+60x50 0+60x50}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertname="GPUReservedButIdle"}[3h])', eval_time: 150m, exp_samples: []}
