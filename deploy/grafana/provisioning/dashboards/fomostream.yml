apiVersion: 1
providers:
  - name: fomostream
    options:
      path: /var/lib/grafana/dashboards
