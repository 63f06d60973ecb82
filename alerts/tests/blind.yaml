rule_files: [../rules.yaml]
evaluation_interval: 30s
tests:
  - name: quiet when all is seen, through a short outage, and for nodes that need no agent
    interval: 1m
    input_series:
      - &cluster {series: 'gpuledger_source_up{role="cluster",source="kubernetes"}', values: 1x20}
      - &kubelet {series: 'gpuledger_source_up{role="node",node="a",source="kubelet"}', values: 1x20}
      - &nvml {series: 'gpuledger_source_up{role="node",node="a",source="nvml"}', values: 0x5 1x15}
      - &gpus {series: 'gpuledger_node_capacity_units{node="a",resource="nvidia.com/gpu"}', values: 4x20}
      - {series: 'gpuledger_node_capacity_units{node="emptied",resource="nvidia.com/gpu"}', values: 0x20}
      - {series: 'gpuledger_node_capacity_units{node="gaudi",resource="habana.ai/gaudi"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: GPULedgerBlind, exp_alerts: []}
      - {eval_time: 15m, alertname: GPULedgerBlind, exp_alerts: []}

  - name: a source is down
    interval: 1m
    input_series: [*cluster, *kubelet, *gpus, {<<: *nvml, values: 0x20}]
    alert_rule_test:
      - {eval_time: 9m, alertname: GPULedgerBlind, exp_alerts: []}
      - eval_time: 10m
        alertname: GPULedgerBlind
        exp_alerts:
          - exp_labels: {severity: warning, problem: source_down, role: node, node: a, source: nvml}
            exp_annotations:
              summary: &summary GPU Ledger cannot see everything, so its other alerts may stay silent.
              description: The node role on a cannot read its source nvml. Its log says why, and what to do.

  - name: a GPU node has no agent
    interval: 1m
    input_series: [*cluster, *gpus]
    alert_rule_test:
      - eval_time: 10m
        alertname: GPULedgerBlind
        exp_alerts:
          - exp_labels: {severity: warning, problem: no_agent, node: a}
            exp_annotations:
              summary: *summary
              description: Node a has GPUs, and no agent there is being scraped. Check that the DaemonSet has a pod on it.

  - name: so should one with AMD's, Intel's, or any through DRA
    interval: 1m
    input_series:
      - *cluster
      - {series: 'gpuledger_node_capacity_units{node="b",resource="amd.com/cpx_nps4"}', values: 8x20}
      - {series: 'gpuledger_node_capacity_units{node="c",resource="gpu.intel.com/xe"}', values: 1x20}
      - {series: 'gpuledger_node_capacity_units{node="d",resource="gpu.nvidia.com"}', values: 1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{problem="no_agent",alertstate="firing"})', eval_time: 10m, exp_samples: [{value: 3}]}

  - name: the cluster role is gone
    interval: 1m
    input_series: [*kubelet]
    alert_rule_test: &no_cluster_role
      - eval_time: 10m
        alertname: GPULedgerBlind
        exp_alerts:
          - exp_labels: {severity: warning, problem: no_cluster_role}
            exp_annotations:
              summary: *summary
              description: The cluster role is not being scraped. Check its Deployment and its Prometheus target.

  - name: nothing is scraped at all
    interval: 1m
    input_series: [{series: 'up{job="other"}', values: 1x20}]
    alert_rule_test: *no_cluster_role
