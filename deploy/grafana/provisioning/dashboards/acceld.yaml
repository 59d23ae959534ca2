apiVersion: 1
providers:
  - {name: acceld, type: file, options: {path: /etc/grafana/dashboards}}
