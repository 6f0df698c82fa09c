package peers

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/resolver/ringhash"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/stats/opentelemetry"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	instrumentPrefix = "grpc.lb.consistent_hash."
	meteredTarget    = "metered:///cache"
)

// policyInstruments is the set that docs/metrics.md tells users to ask for.
func policyInstruments() *stats.MetricSet {
	return opentelemetry.DefaultMetrics().Add(
		"grpc.lb.consistent_hash.backend_states",
		"grpc.lb.consistent_hash.diverted_picks",
		"grpc.lb.consistent_hash.refused_picks",
		"grpc.lb.consistent_hash.ring_changes",
		"grpc.lb.consistent_hash.rested_owners",
		"grpc.lb.consistent_hash.sent_hedges",
		"grpc.lb.consistent_hash.winning_hedges",
	)
}

// A meter reads what grpc-go's OpenTelemetry plugin has heard from the policy.
type meter struct {
	t      *testing.T
	reader *metric.ManualReader
	plugin grpc.DialOption
}

// readings maps text such as "backend_states state=ready" to its value, unless that is 0.
type readings map[string]int64

func newMeter(t *testing.T, instruments *stats.MetricSet) *meter {
	reader := metric.NewManualReader()
	provider := metric.NewMeterProvider(metric.WithReader(reader))
	t.Cleanup(func() { _ = provider.Shutdown(context.Background()) })
	return &meter{t, reader, opentelemetry.DialOption(opentelemetry.Options{
		MetricsOptions: opentelemetry.MetricsOptions{MeterProvider: provider, Metrics: instruments},
	})}
}

func (m *meter) dial(config string, endpoints []resolver.Endpoint, options ...grpc.DialOption) (*grpc.ClientConn, *manual.Resolver) {
	r := manual.NewBuilderWithScheme("metered")
	r.InitialState(resolver.State{Endpoints: endpoints})
	conn := testkit.Dial(m.t, meteredTarget, testkit.ServiceConfig(config), append(options, m.plugin, grpc.WithResolvers(r))...)
	conn.Connect()
	return conn, r
}

func (m *meter) read() readings {
	m.t.Helper()
	var collected metricdata.ResourceMetrics
	testkit.Must(m.t, m.reader.Collect(m.t.Context(), &collected))
	found := readings{}
	for _, scope := range collected.ScopeMetrics {
		for _, instrument := range scope.Metrics {
			name, ours := strings.CutPrefix(instrument.Name, instrumentPrefix)
			if !ours {
				continue
			}
			for _, point := range instrument.Data.(metricdata.Sum[int64]).DataPoints {
				if target, _ := point.Attributes.Value("grpc.target"); target.AsString() != meteredTarget {
					m.t.Errorf("%s has the target %q", name, target.AsString())
				}
				text := name
				for _, a := range point.Attributes.ToSlice() {
					if label, ours := strings.CutPrefix(string(a.Key), instrumentPrefix); ours {
						text += " " + label + "=" + a.Value.AsString()
					}
				}
				if point.Value != 0 {
					found[text] = point.Value
				}
			}
		}
	}
	return found
}

// await waits until the policy's instruments show want and nothing else.
func (m *meter) await(want readings) {
	m.t.Helper()
	testkit.Eventually(m.t, "the readings", func() error {
		if got := m.read(); !maps.Equal(got, want) {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

// meteredEndpoints gives the servers the same ring whatever their ports.
func meteredEndpoints(servers []*testkit.Server) (endpoints []resolver.Endpoint) {
	for i, s := range servers {
		endpoints = append(endpoints, ringhash.SetHashKey(resolver.Endpoint{Addresses: []resolver.Address{{Addr: s.Addr}}}, fmt.Sprint("cache-", i)))
	}
	return endpoints
}

// callsReaching calls with 100 keys, and counts those that the server answers.
func callsReaching(t *testing.T, conn *grpc.ClientConn, server *testkit.Server) (calls int64) {
	t.Helper()
	routes, err := testkit.Routes(t.Context(), conn, testkit.Keys(100))
	testkit.Must(t, err)
	for _, address := range routes {
		if address == server.Addr {
			calls++
		}
	}
	return calls
}

func TestOpenTelemetryHearsOnlyOfPicksThatMissTheirOwner(t *testing.T) {
	servers, m := testkit.StartServers(t, 3), newMeter(t, policyInstruments())
	conn, _ := m.dial(`{}`, meteredEndpoints(servers))
	atRest := readings{"backend_states state=ready": 3, "ring_changes": 1}
	m.await(atRest)

	owned := callsReaching(t, conn, servers[0])
	for _, ctx := range []context.Context{t.Context(), consistenthash.WithBackend(t.Context(), "cache-1")} {
		if _, err := testkit.Call(ctx, conn); err != nil {
			t.Fatal(err)
		}
	}
	if got := m.read(); owned == 0 || !maps.Equal(got, atRest) {
		t.Fatalf("after calls that reached their owners, had no key or were aimed: got %v, want %v", got, atRest)
	}

	servers[0].Kill()
	want := readings{"backend_states state=ready": 2, "backend_states state=transient_failure": 1, "ring_changes": 1}
	m.await(want)
	callsReaching(t, conn, servers[0])
	want["diverted_picks reason=failover"] = owned
	m.await(want)
}

func TestOpenTelemetryCountsFailedPicksByCause(t *testing.T) {
	m := newMeter(t, policyInstruments())
	conn, _ := m.dial(`{"onMissingKey":"fail"}`, meteredEndpoints(testkit.StartServers(t, 1)))
	for _, ctx := range []context.Context{t.Context(), t.Context(), consistenthash.WithBackend(t.Context(), "stranger")} {
		if _, err := testkit.Call(ctx, conn); err == nil {
			t.Fatal("the call succeeded")
		}
	}
	m.await(readings{"backend_states state=ready": 1, "ring_changes": 1, "refused_picks cause=missing_key": 2, "refused_picks cause=unknown_backend": 1})
}

func TestOpenTelemetryFollowsTheListOfBackends(t *testing.T) {
	endpoints, m := meteredEndpoints(testkit.StartServers(t, 4)), newMeter(t, policyInstruments())
	conn, r := m.dial(`{"connect":"lazy"}`, endpoints)
	for i := range 2 {
		if _, err := testkit.Call(consistenthash.WithBackend(t.Context(), fmt.Sprint("cache-", i)), conn); err != nil {
			t.Fatal(err)
		}
	}
	r.UpdateState(resolver.State{Endpoints: []resolver.Endpoint{
		endpoints[0], attr.SetStatus(endpoints[1], attr.Draining), attr.SetStatus(endpoints[2], attr.Down), attr.SetStatus(endpoints[3], attr.Down),
	}})
	m.await(readings{"backend_states state=ready": 1, "backend_states state=draining": 1, "backend_states state=down": 2, "ring_changes": 1})

	r.UpdateState(resolver.State{Endpoints: endpoints[:3]})
	m.await(readings{"backend_states state=ready": 2, "backend_states state=idle": 1, "ring_changes": 2})
}

func TestOpenTelemetryCountsABackendThatIsJoining(t *testing.T) {
	endpoints, m := meteredEndpoints(testkit.StartServers(t, 2)), newMeter(t, policyInstruments())
	m.dial(`{}`, []resolver.Endpoint{endpoints[0], attr.SetStatus(endpoints[1], attr.Joining)})
	m.await(readings{"backend_states state=ready": 1, "backend_states state=joining": 1, "ring_changes": 1})
}

func TestClosingAChannelTakesItsBackendsFromOpenTelemetry(t *testing.T) {
	endpoints, m := meteredEndpoints(testkit.StartServers(t, 3)), newMeter(t, policyInstruments())
	first, _ := m.dial(`{}`, endpoints)
	second, _ := m.dial(`{}`, endpoints[:2])
	m.await(readings{"backend_states state=ready": 5, "ring_changes": 2})
	first.Close()
	m.await(readings{"backend_states state=ready": 2, "ring_changes": 2})
	second.Close()
	m.await(readings{"ring_changes": 2})
}

func TestOpenTelemetryHearsNothingUntilAsked(t *testing.T) {
	servers, m := testkit.StartServers(t, 1), newMeter(t, opentelemetry.DefaultMetrics())
	conn, _ := m.dial(`{}`, meteredEndpoints(servers))
	callsReaching(t, conn, servers[0])
	if got := m.read(); len(got) > 0 {
		t.Errorf("got %v", got)
	}
}

func TestOpenTelemetryHearsOfHedgesAndRests(t *testing.T) {
	servers, m := testkit.StartServers(t, 2), newMeter(t, policyInstruments())
	// Calls go first to the server in the client's zone, which never answers.
	endpoints := meteredEndpoints(servers)
	endpoints[0] = attr.SetZone(endpoints[0], "near")
	servers[0].OnCall(func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	conn, _ := m.dial(`{"owners":2,"zone":"near","hedge":{"delay":"10ms"}}`, endpoints, consistenthash.DialOptions()...)
	m.await(readings{"backend_states state=ready": 2, "ring_changes": 1})
	_, err := testkit.Routes(t.Context(), conn, testkit.Keys(3))
	testkit.Must(t, err)
	m.await(readings{"backend_states state=ready": 2, "ring_changes": 1, "sent_hedges": 3, "winning_hedges": 3, "rested_owners": 1})
}
