package peers

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"google.golang.org/grpc/stats/opentelemetry"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/metrics"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	metricPrefix = "grpc_lb_consistent_hash_"
	refusedCalls = 60
)

// exportedSeries uses every instrument through OpenTelemetry's Prometheus exporter,
// and returns the policy's series on the registry's page, each with its value.
func exportedSeries(t *testing.T, registry *prometheus.Registry) map[string]string {
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	testkit.Must(t, err)
	provider := metric.NewMeterProvider(metric.WithReader(reader))
	t.Cleanup(func() { _ = provider.Shutdown(context.Background()) })
	m := &meter{t: t, plugin: opentelemetry.DialOption(opentelemetry.Options{
		MetricsOptions: opentelemetry.MetricsOptions{MeterProvider: provider, Metrics: policyInstruments()},
	})}

	servers := testkit.StartServers(t, 2)
	endpoints := meteredEndpoints(servers)
	endpoints[1] = attr.SetStatus(endpoints[1], attr.Draining)
	conn, _ := m.dial(`{}`, endpoints)
	callsReaching(t, conn, servers[0])
	for range refusedCalls {
		if _, err := testkit.Call(consistenthash.WithBackend(t.Context(), "stranger"), conn); err == nil {
			t.Fatal("a call to an unknown backend succeeded")
		}
	}

	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if page.Code != http.StatusOK {
		t.Fatalf("/metrics answers %d: %s", page.Code, page.Body)
	}
	series := make(map[string]string)
	for line := range strings.Lines(page.Body.String()) {
		if end := strings.LastIndexByte(line, ' '); strings.HasPrefix(line, metricPrefix) {
			series[line[:end]] = strings.TrimSpace(line[end:])
		}
	}
	return series
}

// wantFromRules has promtool load the alerts, and take each counter to rise by its
// value every minute. Each query must give its one number.
func wantFromRules(t *testing.T, series map[string]string, queries map[string]int) {
	testkit.Require(t, "promtool", "apt-get install prometheus")
	var inputs, checks []string
	for name, value := range series {
		if strings.Contains(name, "_total{") {
			value = "0+" + value
		}
		inputs = append(inputs, fmt.Sprintf("{series: %q, values: %sx20}", name, value))
	}
	for query, want := range queries {
		checks = append(checks, fmt.Sprintf(`{expr: %q, eval_time: 20m, exp_samples: [{labels: "{}", value: %d}]}`, query, want))
	}
	rules, err := os.ReadFile("../../monitoring/alerts.yml")
	testkit.Must(t, err)
	test := fmt.Sprintf("{rule_files: [alerts.yml], tests: [{interval: 1m, input_series: [%s], promql_expr_test: [%s]}]}",
		strings.Join(inputs, ", "), strings.Join(checks, ", "))
	directory := t.TempDir()
	for name, text := range map[string][]byte{"alerts.yml": rules, "test.yml": []byte(test)} {
		testkit.Must(t, os.WriteFile(filepath.Join(directory, name), text, 0o600))
	}
	promtool := exec.CommandContext(t.Context(), "promtool", "test", "rules", filepath.Join(directory, "test.yml"))
	if output, err := promtool.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, output)
	}
}

func perMinute(counter string) string {
	return "round(60 * sum(rate(" + metricPrefix + counter + "[5m])))"
}

func TestTheCollectorAndOpenTelemetryShareARegistry(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector())
	wantFromRules(t, exportedSeries(t, registry), map[string]int{
		perMinute("failed_picks_total"):           refusedCalls,
		perMinute("refused_picks_total"):          refusedCalls,
		perMinute("ring_rebuilds_total"):          1,
		perMinute("ring_changes_total"):           1,
		"sum(" + metricPrefix + "backends)":       2,
		"sum(" + metricPrefix + "backend_states)": 2,
		"count(ALERTS)":                           1,
		fmt.Sprintf(`count(ALERTS{alertname="ConsistentHashCallsRefused", target=%q, cause="unknown_backend"})`, meteredTarget): 1,
	})
}

func TestOpenTelemetryAloneFiresNoAlert(t *testing.T) {
	wantFromRules(t, exportedSeries(t, prometheus.NewRegistry()), map[string]int{
		perMinute("refused_picks_total"):                 refusedCalls,
		"sgn(" + perMinute("diverted_picks_total") + ")": 1,
		"count(ALERTS) or vector(0)":                     0,
	})
}
