# Prometheus alerting rules for the consistent_hash policy.
#
# Rules that look at calls need a least rate as well as a ratio, so that a few
# calls on a quiet channel cannot fire them. Each waits for longer than its rate
# window, so that a single burst or a resize cannot either.
groups:
  - name: grpc-consistent-hash
    rules:
      # Not split by job: two programs that call one target must agree too.
      - alert: ConsistentHashClientsDisagree
        expr: |
          count by (target) (
            count by (target, fingerprint, key_hash) (grpc_lb_consistent_hash_ring_info)
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Clients of {{ $labels.target }} route in {{ $value }} different ways.
          description: >-
            Some keys go to more than one backend. Look for a client with a stale
            list of backends, or with another replicas or keyHash.

      - alert: ConsistentHashSustainedFailover
        expr: |
          (sum by (job, target) (rate(grpc_lb_consistent_hash_picks_total{reason="failover"}[5m])) > 0.1)
          /
          sum by (job, target) (rate(grpc_lb_consistent_hash_picks_total[5m]))
          > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of calls from {{ $labels.job }} to
            {{ $labels.target }} pass over an owner that is down.
          description: >-
            Other backends are serving its keys. The ringz page shows which backend
            is down and its last error.

      # With onMissingKey "fail", a call that has no key is a failed pick instead.
      - alert: ConsistentHashCallsWithoutKey
        expr: |
          (
            sum by (job, target) (rate(grpc_lb_consistent_hash_picks_total{reason="no_key"}[5m]))
            + sum by (job, target) (rate(grpc_lb_consistent_hash_failed_picks_total{cause="missing_key"}[5m]))
            > 0.1
          )
          /
          (
            sum by (job, target) (rate(grpc_lb_consistent_hash_picks_total[5m]))
            + sum by (job, target) (rate(grpc_lb_consistent_hash_failed_picks_total[5m]))
          )
          > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of calls from {{ $labels.job }} to
            {{ $labels.target }} have no key.
          description: >-
            Look for a caller that sets no key, or that sets a header other than the
            one in the policy's config.

      # Compares the calls for a backend's own keys with what its ring share
      # predicts, client by client. The share allows for weights. Calls taken over
      # from a dead backend are not its own, and calls that failed stay in the
      # total, so an outage does not look like skew. Calls with no key are left out.
      - alert: ConsistentHashSkew
        expr: |
          (sum by (target, backend) (rate(grpc_lb_consistent_hash_picks_total{reason="owner"}[5m])) > 1)
          /
          sum by (target, backend) (
            grpc_lb_consistent_hash_ring_share_ratio
            * ignoring (backend) group_left ()
            (
              sum without (backend, reason) (rate(grpc_lb_consistent_hash_picks_total{reason!="no_key"}[5m]))
              + sum without (cause) (rate(grpc_lb_consistent_hash_failed_picks_total{cause=~"owner_down|all_down"}[5m]))
            )
          )
          > 1.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.backend }} of {{ $labels.target }} gets {{ printf "%.1f" $value }}
            times the calls that its ring share predicts.
          description: >-
            One key is hot, or there are too few distinct keys. With hotKeys on, the
            ringz page says which.
