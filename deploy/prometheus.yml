global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: turnmeter
    static_configs:
      - targets: ["127.0.0.1:4318"]
    # If the server has a token:
    # authorization:
    #   credentials_file: /etc/prometheus/turnmeter-token
