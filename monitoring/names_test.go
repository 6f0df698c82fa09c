package monitoring

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	selectorPattern = regexp.MustCompile(`(grpc_\w+)(\{[^}]*\})?`)
	// These labels take their values from the collector; the rest, from users.
	fixedLabelPattern = regexp.MustCompile(`\b(reason|cause|state|status)(?:=|!=|=~|!~)"([^"]*)"`)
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
			for _, matcher := range fixedLabelPattern.FindAllStringSubmatch(selector[2], -1) {
				for value := range strings.SplitSeq(matcher[2], "|") {
					if pair := matcher[1] + `="` + value + `"`; !slices.Contains(pairs, pair) {
						t.Errorf("%s: no series of %s has %s", path, selector[1], pair)
					}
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
	// Calls in flight are reported only with boundedLoad, and expected shares with several owners.
	endpoints := testkit.NamedEndpoints(testkit.StartServers(t, 2)...)
	endpoints[1] = attr.SetStatus(endpoints[1], attr.Draining)
	dial(t, testkit.ServiceConfig(`{"boundedLoad":{},"owners":2}`), endpoints)
	pairs = make(map[string][]string)
	for _, s := range scrape(t) {
		pairs[s.name] = append(pairs[s.name], s.labels...)
		for _, pair := range s.labels {
			label, _, _ := strings.Cut(pair, "=")
			labels = append(labels, label)
		}
	}
	return pairs, labels
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(text)
}
