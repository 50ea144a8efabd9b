# For `docker compose --profile monitoring up`.
global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: rackfit
    static_configs:
      - targets: ["placer:28090", "qos:28090"]
