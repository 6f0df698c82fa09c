package conns

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// A fixture is a pool on a real channel, with real servers on a synctest clock. It is the
// least policy that a pool needs: every call goes to the first server of the list.
type fixture struct {
	*memnet.Faulty
	t        *testing.T
	rule     routing.Rule
	servers  []*testkit.Server
	conn     *grpc.ClientConn
	resolver *manual.Resolver

	withoutHealthChecks bool
	draining            string // the address of a server that takes no keys

	cc       balancer.ClientConn
	pool     *Pool
	byName   map[string]*Server
	silences atomic.Int32

	mu          sync.Mutex
	entries     []Entry
	statuses    map[int]Status
	history     []routing.State // of the first server
	connections []*trackedConn  // to any server
	bundles     int             // SubConns that were given credentials
}

type fixtureKey struct{}

type fixtureBuilder struct{}

func init() { balancer.Register(fixtureBuilder{}) }

func (fixtureBuilder) Name() string { return "fixture" }

func (fixtureBuilder) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return &fixturePolicy{ClientConn: cc, opts: opts}
}

// A fixturePolicy finds its fixture in the resolver's first update.
type fixturePolicy struct {
	balancer.ClientConn
	opts balancer.BuildOptions
	f    *fixture
}

func (p *fixturePolicy) UpdateClientConnState(state balancer.ClientConnState) error {
	if p.f == nil {
		p.f = state.ResolverState.Attributes.Value(fixtureKey{}).(*fixture)
		p.f.cc, p.f.pool = p.ClientConn, NewPool(p, p.opts, p.f.report)
	}
	p.f.install(state.ResolverState.Endpoints)
	return nil
}

func (p *fixturePolicy) NewSubConn(addresses []resolver.Address, opts balancer.NewSubConnOptions) (balancer.SubConn, error) {
	p.f.mu.Lock()
	if opts.CredsBundle != nil { //nolint:staticcheck // The pool sets it.
		p.f.bundles++
	}
	p.f.mu.Unlock()
	return p.ClientConn.NewSubConn(addresses, opts) //nolint:staticcheck // There is one address.
}

func (p *fixturePolicy) Close()                                                   { p.f.pool.Close() }
func (*fixturePolicy) ResolverError(error)                                        {}
func (*fixturePolicy) ExitIdle()                                                  {}
func (*fixturePolicy) UpdateSubConnState(balancer.SubConn, balancer.SubConnState) {}

var defaultRule = routing.Rule{ConnectGrace: 500 * time.Millisecond, SilenceTimeout: 1500 * time.Millisecond, RedialInterval: 5 * time.Second}

// withFixture runs a test whose servers are started, but not yet listed.
func withFixture(t *testing.T, servers int, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Faulty: memnet.NewFaulty(t), t: t, rule: defaultRule, byName: make(map[string]*Server)}
		for i := range servers {
			// With a static window a server sends no PING as a request arrives.
			f.servers = append(f.servers, f.Serve(t, fmt.Sprintf("server-%d:1", i), grpc.StaticConnWindowSize(1<<20)))
		}
		test(t, f)
	})
}

// list gives the pool the servers, and lets a moment pass.
func (f *fixture) list(servers ...*testkit.Server) {
	f.listEndpoints(testkit.EndpointsOf(servers...)...)
}

func (f *fixture) listEndpoints(endpoints ...resolver.Endpoint) {
	state := resolver.State{Endpoints: endpoints}
	state.Attributes = state.Attributes.WithValue(fixtureKey{}, f)
	if f.conn == nil {
		f.resolver = manual.NewBuilderWithScheme("test")
		f.resolver.InitialState(state)
		options := []grpc.DialOption{grpc.WithResolvers(f.resolver), grpc.WithContextDialer(f.dial)}
		if f.withoutHealthChecks {
			options = append(options, grpc.WithDisableHealthCheck())
		}
		f.conn = testkit.Dial(f.t, "test:///fixture", `{"loadBalancingConfig":[{"fixture":{}}],"healthCheckConfig":{}}`, options...)
		f.conn.Connect()
	} else {
		f.resolver.UpdateState(state)
	}
	pass(time.Millisecond)
}

func (f *fixture) install(endpoints []resolver.Endpoint) {
	var entries []Entry
	byName := make(map[string]*Server)
	for _, endpoint := range endpoints {
		name := endpoint.Addresses[0].Addr
		if byName[name] = f.byName[name]; byName[name] == nil {
			byName[name] = f.pool.NewServer()
		}
		entries = append(entries, Entry{Server: byName[name], Addresses: endpoint.Addresses, TakesKeys: name != f.draining, Handle: new(Handle), Observer: f})
	}
	f.byName = byName
	f.pool.Update(new(f.rule), entries, func(all []Status) []int {
		f.mu.Lock()
		f.entries, f.statuses = entries, make(map[int]Status)
		f.mu.Unlock()
		return f.report(all)
	})
}

func (f *fixture) report(changed []Status) []int {
	f.mu.Lock()
	for _, status := range changed {
		f.statuses[status.Index] = status
		if last := len(f.history) - 1; status.Index == 0 && (last < 0 || f.history[last] != status.State) {
			f.history = append(f.history, status.State)
		}
	}
	f.mu.Unlock()
	f.cc.UpdateState(balancer.State{ConnectivityState: connectivity.Ready, Picker: f})
	return nil
}

func (f *fixture) Pick(balancer.PickInfo) (balancer.PickResult, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.statuses[0].State != routing.Ready {
		return balancer.PickResult{}, balancer.ErrNoSubConnAvailable
	}
	f.entries[0].Handle.Watch()
	return f.entries[0].Handle.Result(), nil
}

func (*fixture) AttemptEnded(codes.Code) {}
func (f *fixture) WentSilent()           { f.silences.Add(1) }

func (f *fixture) first() *Server { return f.byName[f.servers[0].Addr] }

func (f *fixture) status(index int) Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.statuses[index]
}

// wantHistory checks the states that the first server has had since the last check.
func (f *fixture) wantHistory(want ...routing.State) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.history, want) {
		f.t.Errorf("the states were %v, want %v", f.history, want)
	}
	f.history = slices.Clone(f.history[len(f.history)-1:])
}

// call makes one call with a short deadline.
func (f *fixture) call() error {
	ctx, cancel := context.WithTimeout(f.t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := testkit.Call(ctx, f.conn)
	return err
}

// A trackedConn tells whether the client has closed it, and can be made to block writes.
type trackedConn struct {
	net.Conn
	closed  context.Context
	close   context.CancelFunc
	blocked atomic.Bool
}

func (c *trackedConn) Close() error {
	c.close()
	return c.Conn.Close()
}

func (c *trackedConn) Write(p []byte) (int, error) {
	if c.blocked.Load() {
		<-c.closed.Done()
	}
	return c.Conn.Write(p)
}

func (f *fixture) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := f.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	tracked := &trackedConn{Conn: conn}
	tracked.closed, tracked.close = context.WithCancel(context.Background())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.connections = append(f.connections, tracked)
	return tracked, nil
}

// connection returns the nth connection that was made, from 0.
func (f *fixture) connection(n int) *trackedConn {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.connections[n]
}

func (f *fixture) dials() int { return len(f.Dials()) }

// wantOpen checks which of all the connections that were made are still open.
func (f *fixture) wantOpen(want ...bool) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	var open []bool
	for _, c := range f.connections {
		open = append(open, c.closed.Err() == nil)
	}
	if !slices.Equal(open, want) {
		f.t.Errorf("open connections: %v, want %v", open, want)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

const (
	idle      = routing.Idle
	inGrace   = routing.ConnectingInGrace
	pastGrace = routing.ConnectingPastGrace
	ready     = routing.Ready
	failed    = routing.Failed
)
