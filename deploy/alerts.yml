# Example alerts for Prometheus. They assume that keelmq is scraped as the job "keelmq".
groups:
  - name: keelmq
    rules:
      - alert: KeelmqDown
        expr: up{job="keelmq"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check that it runs, and that the scrape's token is right."

      - alert: KeelmqRefusesSends
        expr: keelmq_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses sends. GET /healthz gives the cause and the remedy."

      - alert: KeelmqDiskFillsUp
        expr: predict_linear(keelmq_disk_free_bytes[1h], 6 * 3600) < 0 and keelmq_disk_free_bytes < 0.25 * keelmq_disk_size_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The volume of {{ $labels.instance }} will be full within 6 hours. Add space or shorten the retention."

      - alert: KeelmqMessagesExpired
        expr: increase(keelmq_group_expired_messages_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Messages of {{ $labels.topic }} expired before the group {{ $labels.group }} had settled them."

      - alert: KeelmqGroupAtRisk
        expr: keelmq_group_at_risk == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} of {{ $labels.topic }} has used half its retention. Add workers or lengthen the retention."

      - alert: KeelmqUnlistedGroupAtRisk
        expr: keelmq_groups_at_risk > sum without (topic, group) (keelmq_group_at_risk) and ignoring (kind) keelmq_unlisted{kind="group"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A group of {{ $labels.instance }} with no series of its own has used half its retention. GET /v1/groups shows which."

      - alert: KeelmqGroupBehind
        expr: time() - keelmq_group_oldest_pending_time_seconds > 900 and keelmq_group_paused == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} of {{ $labels.topic }} has a message that has waited over 15 minutes."

      - alert: KeelmqDeadLetters
        expr: keelmq_group_dead_messages > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} of {{ $labels.topic }} has dead letters. Redrive or discard them."

      - alert: KeelmqJobsFail
        expr: rate(keelmq_group_failed_attempts_total[10m]) / (rate(keelmq_group_deliveries_total[10m]) > 0) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the attempts of the group {{ $labels.group }} of {{ $labels.topic }} fail. See its workers' errors."

      - alert: KeelmqLeasesLapse
        expr: rate(keelmq_group_lapsed_leases_total[10m]) / rate(keelmq_group_deliveries_total[10m]) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Leases of the group {{ $labels.group }} of {{ $labels.topic }} keep running out. Look for workers that crash or block, or lengthen the lease."

      - alert: KeelmqJobsTimeOut
        expr: rate(keelmq_group_timeouts_total[10m]) / rate(keelmq_group_deliveries_total[10m]) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Jobs of the group {{ $labels.group }} of {{ $labels.topic }} keep timing out. Look for what they wait on, or lengthen the timeout."

      - alert: KeelmqScheduleMissed
        expr: increase(keelmq_schedule_misses_total[15m]) > 0 or (keelmq_schedule_misses_total > 0 and time() - keelmq_start_time_seconds < 900)
        labels: { severity: warning }
        annotations:
          summary: "A schedule of {{ $labels.instance }} missed its time. Its log says which, and whether it fired late."

      - alert: KeelmqFlushesAreSlow
        expr: histogram_quantile(0.99, rate(keelmq_flush_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Flushes of {{ $labels.instance }} take over a second. Check its disk, and what else uses it."

      - alert: KeelmqRequestsFail
        expr: sum without (operation, status) (rate(keelmq_http_errors_total{status=~"5..|429"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing requests with {{ $labels.code }}. The answers and its log give the cause."

      - alert: KeelmqCredentialsRefused
        expr: sum without (operation, status) (rate(keelmq_http_errors_total{status=~"401|403"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests as {{ $labels.code }}. Its log says whose."

      - alert: KeelmqHeldQuotaNearlyUsed
        expr: keelmq_held_bytes > 0.8 * keelmq_held_quota_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse delayed and prepared messages. Raise --max-held."

      - alert: KeelmqTaskFails
        expr: increase(keelmq_task_failures_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The task {{ $labels.task }} of {{ $labels.instance }} failed. GET /v1/status has its last error."

  # Every broker reports every shard, so each that runs raises a shard's alert. A lone broker has none of these series.
  - name: keelmq-cluster
    rules:
      - alert: KeelmqShardHasNoLeader
        expr: keelmq_shard_has_leader == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} has no leader. Start a broker of its in-sync set, which keelmq cluster shows."

      - alert: KeelmqShardLacksCopies
        expr: keelmq_shard_in_sync_replicas < keelmq_shard_replicas
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} has a copy that is not in sync. Start or replace its broker."

      - alert: KeelmqFollowerBehind
        expr: keelmq_shard_follower_lag_bytes > 256 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Broker {{ $labels.follower }} is over 256 MiB behind on shard {{ $labels.shard }}. Check its disk and its network."

      - alert: KeelmqLeaderKeepsChanging
        expr: delta(keelmq_shard_leader_epoch[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} keeps changing its leader. Look for pauses, or raise --session-timeout."

      - alert: KeelmqNoZooKeeper
        expr: keelmq_zookeeper_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach ZooKeeper. Without it, no topic can be made and no leader replaced."
