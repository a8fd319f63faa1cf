apiVersion: 1
providers:
  - name: Fanwire
    type: file
    options:
      path: /deploy/monitoring
