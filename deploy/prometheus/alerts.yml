groups:
  - name: kedge
    rules:
      - alert: KedgeCacheCollapse
        # Both tests must hold: one large miss is no trend, and many small ones cost little.
        expr: |
          sum by (tenant, cause) (rate(kedge_cache_missed_tokens_total{cause!~"first-call|below-minimum"}[15m]))
            / on (tenant) group_left sum by (tenant) (rate(kedge_tokens_total{kind!="output"}[15m])) > 0.2
          and on (tenant, cause) sum by (tenant, cause) (increase(kedge_cache_collapse_total[15m])) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} misses the cache on {{ $value | humanizePercentage }} of its prompt tokens: {{ $labels.cause }}."

      - alert: KedgeDown
        expr: absent(up{job="kedge"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Kedge process can be scraped. Check the processes and the admin key.

      - alert: KedgeNoWorker
        expr: absent(kedge_calls_in_flight) and on () max(up{job="kedge"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker reports. Check the workers and Redis.

      - alert: KedgeCallsFail
        expr: sum(rate(kedge_requests_total{status=~"5.."}[5m])) / sum(rate(kedge_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls get a 5xx."

      - alert: KedgeQueueBacklog
        expr: max(kedge_queue_depth) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} calls wait for a worker. Add workers."

      - alert: KedgeQueueSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(kedge_queue_wait_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One call in twenty waits over a second for a worker. Add workers.

      - alert: KedgeProviderFails
        expr: |
          sum by (provider) (rate(kedge_provider_attempts_total{outcome="failed"}[5m]))
            / sum by (provider) (rate(kedge_provider_attempts_total[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts at {{ $labels.provider }} fail."

      - alert: KedgeRepliesBreak
        expr: sum by (reason) (increase(kedge_broken_replies_total[10m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Replies are cut short: {{ $labels.reason }}."

      - alert: KedgeWorkersDie
        expr: sum(increase(kedge_requeued_total[10m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Calls are queued again because their workers vanish. Look for restarts and memory limits.

      - alert: KedgeUsageEstimated
        expr: sum(increase(kedge_reaped_attempts_total[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: A worker died in the middle of calls, whose usage is now an estimate.

      - alert: KedgeUsageLags
        expr: max(kedge_usage_backlog) > 1000 or absent(kedge_usage_backlog) and on () max(up{job="kedge"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Usage is not being added up. Check the aggregator.

      - alert: KedgeUsageDatabaseLags
        expr: max(kedge_usage_database_backlog) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Records wait in Redis for the usage database, and will in time fill it. Check the database.

      - alert: KedgeThinkingDropped
        expr: sum(increase(kedge_thinking_drops_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Providers refuse thinking bound to history that the ledger does not know. Check that Redis kept its data.

      - alert: KedgeCompressorFails
        expr: sum(increase(kedge_compressor_failures_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: A compressor fails, so some tool results go out unedited. The workers' logs give the place.
