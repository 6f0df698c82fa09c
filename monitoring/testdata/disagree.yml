# Samples are a minute apart.
rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - name: one stale client, in another job, fires after ten minutes
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="batch", instance="c", target="cache", fingerprint="old", key_hash="md5"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}
      - eval_time: 10m
        alertname: ConsistentHashClientsDisagree
        exp_alerts:
          - exp_labels: {severity: warning, target: cache}
            exp_annotations:
              summary: Clients of cache route in 2 different ways.
              description: &description >-
                Some keys go to more than one backend. Look for a client with a stale
                list of backends, statuses or zones, or with another replicas, placement, keyHash or
                owners.

  - name: one ring with two key hashes fires
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="new", key_hash="xxhash"}
        values: 1x30
    alert_rule_test:
      - eval_time: 10m
        alertname: ConsistentHashClientsDisagree
        exp_alerts:
          - exp_labels: {severity: warning, target: cache}
            exp_annotations:
              summary: Clients of cache route in 2 different ways.
              description: *description

  - name: clients that agree, and another target with its own ring, are quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="sessions", fingerprint="other", key_hash="md5"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}
      - {eval_time: 30m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}

  - name: a client that follows a resize eight minutes late is quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="old", key_hash="md5"}
        values: 1x7 stale
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="new", key_hash="md5"}
        values: _x8 1x22
    alert_rule_test:
      - {eval_time: 10m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}
      - {eval_time: 12m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}

  - name: a parent's children, of which one client has started only the first, are quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="near", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="far", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_rings_per_channel{job="web", instance="a", target="cache"}
        values: 2x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="near", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_rings_per_channel{job="web", instance="b", target="cache"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}
      - {eval_time: 30m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}

  - name: a stale child under a parent fires
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="near", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="far", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_rings_per_channel{job="web", instance="a", target="cache"}
        values: 2x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="stale", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_rings_per_channel{job="web", instance="b", target="cache"}
        values: 1x30
    alert_rule_test:
      - eval_time: 10m
        alertname: ConsistentHashClientsDisagree
        exp_alerts:
          - exp_labels: {severity: warning, target: cache}
            exp_annotations:
              summary: Clients of cache route in 3 different ways.
              description: *description

  - name: two channels of one process that differ fire
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="old", key_hash="md5"}
        values: 1x30
      - series: grpc_lb_consistent_hash_rings_per_channel{job="web", instance="a", target="cache"}
        values: 1x30
    alert_rule_test:
      - eval_time: 10m
        alertname: ConsistentHashClientsDisagree
        exp_alerts:
          - exp_labels: {severity: warning, target: cache}
            exp_annotations:
              summary: Clients of cache route in 2 different ways.
              description: *description

  - name: a client with no ring, beside one that reports no rings_per_channel, is quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_rings_per_channel{job="web", instance="a", target="cache"}
        values: 0x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}
      - {eval_time: 30m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}

  - name: a client that reports no list, beside one that does, is quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{instance="a", target="cache", fingerprint="new", key_hash="md5", statuses="serving", list="1"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{instance="b", target="cache", fingerprint="new", key_hash="md5", statuses="serving"}
        values: 1x30
      - series: grpc_lb_consistent_hash_rings_per_channel{instance="a", target="cache"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}

  - name: a client that reports no statuses, beside one that does, is quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="a", target="cache", fingerprint="new", key_hash="md5", statuses="serving"}
        values: 1x30
      - series: grpc_lb_consistent_hash_rings_per_channel{job="web", instance="a", target="cache"}
        values: 1x30
      - series: grpc_lb_consistent_hash_ring_info{job="web", instance="b", target="cache", fingerprint="new", key_hash="md5"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsistentHashClientsDisagree, exp_alerts: []}
