global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One service reports for all workers, so list only one.
  - job_name: callsheet
    authorization:
      credentials_file: /run/secrets/callsheet_token
    static_configs:
      - targets: ["api:8000"]
