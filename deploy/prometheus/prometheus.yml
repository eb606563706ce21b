# Scrapes a coordinator that `ptxfarm init` set up, with `http = "0.0.0.0:7601"` added.
# Beside this file go ca.pem from the client's folder, and a file with only the client's token.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ptxfarm
    scheme: https
    tls_config:
      ca_file: ca.pem
    authorization:
      credentials_file: token
    static_configs:
      - targets: ["farm.example.com:7601"]
