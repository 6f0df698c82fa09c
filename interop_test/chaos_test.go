package interop

import (
	"context"
	"errors"
	"flag"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

var soak = flag.Duration("soak", 0, "run TestSoak for this long")

// A chaosConfig is a config, and how many places of a key's order it can use.
type chaosConfig struct {
	json  string
	reach int
}

const anywhere = math.MaxInt

var chaosConfigs = []chaosConfig{
	{`{}`, anywhere},
	{`{"replicas":16,"retryElsewhere":true,"hotKeys":true}`, anywhere},
	{`{"boundedLoad":{"minInFlight":1},"retryElsewhere":true,"connectGrace":"1ms"}`, anywhere},
	{`{"failover":"none","fields":["payload.body"],"methods":[{"name":"/grpc.testing.TestService/","replicas":40}]}`, 1},
	{`{"owners":3,"zone":"a","failover":"none","retryElsewhere":true}`, 3},
	{`{"owners":2,"failoverLimit":1,"placement":"even","boundedLoad":{"minInFlight":1}}`, 3},
	{`{"connect":"lazy","placement":"even","retryElsewhere":true}`, anywhere},
	{`{"connect":"lazy","owners":2,"zone":"b","failoverLimit":2,"connectGrace":"1ms","boundedLoad":{"minInFlight":1}}`, 4},
}

// A chaos changes everything that can change under one channel, one thing at a
// time, while callers check each call against what was true during it.
type chaos struct {
	*client
	random    *rand.Rand
	servers   []*testkit.Server
	unhealthy map[string]bool // by address
	listed    []resolver.Endpoint
	config    chaosConfig
	scraper   *scraper
	freezer   freezer
	freezes   int
	// neverIdle keeps one policy alive. Idleness would free what it leaks.
	neverIdle bool

	callers         *load
	allowIdleness   func()
	era             atomic.Pointer[era]
	fault           atomic.Pointer[error]
	served, excused atomic.Int64
}

func newChaos(t *testing.T, seed uint64) *chaos {
	servers := testkit.StartServers(t, 8)
	c := &chaos{random: rand.New(rand.NewPCG(seed, seed)), servers: servers, unhealthy: map[string]bool{}, listed: testkit.EndpointsOf(servers...), config: chaosConfigs[0]}
	options := append(consistenthash.DialOptions(), grpc.WithIdleTimeout(30*time.Millisecond), grpc.WithContextDialer(c.freezer.dial))
	c.client = dialWith(t, serviceConfig(c.config.json, 3), c.listed, options...)
	c.scraper = newScraper(t, c.Target())
	c.startCallers()
	return c
}

func (c *chaos) startCallers() {
	// A call that waits for ever keeps the channel awake, however slow the callers are.
	ctx, cancel := context.WithCancel(consistenthash.WithBackend(c.t.Context(), "nobody"))
	var waiter sync.WaitGroup
	waiter.Go(func() { _ = c.Invoke(ctx, unaryMethod, &testpb.Empty{}, &testpb.Empty{}, grpc.WaitForReady(true)) })
	c.allowIdleness = func() { cancel(); waiter.Wait() }
	c.await("the channel to wake", func(s consistenthash.Snapshot) bool { return s.FailedPicks.UnknownBackend > 0 })

	c.era.Store(c.settle())
	c.callers = startLoad(c.t, 8, func(key string) error {
		if err := errors.Join(c.callByKey(key, 0), c.callByKey(key, 3), c.streamByKey(key), c.callAimed(key)); err != nil {
			c.fault.CompareAndSwap(nil, &err)
		}
		return nil
	})
}

func (c *chaos) stopCallers() {
	c.callers.stop()
	c.wantNoFault()
}

func (c *chaos) wantNoFault() {
	if fault := c.fault.Load(); fault != nil {
		c.t.Fatal(*fault)
	}
}

func (c *chaos) step() {
	s := c.servers[c.random.IntN(len(c.servers))]
	switch action := c.random.IntN(25); {
	case action == 24:
		c.freezeAndThaw(s)
	case action < 7:
		c.listed = nil
		for _, i := range c.random.Perm(len(c.servers))[:c.random.IntN(len(c.servers)+1)] {
			unseen := strconv.FormatUint(c.random.Uint64(), 36)
			name := []string{"", "a", "b", "c", unseen}[c.random.IntN(5)]
			c.listed = append(c.listed, c.relabel(weighted(testkit.NamedAt(name, c.servers[i].Addr), c.random.Uint32N(3))))
		}
		c.change(c.push)
	case action < 10:
		for i := range c.listed {
			c.listed[i] = c.relabel(c.listed[i])
		}
		c.change(c.push)
	case action < 15:
		c.config = chaosConfigs[c.random.IntN(len(chaosConfigs))]
		c.change(c.push)
	case action < 18:
		c.era.Load().endsInKill.Store(true)
		c.change(func() { c.killAndRestart(s) })
	case action < 21:
		c.change(func() { c.setHealth(s, c.random.IntN(3) > 0) })
	case action < 23 || c.neverIdle:
		c.scraper.scrape()
	default:
		c.stopCallers()
		c.allowIdleness()
		c.await("idleness", func(s consistenthash.Snapshot) bool { return s.ID == 0 })
		c.startCallers()
	}
	c.callers.awaitCalls(10)
	c.wantNoFault()
}

// relabel gives an endpoint a random zone and status.
func (c *chaos) relabel(e resolver.Endpoint) resolver.Endpoint {
	e = attr.SetZone(e, []string{"", "a", "b", "c"}[c.random.IntN(4)])
	return attr.SetStatus(e, []attr.Status{attr.Draining, attr.Down, attr.Joining, 7: attr.Serving}[c.random.IntN(8)])
}

func (c *chaos) killAndRestart(s *testkit.Server) {
	s.Kill()
	for id, address := range c.era.Load().reachable {
		if address != s.Addr {
			continue
		}
		// The aimed call makes even a lazy channel find out.
		c.await("news of the kill", func(now consistenthash.Snapshot) bool {
			_, _ = testkit.Call(consistenthash.WithBackend(c.t.Context(), id), c.ClientConn)
			return slices.ContainsFunc(now.Backends, func(b consistenthash.BackendSnapshot) bool {
				return b.ID == id && b.State == connectivity.TransientFailure
			})
		})
	}
	c.callers.awaitCalls(10)
	s.Restart(c.t)
}

func (c *chaos) setHealth(s *testkit.Server, healthy bool) {
	if c.unhealthy[s.Addr] = !healthy; healthy {
		s.Health.Resume()
	} else {
		s.Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	}
}

// push also sets the state that the resolver gives after idleness.
func (c *chaos) push() {
	config := c.resolver.CC().ParseServiceConfig(serviceConfig(c.config.json, 3))
	c.resolver.UpdateState(resolver.State{Endpoints: slices.Clone(c.listed), ServiceConfig: config})
}

// calm leaves every server listed, healthy and connected.
func (c *chaos) calm() {
	c.change(func() {
		for _, s := range c.servers {
			c.setHealth(s, true)
		}
	})
	c.listed, c.config = testkit.NamedEndpoints(c.servers...), chaosConfig{`{"boundedLoad":{},"connectGrace":"1m"}`, anywhere}
	c.change(c.push)
}

// finish checks that the channel ends up routing like one that saw nothing.
func (c *chaos) finish() {
	c.calm()
	c.stopCallers()
	c.awaitInFlight(0)
	if got, want := c.routes(), dial(c.t, `{}`, c.listed).routes(); !maps.Equal(got, want) {
		c.t.Errorf("routes = %v\nwant %v", got, want)
	}
	c.allowIdleness()
	c.t.Logf("%d calls were served, and %d had an excuse for failing, through %d freezes", c.served.Load(), c.excused.Load(), c.freezes)
}

func TestChaos(t *testing.T) {
	for seed := range uint64(3) {
		t.Run("", func(t *testing.T) {
			c := newChaos(t, seed)
			for range 60 {
				c.step()
			}
			c.finish()
		})
	}
	goleak.VerifyNone(t)
	if left := consistenthash.Snapshots(); len(left) > 0 {
		t.Errorf("closed channels left %+v", left)
	}
}

// TestSoak runs chaos for -soak, and compares the process at ten calm moments.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("make soak runs it")
	}
	c := newChaos(t, 10)
	c.neverIdle = true
	policy := c.snapshot().ID
	var heaps []uint64
	var goroutines []int
	for range 10 {
		steps := 0
		for end := time.Now().Add(*soak / 10); time.Now().Before(end); steps++ {
			c.step()
		}
		c.calm()
		c.await("old connections to close", func(consistenthash.Snapshot) bool { return c.freezer.open.Load() == int64(len(c.servers)) })

		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties sync.Pools.
		runtime.ReadMemStats(&memory)
		heaps, goroutines = append(heaps, memory.HeapAlloc), append(goroutines, runtime.NumGoroutine())
		t.Logf("%d steps; %.1f MB of heap, %d goroutines", steps, float64(memory.HeapAlloc)/1e6, runtime.NumGoroutine())
	}
	if now := c.snapshot().ID; now != policy {
		t.Errorf("policy %d was replaced by %d, which hides its leaks", policy, now)
	}
	c.finish()
	if slices.Min(heaps[7:]) > slices.Max(heaps[:3])*5/4 || slices.Min(goroutines[7:]) > slices.Max(goroutines[:3])*5/4 {
		t.Errorf("the process grew: heap %v, goroutines %v", heaps, goroutines)
	}
}
