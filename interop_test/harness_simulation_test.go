package interop

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A simulation is real servers in memory, on a synctest clock, so that a test
// can tell when nothing more will happen. A server's address is its identity.
type simulation struct {
	memnet.Net
	t       *testing.T
	ids     []string // in the order of "key" on the default ring
	servers map[string]*testkit.Server
	// zones and statuses are what the resolver says in list.
	zones    map[string]string
	statuses map[string]attr.Status
	attempts int // of each call, on channels opened later

	mu      sync.Mutex
	reached []string
	answer  func(ctx context.Context, server string) error
}

func simulate(t *testing.T, servers int, test func(*testing.T, *simulation)) {
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, servers: map[string]*testkit.Server{}, zones: map[string]string{}, statuses: map[string]attr.Status{}}
		var fleet fleetModel
		for i := range servers {
			fleet = append(fleet, backendModel{id: fmt.Sprintf("node-%d:1", i), weight: 1})
		}
		s.ids = fleet.under(consistenthash.Config{}).order("key")
		s.start(s.ids...)
		test(t, s)
	})
}

// runSimulated runs a subtest that has a simulation of its own.
func runSimulated(t *testing.T, name string, servers int, test func(*testing.T, *simulation)) {
	t.Run(name, func(t *testing.T) { simulate(t, servers, test) })
}

// settle outlasts the channels' backoff, but not the default connectGrace.
func (*simulation) settle() { pass(200 * time.Millisecond) }

func (s *simulation) start(ids ...string) {
	for _, id := range ids {
		s.servers[id] = s.Serve(s.t, id)
		s.servers[id].OnCall(func(ctx context.Context) error {
			s.mu.Lock()
			s.reached = append(s.reached, id)
			answer := s.answer
			s.mu.Unlock()
			if answer == nil {
				return nil
			}
			return answer(ctx, id)
		})
	}
	s.settle()
}

func (s *simulation) kill(ids ...string) {
	for _, id := range ids {
		s.servers[id].Kill()
	}
	s.settle()
}

// setHealthy leaves connections and streams open.
func (s *simulation) setHealthy(healthy bool, ids ...string) {
	for _, id := range ids {
		if healthy {
			s.servers[id].Health.Resume()
		} else {
			s.servers[id].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
		}
	}
	synctest.Wait()
}

// answerWith runs answer in each later call. Nil lets calls succeed.
func (s *simulation) answerWith(answer func(ctx context.Context, server string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func overloaded(context.Context, string) error { return status.Error(codes.Unavailable, "overloaded") }

// takeReached returns the servers that attempts have reached since it was last called.
func (s *simulation) takeReached() (reached []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reached, s.reached = s.reached, nil
	return reached
}

// hold makes n calls, one after another, that stay in flight until the test ends.
// It returns the servers that they reached.
func (s *simulation) hold(ctx context.Context, c *client, n int) []string {
	s.takeReached()
	s.answerWith(func(ctx context.Context, _ string) error { <-ctx.Done(); return nil })
	defer s.answerWith(nil)
	for range n {
		go func() { _, _ = testkit.Call(ctx, c.ClientConn) }()
		synctest.Wait()
	}
	return s.takeReached()
}

// connections returns how many connections the servers have accepted.
func (s *simulation) connections() (n int) {
	for _, server := range s.servers {
		n += server.Connections()
	}
	return n
}

// setZones gives the servers, in the order of ids, zones that are one letter each.
func (s *simulation) setZones(letters string) {
	for i, id := range s.ids {
		s.zones[id] = string(letters[i%len(letters)])
	}
}

// list returns the endpoints of the given servers, or of all.
func (s *simulation) list(ids ...string) (list []resolver.Endpoint) {
	if ids == nil {
		ids = s.ids
	}
	for _, id := range ids {
		list = append(list, attr.SetStatus(attr.SetZone(testkit.EndpointAt(id), s.zones[id]), s.statuses[id]))
	}
	return list
}

// mark changes the status of servers, and tells the channel.
func (s *simulation) mark(c *client, status attr.Status, ids ...string) {
	for _, id := range ids {
		s.statuses[id] = status
	}
	c.mustUpdate(s.list()...)
	s.settle()
}

// open returns a channel with DialOptions that has its list, and has made
// whatever connections it makes by itself.
func (s *simulation) open(policyConfig string, list []resolver.Endpoint, options ...grpc.DialOption) *client {
	c := dialWith(s.t, serviceConfig(policyConfig, s.attempts), list, slices.Concat(options, consistenthash.DialOptions(), []grpc.DialOption{s.DialOption()})...)
	c.view()
	s.settle()
	return c
}

// configure sends a config and a list, as a resolver would.
func (s *simulation) configure(c *client, policyConfig string, list []resolver.Endpoint) {
	s.t.Helper()
	cc := c.resolver.CC()
	if err := cc.UpdateState(resolver.State{Endpoints: list, ServiceConfig: cc.ParseServiceConfig(serviceConfig(policyConfig, s.attempts))}); err != nil {
		s.t.Fatal(err)
	}
	s.settle()
}

// dialled returns the backends that are neither idle nor marked down, sorted.
func (c *client) dialled() (ids []string) {
	for _, b := range c.snapshot().Backends {
		if b.State != connectivity.Idle && b.Status != attr.Down {
			ids = append(ids, b.ID)
		}
	}
	return ids
}

// serversOf returns the servers that many calls with key reach, sorted.
func (c *client) serversOf(key string) []string {
	c.t.Helper()
	var servers []string
	for range 60 {
		servers = append(servers, c.mustCall(consistenthash.WithKey(c.t.Context(), key)))
	}
	return setOf(servers)
}

func setOf(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func wantSet(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(setOf(got), setOf(want)) {
		t.Errorf("%s: %v, want %v", what, setOf(got), setOf(want))
	}
}
