global:
  scrape_interval: 15s
rule_files: [/etc/prometheus/rules.yaml]
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
scrape_configs:
  - job_name: gpu-ledger
    honor_labels: true
    static_configs:
      - targets: ["demo:9842"]
