# Each pod reports only itself, with the `namespace` and `pod` labels that a metrics adapter needs for autoscaling.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: kedge
    scrape_interval: 15s
    params:
      scope: [process]
    authorization:
      credentials_file: /etc/prometheus/kedge-admin-key
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app=kedge}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_label_role], target_label: role}
