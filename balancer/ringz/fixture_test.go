package ringz

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/resolver/ringhash"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fleet is a channel to real servers. They are named, so that the ring is the
// same in every run. Handler shows every channel, so tests are not parallel.
type fleet struct {
	conn    *grpc.ClientConn
	servers map[string]*testkit.Server
}

func caches(n int) []ring.Member {
	members := make([]ring.Member, n)
	for i := range members {
		members[i] = ring.Member{ID: fmt.Sprint("cache-", i), Weight: 1}
	}
	return members
}

func startFleet(t *testing.T, config string, members []ring.Member) fleet {
	t.Helper()
	return startFleetWith(t, testkit.ServiceConfig(config), members)
}

func startFleetWith(t *testing.T, serviceConfig string, members []ring.Member) fleet {
	t.Helper()
	f := fleet{servers: make(map[string]*testkit.Server)}
	var endpoints []resolver.Endpoint
	for _, m := range members {
		f.servers[m.ID] = testkit.StartServer(t)
		endpoints = append(endpoints, endpoint(m, f.servers[m.ID].Addr))
	}
	f.conn, _ = dial(t, "cache", serviceConfig, endpoints)
	waitForReady(t, len(members))
	return f
}

func endpoint(m ring.Member, address string) resolver.Endpoint {
	e := resolver.Endpoint{Addresses: []resolver.Address{{Addr: address}}}
	return weight.Set(ringhash.SetHashKey(e, m.ID), weight.EndpointInfo{Weight: uint32(m.Weight)})
}

func dial(t testing.TB, service, serviceConfig string, endpoints []resolver.Endpoint, options ...grpc.DialOption) (*grpc.ClientConn, *manual.Resolver) {
	t.Helper()
	r := manual.NewBuilderWithScheme("fleet")
	r.InitialState(resolver.State{Endpoints: endpoints})
	options = append(append(options, grpc.WithResolvers(r)), consistenthash.DialOptions()...)
	conn := testkit.Dial(t, "fleet:///"+service, serviceConfig, options...)
	conn.Connect()
	return conn, r
}

// dialOnly makes every address lead to one loopback server.
func dialOnly(server *testkit.Server) grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Addr)
	})
}

// waitFor waits until the newest channel has n backends that pass a test.
func waitFor(t *testing.T, n int, what string, test func(consistenthash.BackendSnapshot) bool) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(n, " backends ", what), func() error {
		all, found := consistenthash.Snapshots(), 0
		if len(all) == 0 {
			return fmt.Errorf("no channel")
		}
		for _, b := range all[len(all)-1].Backends {
			if test(b) {
				found++
			}
		}
		if found != n {
			return fmt.Errorf("found %d", found)
		}
		return nil
	})
}

func waitForReady(t *testing.T, n int) {
	t.Helper()
	waitFor(t, n, "ready", func(b consistenthash.BackendSnapshot) bool { return b.State == connectivity.Ready })
}

func (f fleet) kill(t *testing.T, ids ...string) {
	t.Helper()
	for _, id := range ids {
		f.servers[id].Kill()
	}
	waitFor(t, len(ids), "failed", func(b consistenthash.BackendSnapshot) bool { return b.State == connectivity.TransientFailure })
}

// try makes n calls, the ith with key(i), and returns how many failed.
func (f fleet) try(t *testing.T, n int, key func(i int) string) (failed int) {
	const callers = 4
	var wg sync.WaitGroup
	var failures [callers]int
	for caller := range callers {
		wg.Go(func() {
			for i := caller; i < n; i += callers {
				if _, err := testkit.Call(consistenthash.WithKey(t.Context(), key(i)), f.conn); err != nil {
					failures[caller]++
				}
			}
		})
	}
	wg.Wait()
	for _, count := range failures {
		failed += count
	}
	return failed
}

func (f fleet) call(t *testing.T, n int, key func(i int) string) {
	t.Helper()
	if failed := f.try(t, n, key); failed > 0 {
		t.Fatalf("%d of %d calls failed", failed, n)
	}
}

// pick is call for tests that need thousands. The page counts picks, so each
// call stops between its pick and the wire, which saves most of its cost.
func (f fleet) pick(t *testing.T, n int, key func(i int) string) {
	t.Helper()
	f.pickIn(t.Context(), t, n, key)
}

func (f fleet) pickIn(ctx context.Context, t *testing.T, n int, key func(i int) string) {
	t.Helper()
	for i := range n {
		err := f.conn.Invoke(consistenthash.WithKey(ctx, key(i)), unaryCall, nil, nil, grpc.PerRPCCredentials(neverSent{}))
		if !errors.Is(err, errNeverSent) {
			t.Fatalf("call %d was not picked: %v", i, err)
		}
	}
}

// neverSent are credentials that fail. gRPC asks for them only after a pick.
type neverSent struct{}

var errNeverSent = status.Error(codes.Canceled, "the test stops this call after its pick")

func (neverSent) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, errNeverSent
}

func (neverSent) RequireTransportSecurity() bool { return false }

func distinctKeys(i int) string { return fmt.Sprint("user-", i) }

// everyFifth gives key to a fifth of the calls, and the rest a key each.
func everyFifth(key string) func(int) string {
	return func(i int) string {
		if i%5 == 0 {
			return key
		}
		return distinctKeys(i)
	}
}

func everyOther(key string) func(int) string {
	return func(i int) string { return []string{key, distinctKeys(i)}[i%2] }
}

// endpointsOf gives members addresses that are only text. Use dialOnly.
func endpointsOf(members []ring.Member) (endpoints []resolver.Endpoint) {
	for i, m := range members {
		endpoints = append(endpoints, endpoint(m, fmt.Sprintf("10.0.%d.%d:50051", i/250, i%250+1)))
	}
	return endpoints
}

// holdCalls returns a function that starts a call, which stays in flight until
// the test ends, and returns the ID of the backend that it reached.
func (f fleet) holdCalls(t *testing.T) func(key string) string {
	reached := make(chan string)
	for id, server := range f.servers {
		server.OnCall(func(ctx context.Context) error {
			reached <- id
			<-ctx.Done()
			return ctx.Err()
		})
	}
	var calls sync.WaitGroup
	t.Cleanup(calls.Wait)
	return func(key string) string {
		ended := make(chan error, 1)
		calls.Go(func() {
			_, err := testkit.Call(consistenthash.WithKey(t.Context(), key), f.conn)
			ended <- err
		})
		select {
		case id := <-reached:
			return id
		case err := <-ended:
			t.Fatalf("the call was not held: %v", err)
			return ""
		}
	}
}

// inZones puts the endpoints in the zones by turns.
func inZones(endpoints []resolver.Endpoint, zones ...string) []resolver.Endpoint {
	for i, e := range endpoints {
		endpoints[i] = attr.SetZone(e, zones[i%len(zones)])
	}
	return endpoints
}

func withStatus(endpoints []resolver.Endpoint, status attr.Status, indices ...int) []resolver.Endpoint {
	for _, i := range indices {
		endpoints[i] = attr.SetStatus(endpoints[i], status)
	}
	return endpoints
}

// startOnOneServer returns a fleet whose backends are all one server, once those
// that are not marked down are ready.
func startOnOneServer(t *testing.T, config string, endpoints []resolver.Endpoint) fleet {
	t.Helper()
	conn, _ := dial(t, "cache", testkit.ServiceConfig(config), endpoints, dialOnly(testkit.StartServer(t)))
	waitFor(t, len(endpoints), "settled", func(b consistenthash.BackendSnapshot) bool {
		return b.State == connectivity.Ready || b.Status == attr.Down
	})
	return fleet{conn: conn}
}
