package interop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/ringmodel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serviceConfig selects the policy with health checks, and retries if asked.
func serviceConfig(policyConfig string, attempts int) string {
	retries := ""
	if attempts > 1 {
		retries = fmt.Sprintf(`,"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":%d,"initialBackoff":"0.001s",
			"maxBackoff":"0.01s","backoffMultiplier":2,"retryableStatusCodes":["UNAVAILABLE"]}}]`, attempts)
	}
	return fmt.Sprintf(`{"loadBalancingConfig":[{"consistent_hash":%s}],"healthCheckConfig":{}%s}`, policyConfig, retries)
}

// A client is a real channel whose resolver the test feeds.
type client struct {
	*grpc.ClientConn
	t        *testing.T
	resolver *manual.Resolver
}

var clientCount atomic.Int64

// dialWith does not connect.
func dialWith(t *testing.T, serviceConfig string, endpoints []resolver.Endpoint, options ...grpc.DialOption) *client {
	t.Helper()
	r := manual.NewBuilderWithScheme("test")
	r.InitialState(resolver.State{Endpoints: endpoints})
	target := fmt.Sprintf("test:///client-%d", clientCount.Add(1))
	return &client{ClientConn: testkit.Dial(t, target, serviceConfig, append(options, grpc.WithResolvers(r))...), t: t, resolver: r}
}

// dial returns a channel on which every endpoint is ready.
func dial(t *testing.T, policyConfig string, endpoints []resolver.Endpoint, options ...grpc.DialOption) *client {
	t.Helper()
	return dialWith(t, serviceConfig(policyConfig, 1), endpoints, options...).awaitReady(len(endpoints))
}

// dialRetrying is dial with a retry policy and DialOptions.
func dialRetrying(t *testing.T, policyConfig string, attempts int, endpoints []resolver.Endpoint) *client {
	t.Helper()
	return dialWith(t, serviceConfig(policyConfig, attempts), endpoints, consistenthash.DialOptions()...).awaitReady(len(endpoints))
}

// update returns when the policy has handled the list.
func (c *client) update(endpoints ...resolver.Endpoint) error {
	return c.resolver.CC().UpdateState(resolver.State{Endpoints: endpoints})
}

func (c *client) mustUpdate(endpoints ...resolver.Endpoint) {
	c.t.Helper()
	testkit.Must(c.t, c.update(endpoints...))
}

// reconfigure sends a service config as a resolver would.
func (c *client) reconfigure(policyConfig string, endpoints []resolver.Endpoint) error {
	cc := c.resolver.CC()
	return cc.UpdateState(resolver.State{Endpoints: endpoints, ServiceConfig: cc.ParseServiceConfig(serviceConfig(policyConfig, 1))})
}

func (c *client) snapshot() consistenthash.Snapshot { return snapshotOf(c.Target()) }

// snapshotOf returns the zero Snapshot for a channel that is idle or closed.
func snapshotOf(target string) consistenthash.Snapshot {
	for _, s := range slices.Backward(consistenthash.Snapshots()) {
		if s.Target == target {
			return s
		}
	}
	return consistenthash.Snapshot{}
}

func (c *client) await(what string, holds func(consistenthash.Snapshot) bool) {
	c.t.Helper()
	testkit.Eventually(c.t, what, func() error {
		if s := c.snapshot(); !holds(s) {
			return fmt.Errorf("the channel is %+v", s)
		}
		return nil
	})
}

// awaitReady waits until n backends are ready and the others are down.
func (c *client) awaitReady(n int) *client {
	c.t.Helper()
	c.Connect()
	c.await(fmt.Sprint(n, " ready backends"), func(s consistenthash.Snapshot) bool {
		ready := 0
		for _, b := range s.Backends {
			if b.State == connectivity.Ready {
				ready++
			} else if !b.Down {
				return false
			}
		}
		return len(s.Backends) > 0 && ready == n
	})
	return c
}

func (c *client) awaitState(want connectivity.State) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), testkit.Patience)
	defer cancel()
	for state := c.GetState(); state != want; state = c.GetState() {
		if !c.WaitForStateChange(ctx, state) {
			c.t.Fatalf("the channel stays %v, want %v", state, want)
		}
	}
}

// picks adds up the picks of all backends.
func (c *client) picks() (sum consistenthash.Picks) {
	for _, b := range c.snapshot().Backends {
		sum.Owner += b.Picks.Owner
		sum.Failover += b.Picks.Failover
		sum.Retry += b.Picks.Retry
		sum.Overflow += b.Picks.Overflow
		sum.NoKey += b.Picks.NoKey
	}
	return sum
}

func (c *client) mustCall(ctx context.Context, options ...grpc.CallOption) string {
	c.t.Helper()
	server, err := testkit.Call(ctx, c.ClientConn, options...)
	testkit.Must(c.t, err)
	return server
}

func (c *client) call(key string, options ...grpc.CallOption) (string, error) {
	return testkit.Call(testkit.WithArgs(c.t.Context(), key), c.ClientConn, options...)
}

var sampleKeys = testkit.Keys(100)

func (c *client) routes() map[string]string {
	c.t.Helper()
	routes, err := testkit.Routes(c.t.Context(), c.ClientConn, sampleKeys)
	testkit.Must(c.t, err)
	return routes
}

// inRingOrder returns the servers in the order that the walk for key meets them.
func inRingOrder(t *testing.T, key string, servers []*testkit.Server) []*testkit.Server {
	var ordered []*testkit.Server
	for left := slices.Clone(servers); len(left) > 0; {
		owner := modelOf(left...).Owner(key)
		i := slices.IndexFunc(left, func(s *testkit.Server) bool { return s.Addr == owner })
		if i < 0 {
			t.Fatalf("the model gives %q", owner)
		}
		ordered = append(ordered, left[i])
		left = slices.Delete(left, i, i+1)
	}
	return ordered
}

func modelOf(servers ...*testkit.Server) ringmodel.Model {
	weights := map[string]int{}
	for _, s := range servers {
		weights[s.Addr] = 1
	}
	return ringmodel.New(weights, 160)
}

// wantOwners checks with real calls that keys go to their owners in model.
func (c *client) wantOwners(model ringmodel.Model) {
	c.t.Helper()
	for key, got := range c.routes() {
		if want := model.Owner(key); got != want {
			c.t.Fatalf("key %q reached %s, want %s", key, got, want)
		}
	}
}

func wantError(t *testing.T, err error, code codes.Code, fragments ...string) {
	t.Helper()
	for _, fragment := range append(fragments, "") {
		if status.Code(err) != code || !strings.Contains(err.Error(), fragment) {
			t.Fatalf("error = %v, want %v with %q", err, code, fragment)
		}
	}
}
