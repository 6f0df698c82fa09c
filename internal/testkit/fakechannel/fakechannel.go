// Package fakechannel drives any registered policy without a network, for tests
// and benchmarks with addresses that must not be dialled or fleets too large to
// start. Connections succeed or fail at once, when Settle is called.
package fakechannel

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/experimental/stats"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/serviceconfig"
)

// Method is the method that Route calls.
const Method = "/test.Service/Method"

// A Channel is the balancer.ClientConn of one policy. Set its fields before the
// first Update, and call its methods from one goroutine.
type Channel struct {
	balancer.ClientConn
	// Refuses says which addresses refuse connections.
	Refuses func(address string) bool
	// Ignores says which addresses stay connecting for ever.
	Ignores func(address string) bool

	target string
	policy balancer.Balancer
	config serviceconfig.LoadBalancingConfig

	mu        sync.Mutex // policies also call from goroutines of their own
	events    []func()
	state     balancer.State
	connected map[string]*subConn
}

// New builds the named policy with a JSON config. The caller closes it.
func New(t testing.TB, policy, config string) *Channel {
	t.Helper()
	builder := balancer.Get(policy)
	parsed, err := builder.(balancer.ConfigParser).ParseConfig([]byte(config))
	if err != nil {
		t.Fatalf("config %s: %v", config, err)
	}
	c := &Channel{target: "fake:///" + t.Name(), config: parsed, connected: make(map[string]*subConn)}
	c.policy = builder.Build(c, balancer.BuildOptions{})
	return c
}

// Addresses returns n addresses that are only ever text.
func Addresses(n int) []string {
	addresses := make([]string, n)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("127.1.%d.%d:50051", i/250, 1+i%250)
	}
	return addresses
}

// List returns a resolver's state with one endpoint for each address.
func List(addresses ...string) resolver.State {
	var state resolver.State
	for _, address := range addresses {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
		state.Endpoints = append(state.Endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: address}}})
	}
	return state
}

// Update gives the policy a list and settles.
func (c *Channel) Update(state resolver.State) error {
	defer c.Settle()
	return c.policy.UpdateClientConnState(balancer.ClientConnState{ResolverState: state, BalancerConfig: c.config})
}

// Settle delivers connection events until there are no more.
func (c *Channel) Settle() {
	for {
		c.mu.Lock()
		events := c.events
		c.events = nil
		c.mu.Unlock()
		if len(events) == 0 {
			return
		}
		for _, deliver := range events {
			deliver()
		}
	}
}

// SetServing changes the health of the server connected at address.
func (c *Channel) SetServing(address string, serving bool) {
	state := balancer.SubConnState{ConnectivityState: connectivity.Ready}
	if !serving {
		state = balancer.SubConnState{ConnectivityState: connectivity.TransientFailure, ConnectionError: errors.New("NOT_SERVING")}
	}
	c.mu.Lock()
	sc := c.connected[address]
	c.mu.Unlock()
	sc.onHealth(state)
}

// Connected returns the number of open connections.
func (c *Channel) Connected() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.connected)
}

// State returns the policy's latest state and picker.
func (c *Channel) State() balancer.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// Route picks for a call to Method that ends at once, and returns the address.
func (c *Channel) Route(ctx context.Context) (string, error) {
	result, err := c.State().Picker.Pick(balancer.PickInfo{Ctx: ctx, FullMethodName: Method})
	if err != nil {
		return "", err
	}
	if result.Done != nil {
		result.Done(balancer.DoneInfo{BytesSent: true, BytesReceived: true})
	}
	return AddressOf(result), nil
}

// AddressOf returns the address that a pick chose.
func AddressOf(result balancer.PickResult) string { return result.SubConn.(*subConn).address }

// Close closes the policy.
func (c *Channel) Close() { c.policy.Close() }

// Target implements balancer.ClientConn. It holds the test's name.
func (c *Channel) Target() string { return c.target }

// MetricsRecorder implements balancer.ClientConn.
func (*Channel) MetricsRecorder() stats.MetricsRecorder { return stats.UnimplementedMetricsRecorder{} }

// ResolveNow implements balancer.ClientConn.
func (*Channel) ResolveNow(resolver.ResolveNowOptions) {}

// UpdateState implements balancer.ClientConn.
func (c *Channel) UpdateState(state balancer.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
}

// NewSubConn implements balancer.ClientConn.
func (c *Channel) NewSubConn(addresses []resolver.Address, opts balancer.NewSubConnOptions) (balancer.SubConn, error) {
	sc := &subConn{channel: c, address: addresses[0].Addr, onState: opts.StateListener}
	if sc.onState == nil {
		sc.onState = func(state balancer.SubConnState) {
			c.policy.UpdateSubConnState(sc, state) //nolint:staticcheck // A policy under comparison still relies on it.
		}
	}
	return sc, nil
}

type subConn struct {
	balancer.SubConn
	channel           *Channel
	address           string
	onState, onHealth func(balancer.SubConnState)
}

func (sc *subConn) Connect() {
	c := sc.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	sc.queueLocked(sc.onState, connectivity.Connecting, nil)
	switch {
	case c.Ignores != nil && c.Ignores(sc.address):
	case c.Refuses != nil && c.Refuses(sc.address):
		sc.queueLocked(sc.onState, connectivity.TransientFailure, errors.New("connection refused"))
	default:
		c.connected[sc.address] = sc
		sc.queueLocked(sc.onState, connectivity.Ready, nil)
	}
}

func (sc *subConn) RegisterHealthListener(listener func(balancer.SubConnState)) {
	sc.channel.mu.Lock()
	defer sc.channel.mu.Unlock()
	sc.onHealth = listener
	sc.queueLocked(listener, connectivity.Ready, nil)
}

func (sc *subConn) Shutdown() {
	sc.channel.mu.Lock()
	defer sc.channel.mu.Unlock()
	delete(sc.channel.connected, sc.address)
	sc.queueLocked(sc.onState, connectivity.Shutdown, nil)
}

func (sc *subConn) queueLocked(listener func(balancer.SubConnState), state connectivity.State, err error) {
	sc.channel.events = append(sc.channel.events, func() {
		listener(balancer.SubConnState{ConnectivityState: state, ConnectionError: err})
	})
}
