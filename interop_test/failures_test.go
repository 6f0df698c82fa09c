package interop

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestBlackHoledBackendFailsNoCall(t *testing.T) {
	servers := testkit.StartServers(t, 9)
	silent := testkit.Listen(t, "127.0.0.1:0").Addr().String()
	c := dialWith(t, testkit.ServiceConfig(`{}`), append(testkit.NamedEndpoints(servers...), testkit.NamedAt("silent", silent)))
	callers := startLoad(t, 8, func(key string) error {
		ctx, cancel := context.WithTimeout(testkit.WithArgs(t.Context(), key), time.Second)
		defer cancel()
		_, err := testkit.Call(ctx, c.ClientConn)
		return err
	})
	callers.awaitCalls(2000)
	callers.wantNoFailures()
	if got := c.picks(); got.Failover == 0 {
		t.Errorf("picks = %+v, want some of the silent backend's", got)
	}
}

// restartEach stops and restarts ten servers in turn, under load.
func restartEach(t *testing.T, c *client, servers []*testkit.Server, stop func(*testkit.Server)) {
	callers := c.startLoad(8)
	for _, s := range servers {
		callers.awaitCalls(100)
		stop(s)
		c.awaitReady(len(servers) - 1)
		callers.awaitCalls(100)
		s.Restart(t)
		c.awaitReady(len(servers))
	}
	callers.wantNoFailures()
	c.wantOwners(modelOf(servers...))
}

func TestRollingRestartFailsNoCall(t *testing.T) {
	servers := testkit.StartServers(t, 10)
	c := dialWith(t, testkit.ServiceConfig(`{}`), testkit.EndpointsOf(servers...)).awaitReady(10)
	restartEach(t, c, servers, (*testkit.Server).Drain)
}

func TestHardKillsWithRetriesFailNoCall(t *testing.T) {
	servers := testkit.StartServers(t, 10)
	restartEach(t, dialRetrying(t, `{"retryElsewhere":true}`, 3, testkit.EndpointsOf(servers...)), servers, (*testkit.Server).Kill)
}

// An attemptLog records which servers were reached, by their place in a list.
type attemptLog struct {
	mu      sync.Mutex
	reached []int
}

// refuse makes the first n servers answer UNAVAILABLE.
func refuse(servers []*testkit.Server, n int) *attemptLog {
	log := &attemptLog{}
	for i, s := range servers {
		s.OnCall(func(context.Context) error {
			log.mu.Lock()
			defer log.mu.Unlock()
			log.reached = append(log.reached, i)
			if i < n {
				return status.Error(codes.Unavailable, "overloaded")
			}
			return nil
		})
	}
	return log
}

func (l *attemptLog) want(t *testing.T, want ...int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.reached, want) {
		t.Errorf("attempts reached %v, want %v", l.reached, want)
	}
	l.reached = nil
}

func TestRetriesGoToTheRingSuccessor(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 4))
	c := dialRetrying(t, `{"retryElsewhere":true}`, 5, testkit.EndpointsOf(servers...))
	ctx, log := testkit.WithArgs(t.Context(), "key"), refuse(servers, 1)
	want := consistenthash.Route{Key: "key", Owner: servers[0].Addr, Backend: servers[1].Addr, Reason: consistenthash.ReasonRetry}

	var route consistenthash.Route
	report := consistenthash.ReportRoute(&route)
	for name, call := range map[string]func() string{
		"unary":            func() string { return c.mustCall(ctx, report) },
		"server streaming": func() string { return c.openStream(ctx, nil, report) },
		"duplex":           func() string { return c.openDuplex(ctx, report) },
	} {
		for range 20 {
			if got := call(); got != want.Backend || route != want {
				t.Fatalf("%s: reached %s by %+v, want %+v", name, got, route, want)
			}
			log.want(t, 0, 1)
		}
	}
	newScraper(t, c.Target()).want(60, "picks_total", "reason=retry", "backend="+want.Backend)
}

func TestRetriesStartOverOnceAllWereTried(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 4))
	c := dialRetrying(t, `{"retryElsewhere":true}`, 5, testkit.EndpointsOf(servers...))
	servers[1].Kill()
	c.awaitReady(3)
	log := refuse(servers, 4)
	_, err := c.call("key")
	wantError(t, err, codes.Unavailable, "overloaded")
	log.want(t, 0, 2, 3, 0, 2)
}

func TestRetriesOfAKeylessCallAvoidTriedBackends(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	c := dialRetrying(t, `{"retryElsewhere":true}`, 3, testkit.EndpointsOf(servers...))
	refuse(servers, 2)
	for range 30 {
		c.mustCall(t.Context())
	}
}

func TestRetriesStayWithTheOwnerUnlessSteered(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 3))
	log := refuse(servers, 1)
	for name, tc := range map[string]struct {
		config   string
		options  []grpc.DialOption
		warnings int
	}{
		"default":        {`{}`, consistenthash.DialOptions(), 0},
		"failover none":  {`{"retryElsewhere":true,"failover":"none"}`, consistenthash.DialOptions(), 1},
		"no DialOptions": {`{"retryElsewhere":true}`, nil, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := dialWith(t, serviceConfig(tc.config, 3), testkit.EndpointsOf(servers...), tc.options...).awaitReady(3)
			_, err := c.call("key")
			wantError(t, err, codes.Unavailable, "overloaded")
			log.want(t, 0, 0, 0)
			if got := c.snapshot().Warnings; len(got) != tc.warnings {
				t.Errorf("warnings = %q", got)
			}
		})
	}
}

func TestFailoverNoneNamesTheOwnerThatIsDown(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 3))
	c := dialRetrying(t, `{"failover":"none","retryElsewhere":true}`, 3, testkit.EndpointsOf(servers...))
	log := refuse(servers, 0)
	servers[0].Kill()
	c.awaitReady(2)

	route := consistenthash.Route{Key: "stale"}
	_, err := c.call("key", consistenthash.ReportRoute(&route))
	wantError(t, err, codes.Unavailable, "the key's owner is down", servers[0].Addr)
	log.want(t)
	if route != (consistenthash.Route{}) {
		t.Errorf("route = %+v, want none", route)
	}
	newScraper(t, c.Target()).want(3, "failed_picks_total", "cause=owner_down")

	servers[0].Restart(t)
	if got, err := c.call("key", grpc.WaitForReady(true)); got != servers[0].Addr {
		t.Errorf("reached %q, %v", got, err)
	}
}
