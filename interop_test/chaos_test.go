package interop

import (
	"context"
	"flag"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

var soak = flag.Duration("soak", 0, "run TestSoak for this long")

var chaosConfigs = []string{
	`{}`,
	`{"replicas":16,"retryElsewhere":true,"hotKeys":true}`,
	`{"boundedLoad":{"minInFlight":1},"retryElsewhere":true,"connectGrace":"1ms"}`,
	`{"failover":"none","fields":["payload.body"],"methods":[{"name":"/grpc.testing.TestService/","replicas":40}]}`,
}

// A chaos changes everything that can change under one channel.
type chaos struct {
	*client
	random  *rand.Rand
	servers []*testkit.Server
	listed  []resolver.Endpoint
	config  string
	scraper *scraper
	callers *load
	// neverIdle keeps one policy alive. Idleness would free what it leaks.
	neverIdle bool
}

func newChaos(t *testing.T, seed uint64) *chaos {
	servers := testkit.StartServers(t, 8)
	c := &chaos{random: rand.New(rand.NewPCG(seed, seed)), servers: servers, listed: endpointsOf(servers...), config: `{}`}
	c.client = dialWith(t, serviceConfig(c.config, 3), c.listed, append(consistenthash.DialOptions(), grpc.WithIdleTimeout(30*time.Millisecond))...)
	c.scraper = newScraper(t, c.Target())
	c.routes()
	c.callers = startLoad(t, 8, c.callAndStream)
	return c
}

// callAndStream returns only the errors that chaos cannot explain.
func (c *chaos) callAndStream(key string) error {
	ctx, cancel := context.WithTimeout(testkit.WithArgs(c.t.Context(), key), testkit.Patience)
	defer cancel()
	var route consistenthash.Route
	_, err := testkit.Call(ctx, c.ClientConn, consistenthash.ReportRoute(&route))
	if err == nil {
		var stream testpb.TestService_StreamingOutputCallClient
		request := &testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: []byte(key)}}
		if stream, err = testpb.NewTestServiceClient(c).StreamingOutputCall(ctx, request, consistenthash.OnMove(func(consistenthash.Route) {})); err == nil {
			_, err = stream.Recv()
		}
	}
	if status.Code(err) == codes.Unavailable {
		return nil
	}
	return err
}

func (c *chaos) step() {
	s := c.servers[c.random.IntN(len(c.servers))]
	switch action := c.random.IntN(20); {
	case action < 8:
		c.listed = nil
		for _, i := range c.random.Perm(len(c.servers))[:c.random.IntN(len(c.servers)+1)] {
			unseen := strconv.FormatUint(c.random.Uint64(), 36)
			name := []string{"", "a", "b", "c", unseen}[c.random.IntN(5)]
			c.listed = append(c.listed, weighted(namedAt(name, c.servers[i].Addr), c.random.Uint32N(3)))
		}
		c.push()
	case action < 11:
		c.config = chaosConfigs[c.random.IntN(len(chaosConfigs))]
		c.push()
	case action < 14:
		s.Kill()
		c.callers.awaitCalls(10)
		s.Restart(c.t)
	case action < 17:
		s.Health.SetServingStatus("", []healthpb.HealthCheckResponse_ServingStatus{
			healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING,
		}[c.random.IntN(2)])
	case action < 19 || c.neverIdle:
		c.scraper.scrape()
	default:
		c.stopCallers()
		c.await("idleness", func(s consistenthash.Snapshot) bool { return s.ID == 0 })
		c.callers = startLoad(c.t, 8, c.callAndStream)
	}
	c.callers.awaitCalls(10)
}

// push also sets the state that the resolver gives after idleness.
func (c *chaos) push() {
	config := c.resolver.CC().ParseServiceConfig(serviceConfig(c.config, 3))
	c.resolver.UpdateState(resolver.State{Endpoints: slices.Clone(c.listed), ServiceConfig: config})
}

func (c *chaos) stopCallers() {
	if failures := c.callers.stop(); len(failures) > 0 {
		c.t.Fatal(failures[0])
	}
}

// finish checks that the channel ends up routing like one that saw nothing.
func (c *chaos) finish() {
	for _, s := range c.servers {
		s.Health.Resume()
	}
	c.listed, c.config = namedEndpoints(c.servers...), `{"boundedLoad":{},"connectGrace":"1m"}`
	c.push()
	c.awaitReady(len(c.servers))
	// An open stream keeps the channel from idling into a fresh one.
	c.openStream(c.t.Context(), nil)
	c.stopCallers()
	c.awaitInFlight(1)
	if got, want := c.routes(), dial(c.t, `{}`, c.listed).routes(); !maps.Equal(got, want) {
		c.t.Errorf("routes = %v\nwant %v", got, want)
	}
}

func TestChaos(t *testing.T) {
	for seed := range uint64(3) {
		t.Run("", func(t *testing.T) {
			c := newChaos(t, seed)
			for range 100 {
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
		for _, s := range c.servers {
			s.Health.Resume()
		}
		c.listed = endpointsOf(c.servers...)
		c.push()
		c.awaitReady(len(c.servers))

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
