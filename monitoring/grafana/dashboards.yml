apiVersion: 1
providers:
  - {name: rackfit, options: {path: /etc/grafana/dashboards}}
