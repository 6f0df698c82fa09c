package monitoring

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	_ "google.golang.org/grpc/balancer/weightedtarget"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/serviceconfig"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/metrics"
	"github.com/grpchash/grpchash/internal/testkit"
)

const target = "test:///cache"

// failing returns the address of a server that answers every call with code.
func failing(t *testing.T, code codes.Code) string {
	server := testkit.StartServer(t)
	server.OnCall(func(context.Context) error { return status.Error(code, "as the test asked") })
	return server.Addr
}

// dial returns a channel whose backends have all connected or failed.
func dial(t *testing.T, serviceConfig string, endpoints []resolver.Endpoint) *grpc.ClientConn {
	t.Helper()
	r := manual.NewBuilderWithScheme("test")
	r.InitialState(resolver.State{Endpoints: endpoints})
	conn := testkit.Dial(t, target, serviceConfig, grpc.WithResolvers(r))
	conn.Connect()
	testkit.Eventually(t, "connections", func() error {
		snapshots := consistenthash.Snapshots()
		connecting := func(b consistenthash.BackendSnapshot) bool { return b.State == connectivity.Connecting }
		if conn.GetState() != connectivity.Ready && conn.GetState() != connectivity.TransientFailure ||
			slices.ContainsFunc(snapshots, func(s consistenthash.Snapshot) bool { return slices.ContainsFunc(s.Backends, connecting) }) {
			return fmt.Errorf("the channel is %v: %+v", conn.GetState(), snapshots)
		}
		return nil
	})
	return conn
}

// A sample is one series of a scrape.
type sample struct {
	name    string
	labels  []string // each as label="value"
	value   float64
	counter bool
}

func scrape(t *testing.T) (samples []sample) {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector())
	families, err := registry.Gather()
	testkit.Must(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			s := sample{name: family.GetName(), value: series.GetCounter().GetValue() + series.GetGauge().GetValue(), counter: series.GetCounter() != nil}
			for _, label := range series.GetLabel() {
				s.labels = append(s.labels, fmt.Sprintf("%s=%q", label.GetName(), label.GetValue()))
			}
			samples = append(samples, s)
		}
	}
	return samples
}

// underParent returns a service config in which weighted_target runs the policy
// once for each name, with one backend of that name.
func underParent(address string, names ...string) string {
	var targets []string
	for _, name := range names {
		targets = append(targets, fmt.Sprintf(`%q:{"weight":1,"childPolicy":[{"one_backend":{"Name":%[1]q,"Address":%q}}]}`, name, address))
	}
	return fmt.Sprintf(`{"loadBalancingConfig":[{"weighted_target_experimental":{"targets":{%s}}}]}`, strings.Join(targets, ","))
}

// oneBackend is the policy with a backend from its config. A parent shares out
// endpoints by an attribute that only grpc-go's own resolvers can set.
type oneBackend struct{ balancer.Balancer }

type oneBackendConfig struct {
	serviceconfig.LoadBalancingConfig `json:"-"`
	Name, Address                     string
}

func init() { balancer.Register(oneBackend{}) }

func (oneBackend) Name() string { return "one_backend" }

func (oneBackend) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return oneBackend{balancer.Get(consistenthash.Name).Build(cc, opts)}
}

func (oneBackend) ParseConfig(text json.RawMessage) (serviceconfig.LoadBalancingConfig, error) {
	config := new(oneBackendConfig)
	return config, json.Unmarshal(text, config)
}

func (b oneBackend) UpdateClientConnState(state balancer.ClientConnState) error {
	config := state.BalancerConfig.(*oneBackendConfig)
	return b.Balancer.UpdateClientConnState(balancer.ClientConnState{
		ResolverState: resolver.State{Endpoints: []resolver.Endpoint{testkit.NamedAt(config.Name, config.Address)}},
	})
}
