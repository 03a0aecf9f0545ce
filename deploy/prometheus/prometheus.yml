global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: fomostream
    # By DNS, so that `docker compose up --scale fomostream=N` is followed.
    dns_sd_configs:
      - names: [fomostream]
        type: A
        port: 9108
