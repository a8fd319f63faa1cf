global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - ../monitoring/alerts.yml

scrape_configs:
  - job_name: fanwire
    static_configs:
      - targets: ["ingest:9090", "coordinator:9090", "edge-1:9090", "edge-2:9090"]
