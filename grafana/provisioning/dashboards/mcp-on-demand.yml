apiVersion: 1

providers:
  - name: mcp-on-demand
    folder: mcp-on-demand
    type: file
    options:
      path: /etc/grafana/dashboards/mcp-on-demand
