apiVersion: 1
providers:
  - name: Callsheet
    type: file
    options:
      path: /etc/grafana/dashboards
