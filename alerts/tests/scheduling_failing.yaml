rule_files: [../rules.yaml]
evaluation_interval: 30s
tests:
  - name: a warning, and then critical too
    interval: 1m
    input_series:
      - &waiting
        series: gpuledger_pod_waiting_seconds{namespace="serving",pod="triton-3",resource="nvidia.com/gpu",workload_kind="Deployment",workload="triton",cause="exhausted"}
        values: 0+60x70
    alert_rule_test:
      - {eval_time: 14m, alertname: GPUSchedulingFailing, exp_alerts: []}
      - eval_time: 15m
        alertname: GPUSchedulingFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: serving, workload_kind: Deployment, workload: triton}
            exp_annotations:
              summary: A workload's GPU pods cannot be scheduled.
              description: |-
                Deployment serving/triton has a GPU pod that cannot be scheduled, and none of its pods has been bound lately.
                - waiting 15m 0s for nvidia.com/gpu, cause: exhausted
    promql_expr_test:
      - &warns
        expr: count by (severity) (ALERTS{alertname="GPUSchedulingFailing", alertstate="firing"})
        eval_time: 59m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]
      - <<: *warns
        eval_time: 60m
        exp_samples: [{labels: '{severity="warning"}', value: 1}, {labels: '{severity="critical"}', value: 1}]

  - name: it survives the pod being replaced and the cause changing, beside a replica that was bound long ago
    interval: 1m
    input_series:
      - {<<: *waiting, values: 0+60x9 stale}
      - series: gpuledger_pod_waiting_seconds{namespace="serving",pod="triton-4",resource="nvidia.com/gpu",workload_kind="Deployment",workload="triton",cause="unknown"}
        values: _x11 0+60x20
      - &bound
        series: gpuledger_pod_requested_units{namespace="serving",pod="triton-0",node="a",resource="nvidia.com/gpu",workload_kind="Deployment",workload="triton"}
        values: 1x12 stale 1x20
    promql_expr_test:
      - {<<: *warns, eval_time: 18m}

  - name: quiet while the workload's pods keep being bound
    interval: 1m
    input_series:
      - *waiting
      - {<<: *bound, values: _x10 1x30}
    promql_expr_test:
      - {<<: *warns, eval_time: 26m, exp_samples: []}
      - {<<: *warns, eval_time: 28m}

  - name: quiet for a short wait, and for a pod that a gate holds back
    interval: 1m
    input_series:
      - {<<: *waiting, values: 0+60x10 stale}
      - series: gpuledger_pod_waiting_seconds{namespace="ml",pod="train",resource="nvidia.com/gpu",workload_kind="Job",workload="train",cause="queued"}
        values: 0+60x70
    promql_expr_test:
      - {<<: *warns, eval_time: 15m, exp_samples: []}
      - {<<: *warns, eval_time: 65m, exp_samples: []}
