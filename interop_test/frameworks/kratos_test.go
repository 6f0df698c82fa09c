package frameworks

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/go-kratos/kratos/v2/log"
	"github.com/go-kratos/kratos/v2/registry"
	kratosgrpc "github.com/go-kratos/kratos/v2/transport/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// A fixedRegistry lists the same servers for every service.
type fixedRegistry []*testkit.Server

func (r fixedRegistry) GetService(_ context.Context, name string) (instances []*registry.ServiceInstance, _ error) {
	for _, server := range r {
		instances = append(instances, &registry.ServiceInstance{ID: server.Addr, Name: name, Endpoints: []string{"grpc://" + server.Addr}})
	}
	return instances, nil
}

func (r fixedRegistry) Watch(ctx context.Context, name string) (registry.Watcher, error) {
	instances, err := r.GetService(ctx, name)
	return &fixedWatcher{ctx, instances}, err
}

type fixedWatcher struct {
	ctx    context.Context
	unsent []*registry.ServiceInstance
}

func (w *fixedWatcher) Next() ([]*registry.ServiceInstance, error) {
	if instances := w.unsent; instances != nil {
		w.unsent = nil
		return instances, nil
	}
	<-w.ctx.Done()
	return nil, w.ctx.Err()
}

func (*fixedWatcher) Stop() error { return nil }

func init() {
	log.SetLogger(log.NewStdLogger(io.Discard))
	// A Kratos program has this name to itself, but this package imports go-zero too.
	balancer.Register(consistenthash.NewBuilder(consistenthash.Name))
}

func recipe(discovery registry.Discovery) []kratosgrpc.ClientOption {
	options := []kratosgrpc.ClientOption{
		kratosgrpc.WithEndpoint("discovery:///cart"),
		kratosgrpc.WithDiscovery(discovery),
		kratosgrpc.WithSubset(0),
		kratosgrpc.WithOptions(grpc.WithDefaultServiceConfig(`{
			"loadBalancingConfig": [{"consistent_hash": {}}],
			"healthCheckConfig": {"serviceName": ""}
		}`)),
	}
	return options
}

func dialKratos(t *testing.T, options ...kratosgrpc.ClientOption) *grpc.ClientConn {
	conn, err := kratosgrpc.DialInsecure(t.Context(), append(options, kratosgrpc.WithTimeout(testkit.Patience))...)
	testkit.Must(t, err)
	return closedWithTest(t, conn)
}

func TestKratosClientsAgreeOnEveryKey(t *testing.T) {
	servers := testkit.StartServers(t, fleetSize)
	options := recipe(fixedRegistry(servers))
	expectOwners(t, consistenthash.Config{}, servers, dialKratos(t, options...), dialKratos(t, options...))
}

func TestKratosRecipeKeepsHealthChecks(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	conn := dialKratos(t, recipe(fixedRegistry(servers))...)
	awaitReady(t, conn, len(servers))
	servers[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	want := owners(t, consistenthash.Config{}, testkit.EndpointsOf(servers[1:]...))
	testkit.Eventually(t, "calls that pass the unhealthy server", func() error {
		if wrong := differences(want, routes(t, conn)); wrong > 0 {
			return fmt.Errorf("%d keys went elsewhere", wrong)
		}
		return nil
	})
}

func TestKratosDefaultSubsetMakesClientsDisagree(t *testing.T) {
	options := []kratosgrpc.ClientOption{
		kratosgrpc.WithEndpoint("discovery:///cart"),
		kratosgrpc.WithDiscovery(fixedRegistry(testkit.StartServers(t, fleetSize))),
		kratosgrpc.WithOptions(grpc.WithDefaultServiceConfig(testkit.ServiceConfig(`{}`))),
	}
	expectDisagreement(t, 25, dialKratos(t, options...), dialKratos(t, options...))
}

func TestKratosDropsThePolicyAtASecondWithOptions(t *testing.T) {
	options := recipe(fixedRegistry(testkit.StartServers(t, 3)))
	conn := dialKratos(t, append(options, kratosgrpc.WithOptions(grpc.WithUserAgent("shop")))...)
	if _, err := consistenthash.ViewOf(testkit.Within(t, testkit.Patience), conn); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("ViewOf gave %v; want it to find another policy", err)
	}
}
