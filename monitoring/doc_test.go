// Package monitoring has no code. It holds Prometheus alerting rules
// (alerts.yml) and a Grafana dashboard (dashboard.json) for the consistent_hash
// policy, and their tests.
package monitoring
