# Prometheus alerting rules for the consistent_hash policy.
#
# Rules that look at calls need a least rate as well as a ratio, so that a few
# calls on a quiet channel cannot fire them. Each waits for longer than its rate
# window, so that a single burst or a resize cannot either.
groups:
  - name: grpc-consistent-hash
    rules:
      # A client with no backends has no picks_total, so "+" would give nothing.
      # Calls refused for having no key are left to ConsistentHashCallsWithoutKey.
      # A series with no target is another exporter's.
      - alert: ConsistentHashCallsRefused
        expr: |
          (sum by (job, target, cause) (rate(grpc_lb_consistent_hash_failed_picks_total{target!="", cause!="missing_key"}[5m])) > 0.1)
          / ignoring (cause) group_left ()
          sum by (job, target) (
            rate(grpc_lb_consistent_hash_picks_total[5m]) or rate(grpc_lb_consistent_hash_failed_picks_total[5m])
          )
          > 0.01
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of attempts from {{ $labels.job }} to
            {{ $labels.target }} are refused with {{ $labels.cause }}.
          description: >-
            They reach no backend. The callers' errors and the ringz page say why.

      # Held against the healthier backends, so that errors which every backend gives
      # alike, and which are no one backend's fault, do not fire it for each of them.
      - alert: ConsistentHashBackendFailing
        expr: |
          (sum by (target, backend) (rate(grpc_lb_consistent_hash_failed_attempts_total[5m])) > 0.1)
          / sum by (target, backend) (rate(grpc_lb_consistent_hash_picks_total[5m]))
          > 0.05
          > ignoring (backend) group_left ()
          3 * quantile by (target) (0.25,
            sum by (target, backend) (rate(grpc_lb_consistent_hash_failed_attempts_total[5m]))
            / (sum by (target, backend) (rate(grpc_lb_consistent_hash_picks_total[5m])) > 0)
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.backend }} of {{ $labels.target }} fails
            {{ $value | humanizePercentage }} of its attempts, far more than the rest.
          description: >-
            It stays connected, so it keeps its keys. The ringz page shows the codes.

      # A backend that stays silent is down, which ConsistentHashSustainedFailover tells.
      - alert: ConsistentHashBackendGoesSilent
        expr: count by (target, backend) (increase(grpc_lb_consistent_hash_silences_total[15m]) > 2.5)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.backend }} of {{ $labels.target }} keeps going silent for {{ $value }} of its clients.'
          description: >-
            Calls that are under way hang until it answers or they time out. Look for long
            pauses in the server, or for something on the way that drops connections.

      - alert: ConsistentHashResolverFailing
        expr: sum by (job, target) (grpc_lb_consistent_hash_resolver_failing) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The resolver of {{ $labels.target }} is failing in {{ $value }} of the clients in {{ $labels.job }}.
          description: >-
            They keep their last list of backends, and calls fail in any that never
            had one. The ringz page shows the resolver's error.

      # Not split by job: two programs that call one target must agree too.
      # Under a parent policy a channel has several rings, and priority starts only
      # those that it needs. So clients agree while one channel has all the rings in
      # use. A client that reports no rings_per_channel counts as having one.
      # Lists and statuses are compared among the clients that report them.
      - alert: ConsistentHashClientsDisagree
        expr: |
          count by (target) (
            count by (target, fingerprint, key_hash, list) (grpc_lb_consistent_hash_ring_info{list!=""})
          )
          > max by (target) (grpc_lb_consistent_hash_rings_per_channel)
          or
          count by (target) (
            count by (target, fingerprint, key_hash, statuses) (grpc_lb_consistent_hash_ring_info{statuses!=""})
          )
          > max by (target) (grpc_lb_consistent_hash_rings_per_channel)
          or
          count by (target) (
            count by (target, fingerprint, key_hash) (grpc_lb_consistent_hash_ring_info)
          )
          > max by (target) (grpc_lb_consistent_hash_rings_per_channel or grpc_lb_consistent_hash_ring_info)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Clients of {{ $labels.target }} route in {{ $value }} different ways.
          description: >-
            Some keys go to more than one backend. Look for a client with a stale
            list of backends, statuses or zones, or with another replicas, placement, keyHash or
            owners.

      # The keys of a draining backend count as failover too, so this leaves out the
      # clients that see one draining and none down.
      - alert: ConsistentHashSustainedFailover
        expr: |
          (
            sum by (job, target) (
              rate(grpc_lb_consistent_hash_picks_total{reason="failover"}[5m])
              unless ignoring (backend, reason) (
                count without (backend, backend_zone, status) (grpc_lb_consistent_hash_backend_info{status="draining"})
                unless ignoring (backend) max_over_time(grpc_lb_consistent_hash_backend_down[5m]) == 1
              )
            )
            > 0.1
          )
          /
          sum by (job, target) (rate(grpc_lb_consistent_hash_picks_total[5m]))
          > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of attempts from {{ $labels.job }} to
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
            {{ $value | humanizePercentage }} of attempts from {{ $labels.job }} to
            {{ $labels.target }} have no key.
          description: >-
            Look for a caller that sets no key, or that sets a header other than the
            one in the policy's config.

      # Compares the calls for a backend's own keys with what its ring share
      # predicts, client by client. The share allows for weights. Calls taken over
      # from a dead or draining backend are not its own, and calls that failed stay in
      # the total, so an outage does not look like skew. Calls that are aimed or have
      # no key are left out. With several owners, zones and outages decide which of
      # them gets a key's calls, so the expected share stands in for the ring's. A
      # client that needs one and has none is left out.
      - alert: ConsistentHashSkew
        expr: |
          (
            sum by (target, backend) (
              rate(grpc_lb_consistent_hash_picks_total{reason="owner"}[5m])
              unless ignoring (backend, reason) (
                grpc_lb_consistent_hash_owners > 1 unless ignoring (backend) grpc_lb_consistent_hash_expected_share_ratio
              )
            )
            > 1
          )
          /
          sum by (target, backend) (
            (
              max_over_time(grpc_lb_consistent_hash_expected_share_ratio[5m])
              or (grpc_lb_consistent_hash_ring_share_ratio unless ignoring (backend) grpc_lb_consistent_hash_owners > 1)
            )
            * ignoring (backend) group_left ()
            (
              sum without (backend, reason) (rate(grpc_lb_consistent_hash_picks_total{reason!~"no_key|direct"}[5m]))
              + sum without (cause) (rate(grpc_lb_consistent_hash_failed_picks_total{cause=~"owner_down|failover_limit|all_down|shard_down"}[5m]))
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
