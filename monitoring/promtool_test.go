package monitoring

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	testkit.Require(t, "promtool", "apt-get install prometheus")
	if output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func TestAlertsFireOnlyWhenTheyShould(t *testing.T) {
	cases, err := filepath.Glob("testdata/*.yml")
	testkit.Must(t, err)
	// go test reruns a test only if a file that it opened itself has changed.
	for _, path := range append(cases, "alerts.yml") {
		readFile(t, path)
	}
	promtool(t, append([]string{"test", "rules"}, cases...)...)
}

type panel struct {
	Title   string
	Targets []struct{ Expr string }
}

func readPanels(t *testing.T) []panel {
	t.Helper()
	var dashboard struct{ Panels []panel }
	testkit.Must(t, json.Unmarshal([]byte(readFile(t, "dashboard.json")), &dashboard))
	return dashboard.Panels
}

func TestDashboardQueriesParse(t *testing.T) {
	var rules []map[string]string
	for _, panel := range readPanels(t) {
		for _, target := range panel.Targets {
			rules = append(rules, map[string]string{"alert": panel.Title, "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	if len(rules) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	list, err := json.Marshal(rules) // JSON is YAML
	testkit.Must(t, err)
	path := filepath.Join(t.TempDir(), "rules.yml")
	testkit.Must(t, os.WriteFile(path, []byte("groups: [{name: dashboard, rules: "+string(list)+"}]"), 0o600))
	promtool(t, "check", "rules", "--lint=none", path)
}
