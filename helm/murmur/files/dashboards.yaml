apiVersion: 1
providers:
  - name: murmur
    type: file
    options:
      path: /etc/grafana/dashboards
