package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	unaryMethod = testpb.TestService_UnaryCall_FullMethodName
	threeOwners = `{"owners":3}`
)

// Ways to fill in a method's entry in a service config.
const (
	waitsForReady = `,"waitForReady":true`
	fiveAttempts  = `,"retryPolicy":{"maxAttempts":5,"initialBackoff":"0.001s","maxBackoff":"0.001s",
		"backoffMultiplier":1,"retryableStatusCodes":["UNAVAILABLE"]}`
)

var (
	sampleKeys   = testkit.Keys(100)
	loggedErrors = testkit.KeepErrors()
)

// A simulation is real servers in memory, on a synctest clock, so that a test
// can tell when nothing more will happen. A server's address is its identity.
type simulation struct {
	*memnet.Faulty
	t             *testing.T
	ids           []string // in the order of "key" on the default ring
	servers       map[string]*testkit.Server
	serverOptions []grpc.ServerOption
	// zones and statuses are what the resolver says in list.
	zones    map[string]string
	statuses map[string]attr.Status

	mu      sync.Mutex
	reached []string
	answer  func(ctx context.Context, server string) error
}

func simulate(t *testing.T, servers int, test func(*testing.T, *simulation), options ...grpc.ServerOption) {
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{
			Faulty: memnet.NewFaulty(t), t: t, serverOptions: options,
			servers: map[string]*testkit.Server{}, zones: map[string]string{}, statuses: map[string]attr.Status{},
		}
		s.ids = nodeNames(servers)
		s.ids = slices.Collect(s.viewOf(s.ids...).Order("key"))
		s.start(s.ids...)
		test(t, s)
	})
}

// runSimulated runs a subtest that has a simulation of its own.
func runSimulated(t *testing.T, name string, servers int, test func(*testing.T, *simulation)) {
	t.Run(name, func(t *testing.T) { simulate(t, servers, test) })
}

func nodeNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("node-%d:1", i))
	}
	return names
}

// pass lets time go by, and all that follows from it happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle gives channels time to see a change, but is within the default connectGrace.
func (*simulation) settle() { pass(200 * time.Millisecond) }

func (s *simulation) start(ids ...string) {
	for _, id := range ids {
		s.servers[id] = s.Serve(s.t, id, s.serverOptions...)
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

// answerWith runs answer in each later call. Nil lets calls succeed.
func (s *simulation) answerWith(answer func(ctx context.Context, server string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func overloaded(context.Context, string) error { return status.Error(codes.Unavailable, "overloaded") }

// refusing returns an answer with which some servers fail every call.
func refusing(code codes.Code, ids ...string) func(context.Context, string) error {
	return func(_ context.Context, server string) error {
		if slices.Contains(ids, server) {
			return status.Error(code, server+" refuses")
		}
		return nil
	}
}

// takeReached returns the servers that attempts have reached since it was last called.
func (s *simulation) takeReached() (reached []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reached, s.reached = s.reached, nil
	return reached
}

// at returns the servers at some places in ids.
func (s *simulation) at(places ...int) (ids []string) {
	for _, place := range places {
		ids = append(ids, s.ids[place])
	}
	return ids
}

// setZones gives the servers, in the order of ids, zones that are one letter each.
func (s *simulation) setZones(letters string) {
	for i, id := range s.ids {
		s.zones[id] = string(letters[i%len(letters)])
	}
}

// list returns the endpoints of the given servers, or of all.
func (s *simulation) list(ids ...string) []resolver.Endpoint {
	list := []resolver.Endpoint{}
	if ids == nil {
		ids = s.ids
	}
	for _, id := range ids {
		list = append(list, attr.SetStatus(attr.SetZone(testkit.EndpointAt(id), s.zones[id]), s.statuses[id]))
	}
	return list
}

// viewOf returns the view that the default config gives of some servers.
func (s *simulation) viewOf(ids ...string) *consistenthash.View {
	view, err := consistenthash.NewView(consistenthash.Config{}, s.list(ids...))
	testkit.Must(s.t, err)
	return view
}

// mark changes the status of servers, and tells the channel.
func (s *simulation) mark(c *client, status attr.Status, ids ...string) {
	for _, id := range ids {
		s.statuses[id] = status
	}
	c.mustUpdate(s.list()...)
	s.settle()
}

// A client is a real channel whose resolver the test feeds.
type client struct {
	*grpc.ClientConn
	t        *testing.T
	resolver *manual.Resolver
}

var clientCount atomic.Int64

// newChannel returns a channel that has not been used yet, with gRPC's default backoff. With a nil
// list, its resolver says nothing. It meets freezes and latency only if it is given s.DialOption().
func (s *simulation) newChannel(policyConfig, methodFields string, list []resolver.Endpoint, options ...grpc.DialOption) *client {
	r := manual.NewBuilderWithScheme("test")
	if list != nil {
		r.InitialState(resolver.State{Endpoints: list})
	}
	usual := []grpc.DialOption{
		s.Net.DialOption(), grpc.WithResolvers(r),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}),
		grpc.WithReadBufferSize(memnet.BufferSize), grpc.WithWriteBufferSize(memnet.BufferSize),
	}
	const format = `{"loadBalancingConfig":[{"consistent_hash":%s}],"methodConfig":[{"name":[{"service":"grpc.testing.TestService"}]%s}]}`
	conn := testkit.Dial(s.t, fmt.Sprint("test:///client-", clientCount.Add(1)), fmt.Sprintf(format, policyConfig, methodFields),
		slices.Concat(usual, consistenthash.DialOptions(), options)...)
	return &client{ClientConn: conn, t: s.t, resolver: r}
}

// warm returns c once it has made the connections that it makes by itself.
func (s *simulation) warm(c *client) *client {
	c.view()
	s.settle()
	return c
}

// open returns a warm channel.
func (s *simulation) open(policyConfig string, list []resolver.Endpoint) *client {
	return s.warm(s.newChannel(policyConfig, "", list))
}

// update returns when the policy has handled the list.
func (c *client) update(endpoints ...resolver.Endpoint) error {
	return c.resolver.CC().UpdateState(resolver.State{Endpoints: endpoints})
}

func (c *client) mustUpdate(endpoints ...resolver.Endpoint) {
	c.t.Helper()
	testkit.Must(c.t, c.update(endpoints...))
}

// view has the settings of unaryMethod.
func (c *client) view() *consistenthash.View {
	c.t.Helper()
	view, err := consistenthash.ViewOf(testkit.Within(c.t, testkit.Patience), c.ClientConn)
	testkit.Must(c.t, err)
	return view.ForMethod(unaryMethod)
}

// reach makes a call, with no deadline of its own, and returns the server that answered.
func (c *client) reach(ctx context.Context, options ...grpc.CallOption) (server string, err error) {
	response, err := testpb.NewTestServiceClient(c).UnaryCall(ctx, &testpb.SimpleRequest{}, options...)
	return response.GetServerId(), err
}

// callAimed is a fan-out's call.
func (c *client) callAimed(ctx context.Context, _ string) error {
	_, err := c.reach(ctx)
	return err
}

func sameKey(key string) string { return key }

func setOf(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func wantSet(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(setOf(got), setOf(want)) {
		t.Errorf("%s: %v, want %v", what, setOf(got), setOf(want))
	}
}

func wantError(t *testing.T, err error, code codes.Code, fragments ...string) {
	t.Helper()
	if status.Code(err) != code || testkit.ContainsAll(fmt.Sprint(err), fragments...) != nil {
		t.Fatalf("error = %v, want %v with %q", err, code, fragments)
	}
}

// failuresIn returns nil for no error.
func failuresIn(t *testing.T, err error) []fanout.Failure {
	t.Helper()
	if failed, ok := errors.AsType[*fanout.Error](err); ok {
		return failed.Failures
	}
	if err != nil {
		t.Errorf("got a %T, want a *fanout.Error: %v", err, err)
	}
	return nil
}

func failedBackends(t *testing.T, err error) (backends []string) {
	t.Helper()
	for _, failure := range failuresIn(t, err) {
		backends = append(backends, failure.Backend)
	}
	return backends
}
