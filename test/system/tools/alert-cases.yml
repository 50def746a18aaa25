# For `promtool test rules`: every alert fires for the broker "bad", and none for the broker "good".
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="good",job="keelmq"}', values: 1+0x30 }
      - { series: 'up{instance="bad",job="keelmq"}', values: 0+0x30 }
      - { series: 'keelmq_writable{instance="good"}', values: 1+0x30 }
      - { series: 'keelmq_writable{instance="bad"}', values: 0+0x30 }
      - { series: 'keelmq_disk_size_bytes{instance="good"}', values: 1000+0x30 }
      - { series: 'keelmq_disk_size_bytes{instance="bad"}', values: 1000+0x30 }
      - { series: 'keelmq_disk_free_bytes{instance="good"}', values: 200+0x30 }
      - { series: 'keelmq_disk_free_bytes{instance="bad"}', values: 200-2x30 }
      - { series: 'keelmq_group_expired_messages_total{instance="good",topic="t",group="g"}', values: 5+0x30 }
      - { series: 'keelmq_group_expired_messages_total{instance="bad",topic="t",group="g"}', values: 0+1x30 }
      - { series: 'keelmq_group_at_risk{instance="good",topic="t",group="g"}', values: 0+0x30 }
      - { series: 'keelmq_group_at_risk{instance="bad",topic="t",group="g"}', values: 1+0x30 }
      - { series: 'keelmq_groups_at_risk{instance="good"}', values: 0+0x30 }
      - { series: 'keelmq_groups_at_risk{instance="bad"}', values: 2+0x30 }
      - { series: 'keelmq_unlisted{instance="good",kind="group"}', values: 9+0x30 }
      - { series: 'keelmq_unlisted{instance="bad",kind="group"}', values: 9+0x30 }
      - {
          series: 'keelmq_group_oldest_pending_time_seconds{instance="good",topic="t",group="g"}',
          values: 0+60x30,
        }
      - {
          series: 'keelmq_group_oldest_pending_time_seconds{instance="bad",topic="t",group="g"}',
          values: 0+0x30,
        }
      - { series: 'keelmq_group_paused{instance="good",topic="t",group="g"}', values: 0+0x30 }
      - { series: 'keelmq_group_paused{instance="bad",topic="t",group="g"}', values: 0+0x30 }
      - { series: 'keelmq_group_dead_messages{instance="good",topic="t",group="g"}', values: 0+0x30 }
      - { series: 'keelmq_group_dead_messages{instance="bad",topic="t",group="g"}', values: 3+0x30 }
      - { series: 'keelmq_held_quota_bytes{instance="good"}', values: 100+0x30 }
      - { series: 'keelmq_held_quota_bytes{instance="bad"}', values: 100+0x30 }
      - { series: 'keelmq_held_bytes{instance="good"}', values: 50+0x30 }
      - { series: 'keelmq_held_bytes{instance="bad"}', values: 90+0x30 }
      - { series: 'keelmq_task_failures_total{instance="good",task="clean"}', values: 1+0x30 }
      - { series: 'keelmq_task_failures_total{instance="bad",task="clean"}', values: 0+1x30 }
      - { series: 'keelmq_shard_has_leader{instance="good",shard="0"}', values: 1+0x30 }
      - { series: 'keelmq_shard_has_leader{instance="bad",shard="0"}', values: 0+0x30 }
      - { series: 'keelmq_shard_replicas{instance="good",shard="0"}', values: 3+0x30 }
      - { series: 'keelmq_shard_replicas{instance="bad",shard="0"}', values: 3+0x30 }
      - { series: 'keelmq_shard_in_sync_replicas{instance="good",shard="0"}', values: 3+0x24 2+0x5 }
      - { series: 'keelmq_shard_in_sync_replicas{instance="bad",shard="0"}', values: 2+0x30 }
      - {
          series: 'keelmq_shard_follower_lag_bytes{instance="good",shard="0",follower="2"}',
          values: 4096+0x30,
        }
      - { series: 'keelmq_shard_follower_lag_bytes{instance="bad",shard="0",follower="2"}', values: 1e9+0x30 }
      - { series: 'keelmq_shard_leader_epoch{instance="good",shard="0"}', values: 40+0x24 42+0x5 }
      - { series: 'keelmq_shard_leader_epoch{instance="bad",shard="0"}', values: 1+1x30 }
      - { series: 'keelmq_zookeeper_connected{instance="good"}', values: 1+0x30 }
      - { series: 'keelmq_zookeeper_connected{instance="bad"}', values: 0+0x30 }
      - { series: 'keelmq_group_deliveries_total{instance="good",topic="t",group="g"}', values: 0+100x30 }
      - { series: 'keelmq_group_deliveries_total{instance="bad",topic="t",group="g"}', values: 0+100x30 }
      - { series: 'keelmq_group_failed_attempts_total{instance="good",topic="t",group="g"}', values: 0+5x30 }
      - { series: 'keelmq_group_failed_attempts_total{instance="bad",topic="t",group="g"}', values: 0+50x30 }
      - { series: 'keelmq_group_lapsed_leases_total{instance="good",topic="t",group="g"}', values: 0+1x30 }
      - { series: 'keelmq_group_lapsed_leases_total{instance="bad",topic="t",group="g"}', values: 0+10x30 }
      - { series: 'keelmq_group_timeouts_total{instance="good",topic="t",group="g"}', values: 0+1x30 }
      - { series: 'keelmq_group_timeouts_total{instance="bad",topic="t",group="g"}', values: 0+10x30 }
      # A miss at a start is there from the first scrape, so it never shows as an increase.
      - { series: 'keelmq_schedule_misses_total{instance="good"}', values: 1+0x30 }
      - { series: 'keelmq_schedule_misses_total{instance="bad"}', values: _x25 1+0x5 }
      - { series: 'keelmq_start_time_seconds{instance="good"}', values: 0+0x30 }
      - { series: 'keelmq_start_time_seconds{instance="bad"}', values: _x25 1500+0x5 }
      - { series: 'keelmq_flush_duration_seconds_bucket{instance="good",le="1"}', values: 0+100x30 }
      - { series: 'keelmq_flush_duration_seconds_bucket{instance="bad",le="1"}', values: 0+50x30 }
      - { series: 'keelmq_flush_duration_seconds_bucket{instance="good",le="2.5"}', values: 0+100x30 }
      - { series: 'keelmq_flush_duration_seconds_bucket{instance="bad",le="2.5"}', values: 0+100x30 }
      - { series: 'keelmq_flush_duration_seconds_bucket{instance="good",le="+Inf"}', values: 0+100x30 }
      - { series: 'keelmq_flush_duration_seconds_bucket{instance="bad",le="+Inf"}', values: 0+100x30 }
      - {
          series: 'keelmq_http_errors_total{instance="good",code="no_leader",status="503"}',
          values: 0+0x24 9+0x5,
        }
      - { series: 'keelmq_http_errors_total{instance="bad",code="no_leader",status="503"}', values: 0+1x30 }
      - { series: 'keelmq_http_errors_total{instance="good",code="forbidden",status="403"}', values: 3+0x30 }
      - { series: 'keelmq_http_errors_total{instance="bad",code="forbidden",status="403"}', values: 0+1x30 }
      - { series: 'keelmq_http_errors_total{instance="good",code="not_found",status="404"}', values: 0+9x30 }
      - { series: 'keelmq_http_errors_total{instance="bad",code="not_found",status="404"}', values: 0+9x30 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{instance="bad"}', value: 22 }]
