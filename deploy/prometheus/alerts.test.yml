rule_files: [alerts.yml]

tests:
  - name: a collapse names its tenant and cause; first calls, small misses and one large miss do not alert
    interval: 1m
    input_series:
      - {series: 'kedge_tokens_total{tenant="hit",kind="cache_read"}', values: 0+25000x30}
      - {series: 'kedge_tokens_total{tenant="hit",kind="input"}', values: 0+75000x30}
      - {series: 'kedge_tokens_total{tenant="hit",kind="output"}', values: 0+900000x30}
      - {series: 'kedge_cache_missed_tokens_total{tenant="hit",cause="history-edited"}', values: 0+65000x30}
      - {series: 'kedge_cache_collapse_total{tenant="hit",cause="history-edited"}', values: 0+1x30}
      - {series: 'kedge_tokens_total{tenant="new",kind="input"}', values: 0+1000x30}
      - {series: 'kedge_cache_missed_tokens_total{tenant="new",cause="first-call"}', values: 0+1000x30}
      - {series: 'kedge_cache_collapse_total{tenant="new",cause="first-call"}', values: 0+1x30}
      - {series: 'kedge_tokens_total{tenant="small",kind="cache_read"}', values: 0+100000x30}
      - {series: 'kedge_cache_missed_tokens_total{tenant="small",cause="expired"}', values: 0+5000x30}
      - {series: 'kedge_cache_collapse_total{tenant="small",cause="expired"}', values: 0+1x30}
      - {series: 'kedge_tokens_total{tenant="once",kind="input"}', values: 0x10 90000x20}
      - {series: 'kedge_cache_missed_tokens_total{tenant="once",cause="rerouted"}', values: 0x10 90000x20}
      - {series: 'kedge_cache_collapse_total{tenant="once",cause="rerouted"}', values: 0x10 1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: KedgeCacheCollapse
        exp_alerts:
          - exp_labels: {severity: warning, tenant: hit, cause: history-edited}
            exp_annotations:
              summary: "hit misses the cache on 65% of its prompt tokens: history-edited."

  - name: losing the workers and losing everything are separate alerts
    interval: 1m
    input_series:
      - {series: 'up{job="kedge"}', values: 1x20 0x10}
      - {series: 'kedge_calls_in_flight{role="worker"}', values: 0x10 stale}
      - {series: kedge_usage_backlog, values: 0x20 stale}
    promql_expr_test:
      - {eval_time: 10m, expr: ALERTS, exp_samples: []}
      - eval_time: 15m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KedgeNoWorker"}', value: 1}]
      - eval_time: 25m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KedgeDown"}', value: 1}]

  - name: a busy fleet is quiet for twenty minutes, then each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="kedge"}', values: 1x40}
      - {series: kedge_calls_in_flight, values: 300x40}
      - {series: kedge_usage_backlog, values: 10x20 5000x20}
      - {series: kedge_usage_database_backlog, values: 10x20 5000x20}
      - {series: kedge_reaped_attempts_total, values: 0x30 4x10}
      - {series: kedge_queue_depth, values: 3x20 500x20}
      - {series: 'kedge_requests_total{status="200"}', values: 0+1000x40}
      - {series: 'kedge_requests_total{status="429"}', values: 0+500x40}
      - {series: 'kedge_requests_total{status="503"}', values: 0+1x20 20+200x20}
      - {series: 'kedge_queue_wait_seconds_bucket{le="0.01"}', values: 0+1000x20 20000+100x20}
      - {series: 'kedge_queue_wait_seconds_bucket{le="5.0"}', values: 0+1000x20 20000+1000x20}
      - {series: 'kedge_queue_wait_seconds_bucket{le="+Inf"}', values: 0+1000x20 20000+1000x20}
      - {series: 'kedge_provider_attempts_total{provider="a",outcome="ok"}', values: 0+100x40}
      - {series: 'kedge_provider_attempts_total{provider="a",outcome="cancelled"}', values: 0+100x40}
      - {series: 'kedge_provider_attempts_total{provider="a",outcome="failed"}', values: 0+1x20 20+100x20}
      - {series: 'kedge_broken_replies_total{reason="gap"}', values: 0x15 1x4 1+2x20}
      - {series: kedge_requeued_total, values: 0x15 1x4 1+2x20}
      - {series: kedge_thinking_drops_total, values: 0x15 1x4 1+2x20}
      - {series: kedge_compressor_failures_total, values: 0x25 1x15}
    promql_expr_test:
      - {eval_time: 20m, expr: ALERTS, exp_samples: []}
      - eval_time: 35m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="KedgeCallsFail"}', value: 1}
          - {labels: '{alertname="KedgeCompressorFails"}', value: 1}
          - {labels: '{alertname="KedgeProviderFails"}', value: 1}
          - {labels: '{alertname="KedgeQueueBacklog"}', value: 1}
          - {labels: '{alertname="KedgeQueueSlow"}', value: 1}
          - {labels: '{alertname="KedgeRepliesBreak"}', value: 1}
          - {labels: '{alertname="KedgeThinkingDropped"}', value: 1}
          - {labels: '{alertname="KedgeUsageDatabaseLags"}', value: 1}
          - {labels: '{alertname="KedgeUsageEstimated"}', value: 1}
          - {labels: '{alertname="KedgeUsageLags"}', value: 1}
          - {labels: '{alertname="KedgeWorkersDie"}', value: 1}
