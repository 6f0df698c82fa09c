package monitoring

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/balancer/metrics"
	"github.com/grpchash/grpchash/internal/testkit"
	_ "github.com/grpchash/grpchash/resolver/static"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	selectorPattern = regexp.MustCompile(`(grpc_\w+)(\{[^}]*\})?`)
	// These labels take their values from the collector; the rest, from users.
	fixedLabelPattern = regexp.MustCompile(`\b(?:reason|cause|state)="[^"]*"`)
	groupingPattern   = regexp.MustCompile(`\b(?:by|without|ignoring) \(([\w, ]+)\)`)
)

func TestQueriesUseWhatTheCollectorEmits(t *testing.T) {
	emitted, labels := scrapeLiveChannel(t)
	for _, path := range []string{"alerts.yml", "dashboard.json"} {
		text := strings.ReplaceAll(readFile(t, path), `\"`, `"`)
		selectors := selectorPattern.FindAllStringSubmatch(text, -1)
		if len(selectors) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, selector := range selectors {
			pairs, ok := emitted[selector[1]]
			if !ok {
				t.Errorf("%s: the collector emits no %s", path, selector[1])
			}
			for _, pair := range fixedLabelPattern.FindAllString(selector[2], -1) {
				if !slices.Contains(pairs, pair) {
					t.Errorf("%s: no series of %s has %s", path, selector[1], pair)
				}
			}
		}
		for _, grouping := range groupingPattern.FindAllStringSubmatch(text, -1) {
			for label := range strings.SplitSeq(grouping[1], ", ") {
				if label != "job" && !slices.Contains(labels, label) {
					t.Errorf("%s: no metric has the label %q", path, label)
				}
			}
		}
	}
}

// scrapeLiveChannel returns each metric's label="value" pairs, and every label.
func scrapeLiveChannel(t *testing.T) (pairs map[string][]string, labels []string) {
	t.Helper()
	// Calls in flight are reported only with boundedLoad.
	conn := testkit.Dial(t, "static:///"+testkit.StartServer(t).Addr, testkit.ServiceConfig(`{"boundedLoad":{}}`))
	if _, err := testkit.Call(t.Context(), conn); err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector())
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	pairs = make(map[string][]string)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				pairs[family.GetName()] = append(pairs[family.GetName()], label.GetName()+`="`+label.GetValue()+`"`)
				labels = append(labels, label.GetName())
			}
		}
	}
	return pairs, labels
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
