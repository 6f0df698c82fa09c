version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - usetesting
  settings:
    # Imports run downward, as docs/architecture.md lays out. Tests may import anything.
    depguard:
      rules:
        internal-is-below-the-public-face:
          files: ["${base-path}/internal/**", "!${base-path}/internal/testkit/**", "!$test"]
          deny:
            - pkg: github.com/grpchash/grpchash/balancer/consistenthash
            - pkg: github.com/grpchash/grpchash/balancer/fanout
            - pkg: github.com/grpchash/grpchash/balancer/metrics
            - pkg: github.com/grpchash/grpchash/balancer/node
            - pkg: github.com/grpchash/grpchash/balancer/ringz
        siblings-and-routing-import-no-sibling-nor-the-policy:
          files:
            - "${base-path}/internal/choice/**"
            - "${base-path}/internal/conns/**"
            - "${base-path}/internal/lbconfig/**"
            - "${base-path}/internal/membership/**"
            - "${base-path}/internal/rpc/**"
            - "${base-path}/internal/traffic/**"
            - "${base-path}/internal/routing/**"
            - "!$test"
          deny:
            - pkg: github.com/grpchash/grpchash/internal/conns
            - pkg: github.com/grpchash/grpchash/internal/lbconfig
            - pkg: github.com/grpchash/grpchash/internal/membership
            - pkg: github.com/grpchash/grpchash/internal/rpc
            - pkg: github.com/grpchash/grpchash/internal/traffic
            - pkg: github.com/grpchash/grpchash/internal/policy
        ring-stands-alone:
          files: ["${base-path}/balancer/ring/**", "!$test"]
          deny:
            - pkg: github.com/grpchash/grpchash
        resolvers-work-with-any-policy:
          files: ["${base-path}/resolver/**", "${base-path}/internal/watch/**", "${base-path}/internal/dubbo/**", "!$test"]
          deny:
            - pkg: github.com/grpchash/grpchash/balancer/consistenthash
            - pkg: github.com/grpchash/grpchash/internal/policy
        simulated-clocks-use-memnet:
          files: ["$test", "!**/example_*_test.go"]
          deny:
            - pkg: google.golang.org/grpc/test/bufconn
              desc: its timers crash the race detector on a synctest clock
    misspell:
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/grpchash/grpchash

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
