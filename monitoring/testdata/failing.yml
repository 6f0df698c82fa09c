# Samples are a minute apart, so 0+60x30 is one attempt a second for half an hour.
rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - name: a backend that fails a quarter of its attempts fires, and clears when it stops
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b0", reason="owner"}
        values: 0+600x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b0", code="Unavailable"}
        values: 0+150x20 3000x9
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b1", reason="owner"}
        values: 0+600x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b1", code="Unavailable"}
        values: 0+6x30
    alert_rule_test:
      - {eval_time: 10m, alertname: ConsistentHashBackendFailing, exp_alerts: []}
      - eval_time: 15m
        alertname: ConsistentHashBackendFailing
        exp_alerts:
          - exp_labels: {severity: warning, target: cache, backend: b0}
            exp_annotations:
              summary: b0 of cache fails 25% of its attempts, far more than the rest.
              description: >-
                It stays connected, so it keeps its keys. The ringz page shows the codes.
      - {eval_time: 26m, alertname: ConsistentHashBackendFailing, exp_alerts: []}

  - name: a burst of three minutes is quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b0", reason="owner"}
        values: 0+600x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b0", code="Unavailable"}
        values: 0+600x3 1800x26
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b1", reason="owner"}
        values: 0+600x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b1", code="Unavailable"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 8m, alertname: ConsistentHashBackendFailing, exp_alerts: []}
      - {eval_time: 12m, alertname: ConsistentHashBackendFailing, exp_alerts: []}
      - {eval_time: 20m, alertname: ConsistentHashBackendFailing, exp_alerts: []}

  - name: three attempts a minute are quiet, though all fail
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b0", reason="owner"}
        values: 0+3x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b0", code="Unavailable"}
        values: 0+3x30
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b1", reason="owner"}
        values: 0+3x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b1", code="Unavailable"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsistentHashBackendFailing, exp_alerts: []}

  - name: a trickle beside heavy traffic is quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b0", reason="owner"}
        values: 0+6000x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b0", code="Unavailable"}
        values: 0+60x30
      - series: grpc_lb_consistent_hash_picks_total{job="web", instance="a", target="cache", backend="b1", reason="owner"}
        values: 0+6000x30
      - series: grpc_lb_consistent_hash_failed_attempts_total{job="web", instance="a", target="cache", backend="b1", code="Unavailable"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ConsistentHashBackendFailing, exp_alerts: []}

  - name: a backend that goes silent every three minutes fires
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_silences_total{job="web", instance="a", target="cache", backend="b0"}
        values: 0x2 1x2 2x2 3x2 4x2 5x2 6x2
    alert_rule_test:
      - eval_time: 20m
        alertname: ConsistentHashBackendGoesSilent
        exp_alerts:
          - exp_labels: {severity: warning, target: cache, backend: b0}
            exp_annotations:
              summary: b0 of cache keeps going silent for 1 of its clients.
              description: >-
                Calls that are under way hang until it answers or they time out. Look for long
                pauses in the server, or for something on the way that drops connections.

  - name: one silence is quiet
    interval: 1m
    input_series:
      - series: grpc_lb_consistent_hash_silences_total{job="web", instance="a", target="cache", backend="b0"}
        values: 0x2 1x20
    alert_rule_test:
      - {eval_time: 8m, alertname: ConsistentHashBackendGoesSilent, exp_alerts: []}
      - {eval_time: 15m, alertname: ConsistentHashBackendGoesSilent, exp_alerts: []}
      - {eval_time: 20m, alertname: ConsistentHashBackendGoesSilent, exp_alerts: []}
