rule_files: [../rules.yaml]
evaluation_interval: 30s
tests:
  - name: it fires through changes of reason
    interval: 1m
    input_series:
      - &pulling
        series: gpuledger_pod_stuck_units{namespace="default",pod="model-0",node="a",resource="nvidia.com/gpu",workload_kind="Pod",workload="model-0",state="failing",reason="ErrImagePull"}
        values: 2x7 stale
      - series: gpuledger_pod_stuck_units{namespace="default",pod="model-0",node="a",resource="nvidia.com/gpu",workload_kind="Pod",workload="model-0",state="failing",reason="ImagePullBackOff"}
        values: _x8 2x20
    alert_rule_test:
      - {eval_time: 14m, alertname: GPUHeldByFailingPod, exp_alerts: []}
      - eval_time: 15m
        alertname: GPUHeldByFailingPod
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, workload_kind: Pod, workload: model-0}
            exp_annotations:
              summary: A stuck pod holds a GPU.
              description: |-
                Pod default/model-0 holds 2 GPU unit(s) in pods that are stuck.
                - pod model-0 on a: failing (ImagePullBackOff)

  - name: quiet for a pod that recovers within minutes
    interval: 1m
    input_series: [*pulling]
    alert_rule_test:
      - {eval_time: 15m, alertname: GPUHeldByFailingPod, exp_alerts: []}
