# One edge reports the whole fleet, with `role` and `process` labels. Listing a second would count everything twice.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: kedge
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/prometheus/kedge-admin-key
    static_configs:
      - targets: ["edge:8484"]
