package monitoring

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
	_ "github.com/grpchash/grpchash/resolver/file"
)

// A ruleTest is a test in promtool's format. Its series are scraped from real
// channels, so it fails if the collector and the queries drift apart.
type ruleTest struct {
	t       *testing.T
	clients int

	Interval string        `json:"interval"`
	Series   []inputSeries `json:"input_series"`
	Queries  []queryTest   `json:"promql_expr_test"`
}

type inputSeries struct {
	Series string `json:"series"`
	Values string `json:"values"`
}

type queryTest struct {
	Expr    string        `json:"expr"`
	At      string        `json:"eval_time"`
	Results []queryResult `json:"exp_samples"`
}

type queryResult struct {
	Labels string  `json:"labels"`
	Value  float64 `json:"value"`
}

// addClient calls with each key and closes conn. The client is taken to do the
// same every minute.
func (r *ruleTest) addClient(conn *grpc.ClientConn, keys []string) {
	for _, key := range keys {
		_, _ = testkit.Call(consistenthash.WithKey(r.t.Context(), key), conn) // Some are meant to be refused.
	}
	r.clients++
	for _, s := range scrape(r.t) {
		values := fmt.Sprintf("%vx20", s.value)
		if s.counter {
			values = fmt.Sprintf("0+%fx20", s.value)
		}
		// Scrape configs often give a client a zone label of its own.
		series := fmt.Sprintf(`%s{job="web", instance="%d", zone="here", %s}`, s.name, r.clients, strings.Join(s.labels, ", "))
		r.Series = append(r.Series, inputSeries{series, values})
	}
	conn.Close()
}

func (r *ruleTest) want(expr string, results ...queryResult) {
	r.Queries = append(r.Queries, queryTest{expr, "20m", results})
}

// wantAlerts wants these alerts to fire, and no other.
func (r *ruleTest) wantAlerts(names ...string) {
	var results []queryResult
	for _, name := range names {
		results = append(results, queryResult{fmt.Sprintf(`{alertname="ConsistentHash%s"}`, name), 1})
	}
	r.want(`group by (alertname) (ALERTS{alertstate="firing"})`, results...)
}

// panel returns the first query of a panel of the dashboard.
func (r *ruleTest) panel(title string) string {
	panels := readPanels(r.t)
	i := slices.IndexFunc(panels, func(p panel) bool { return p.Title == title })
	if i < 0 {
		r.t.Fatalf("the dashboard has no panel %q", title)
	}
	return strings.NewReplacer("$__rate_interval", "5m", "$job", ".*", "$target", target).Replace(panels[i].Targets[0].Expr)
}

func (r *ruleTest) wantStat(title string, value float64) {
	r.want(r.panel(title), queryResult{"{}", value})
}

func (r *ruleTest) run() {
	test, err := json.Marshal(r) // JSON is YAML
	testkit.Must(r.t, err)
	directory := r.t.TempDir()
	for name, text := range map[string]string{
		"alerts.yml": readFile(r.t, "alerts.yml"),
		"test.yml":   fmt.Sprintf("{rule_files: [alerts.yml], tests: [%s]}", test),
	} {
		testkit.Must(r.t, os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600))
	}
	promtool(r.t, "test", "rules", filepath.Join(directory, "test.yml"))
}

func TestAlertsAndPanelsOnRealClients(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	plain, keys := testkit.NamedEndpoints(servers...), testkit.Keys(300)
	zoned := []resolver.Endpoint{attr.SetZone(plain[0], "a"), attr.SetZone(plain[1], "b"), attr.SetZone(plain[2], "c")}
	draining, down := attr.SetStatus(plain[1], attr.Draining), attr.SetStatus(plain[2], attr.Down)
	joining := attr.SetStatus(plain[2], attr.Joining)
	sixBackends := testkit.NamedEndpoints(append(testkit.StartServers(t, 3), servers...)...)
	client := func(t *testing.T, config string, endpoints ...resolver.Endpoint) *grpc.ClientConn {
		return dial(t, testkit.ServiceConfig(config), endpoints)
	}
	parent := func(t *testing.T, children ...string) *grpc.ClientConn {
		return dial(t, underParent(servers[0].Addr, children...), plain)
	}

	for name, scenario := range map[string]func(*testing.T, *ruleTest){
		"a hot key": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain...), slices.Repeat([]string{"hot"}, 100))
			r.wantAlerts("Skew")
			r.want("count("+r.panel("Load against ring share")+" > 2)", queryResult{"{}", 1})
		},
		"a draining backend": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain[0], draining), keys)
			r.wantAlerts()
			r.wantStat("Backends draining", 1)
			r.wantStat("Backends down", 0)
		},
		"a draining backend and one that is down": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain[0], draining, down), keys)
			r.wantAlerts("SustainedFailover")
			r.wantStat("Backends down", 1)
			r.want(r.panel("Clients that see a backend down"), queryResult{`{backend="cache-2"}`, 1})
		},
		"no backend that serves": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, down), keys)
			r.wantAlerts("CallsRefused")
			r.wantStat("Refused", 1)
		},
		"idle backends": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{"connect":"lazy"}`, plain...), keys[:1])
			r.wantAlerts()
			r.wantStat("Backends down", 0)
		},
		"aimed calls": func(t *testing.T, r *ruleTest) {
			conn := client(t, `{}`, plain...)
			for range 120 {
				if _, err := testkit.Call(consistenthash.WithBackend(t.Context(), "cache-0"), conn); err != nil {
					t.Fatal(err)
				}
			}
			r.addClient(conn, nil)
			r.wantAlerts()
			r.want("round("+r.panel("Aimed calls")+")", queryResult{`{backend="cache-0"}`, 2})
		},
		"several owners and a client zone": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{"owners":3,"zone":"a"}`, zoned...), keys)
			r.addClient(client(t, `{"owners":3,"zone":"b"}`, zoned...), keys[:60])
			r.wantAlerts()
			r.want("round("+r.panel("Calls by zone")+") > 0", queryResult{`{backend_zone="a"}`, 5}, queryResult{`{backend_zone="b"}`, 1})
			r.want("max("+r.panel("Load against ring share")+") < bool 1.1", queryResult{"{}", 1})
		},
		"a hot key with several owners": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{"owners":2}`, sixBackends...), slices.Repeat([]string{"hot"}, 300))
			r.wantAlerts("Skew")
			r.want("count("+r.panel("Load against ring share")+" > 2)", queryResult{"{}", 2})
		},
		"even keys with several owners, of which one zone is draining": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{"owners":3,"zone":"a"}`, attr.SetStatus(zoned[0], attr.Draining), zoned[1], zoned[2]), keys)
			r.wantAlerts()
		},
		"a backend that fails its calls": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain[0], testkit.NamedAt("sick", failing(t, codes.Internal))), keys)
			r.wantAlerts("BackendFailing")
			r.want(r.panel("Failed attempts by backend"), queryResult{`{backend="sick"}`, 1}, queryResult{`{backend="cache-0"}`, 0})
			r.want("sgn("+r.panel("Failed attempts by code")+")", queryResult{`{backend="sick", code="Internal"}`, 1})
		},
		"one of two owners rests, and the other takes its calls": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{"owners":2}`, plain[0], testkit.NamedAt("sick", failing(t, codes.Internal))), keys)
			r.want(r.panel("Clients that rest an owner"), queryResult{`{backend="sick"}`, 1})
			r.want("max("+r.panel("Load against ring share")+") < bool 1.1", queryResult{"{}", 1})
		},
		"a backend that sheds load": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain[0], testkit.NamedAt("full", failing(t, codes.ResourceExhausted))), keys)
			r.wantAlerts("BackendFailing")
		},
		"a backend that answers NOT_FOUND": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain[0], testkit.NamedAt("empty", failing(t, codes.NotFound))), keys)
			r.wantAlerts()
			r.wantStat("Failed attempts", 0)
		},
		"backends that all fail alike": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, testkit.NamedAt("a", failing(t, codes.Unknown)), testkit.NamedAt("b", failing(t, codes.Unknown))), keys)
			r.wantAlerts()
			r.wantStat("Failed attempts", 1)
		},
		"clients that see different statuses": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain[0], plain[1]), nil)
			r.addClient(client(t, `{}`, plain[0], draining), nil)
			r.wantAlerts("ClientsDisagree")
			r.wantStat("Rings in use", 2)
		},
		"a joining backend that both clients list": func(t *testing.T, r *ruleTest) {
			for range 2 {
				r.addClient(client(t, `{"owners":2}`, plain[0], plain[1], joining), keys)
			}
			r.wantAlerts()
			r.want(r.panel("Backends by zone and status"), queryResult{`{status="serving"}`, 2}, queryResult{`{status="joining"}`, 1})
		},
		"a joining backend that one client lacks": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, plain[0], plain[1], joining), nil)
			r.addClient(client(t, `{}`, plain[0], plain[1]), nil)
			r.wantAlerts("ClientsDisagree")
		},
		"the ring_hash placement, with a member that has no point": func(t *testing.T, r *ruleTest) {
			for range 2 {
				r.addClient(client(t, `{"placement":"ring_hash","minRingSize":2,"maxRingSize":2}`, plain...), keys)
			}
			r.wantAlerts()
			r.wantStat("Rings in use", 1)
			r.want("count("+r.panel("Ring share")+" == 0)", queryResult{"{}", 1})
		},
		"clients that each have the same several clusters": func(t *testing.T, r *ruleTest) {
			r.addClient(parent(t, "carts", "users"), keys)
			r.addClient(parent(t, "carts", "users"), keys)
			r.wantAlerts()
			r.wantStat("Rings in use", 1)
		},
		"clients that see different zones": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{"owners":2}`, zoned...), nil)
			r.addClient(client(t, `{"owners":2}`, plain...), nil)
			r.wantAlerts("ClientsDisagree")
			r.wantStat("Rings in use", 2)
		},
		"clients with one owner that see different zones": func(t *testing.T, r *ruleTest) {
			r.addClient(client(t, `{}`, zoned...), nil)
			r.addClient(client(t, `{}`, plain...), nil)
			r.wantAlerts("ClientsDisagree")
			r.wantStat("Rings in use", 2)
		},
		"a parent that has started more children in one client": func(t *testing.T, r *ruleTest) {
			r.addClient(parent(t, "near", "far"), keys)
			r.addClient(parent(t, "near"), keys)
			r.wantAlerts()
			r.wantStat("Rings in use", 1)
			r.want(`grpc_lb_consistent_hash_backends{state="ready", instance="1"} == bool 2`,
				queryResult{fmt.Sprintf(`{job="web", instance="1", zone="here", state="ready", target=%q}`, target), 1})
		},
		"a parent with a stale child": func(t *testing.T, r *ruleTest) {
			r.addClient(parent(t, "near", "far"), nil)
			r.addClient(parent(t, "near", "stale"), nil)
			r.wantAlerts("ClientsDisagree")
		},
		"a backend file that is missing": func(t *testing.T, r *ruleTest) {
			r.addClient(testkit.Dial(t, "file:missing.txt", testkit.ServiceConfig(`{}`)), keys[:1])
			r.wantAlerts("ResolverFailing")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := &ruleTest{t: t, Interval: "1m"}
			scenario(t, r)
			r.run()
		})
	}
}
