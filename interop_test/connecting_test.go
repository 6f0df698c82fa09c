package interop

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// A timedFleet is real servers in memory, for a test on a synctest clock.
type timedFleet struct {
	memnet.Net
	t       *testing.T
	servers []*testkit.Server
}

// newTimedFleet starts n servers, of which the i-th takes delay(i) to connect to.
func newTimedFleet(t *testing.T, n int, delay func(i int) time.Duration, options ...grpc.ServerOption) *timedFleet {
	f := &timedFleet{t: t}
	for i := range n {
		s := f.Serve(t, fmt.Sprintf("server-%d:1", i), options...)
		f.Delay(s.Addr, delay(i))
		f.servers = append(f.servers, s)
	}
	return f
}

func always(delay time.Duration) func(int) time.Duration {
	return func(int) time.Duration { return delay }
}

func (f *timedFleet) dial(serviceConfig string, endpoints []resolver.Endpoint, options ...grpc.DialOption) *client {
	options = append(options, f.DialOption(), grpc.WithReadBufferSize(memnet.BufferSize), grpc.WithWriteBufferSize(memnet.BufferSize))
	c := dialWith(f.t, serviceConfig, endpoints, options...)
	c.Connect()
	return c
}

// pass lets d go by on the synctest clock.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// callTotals is what became of some calls.
type callTotals struct {
	failed, offOwner int
	longest          time.Duration
}

// timedCalls makes n calls, each with its own key, starting one after each gap.
func (f *timedFleet) timedCalls(c *client, n int, gap, deadline time.Duration) (totals callTotals) {
	var wg sync.WaitGroup
	var mu sync.Mutex
	model := modelOf(f.servers...)
	for _, key := range testkit.Keys(n) {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(consistenthash.WithKey(f.t.Context(), key), deadline)
			defer cancel()
			started := time.Now()
			server, err := testkit.Call(ctx, c.ClientConn)
			mu.Lock()
			defer mu.Unlock()
			totals.longest = max(totals.longest, time.Since(started))
			if err != nil {
				totals.failed++
			} else if server != model.Owner(key) {
				totals.offOwner++
			}
		})
		time.Sleep(gap)
	}
	wg.Wait()
	return totals
}

func TestColdStartSendsEachCallToItsOwner(t *testing.T) {
	slow := func(i int) time.Duration { return 550*time.Millisecond + time.Duration(i)*time.Millisecond/2 }
	for name, tc := range map[string]struct {
		config   string
		backends int
		delay    func(int) time.Duration
		deadline time.Duration
	}{
		"all slower than the grace": {`{}`, 200, slow, time.Minute},
		"with short deadlines":      {`{}`, 200, slow, time.Second},
		"lazy":                      {`{"connect":"lazy"}`, 200, slow, time.Minute},
		"one after another":         {`{}`, 200, func(i int) time.Duration { return time.Duration(i) * 20 * time.Millisecond }, time.Minute},
		"one quick among slow":      {`{}`, 200, func(i int) time.Duration { return time.Duration(min(i, 1)) * slow(i) }, time.Minute},
		"the first at once":         {`{}`, 5, func(i int) time.Duration { return time.Duration(i) * time.Second }, time.Minute},
		"a second apart":            {`{}`, 5, func(i int) time.Duration { return time.Duration(i+1) * time.Second }, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newTimedFleet(t, tc.backends, tc.delay)
				c := f.dial(testkit.ServiceConfig(tc.config), testkit.EndpointsOf(f.servers...))
				if got := f.timedCalls(c, 500, 0, tc.deadline); got.failed+got.offOwner > 0 {
					t.Errorf("of 500 calls: %+v", got)
				}
			})
		})
	}
}

func TestSlowReconnectOfAllSendsEachCallToItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, 20, func(i int) time.Duration { return time.Duration(550+5*i) * time.Millisecond })
		c := f.dial(testkit.ServiceConfig(`{}`), testkit.EndpointsOf(f.servers...))
		pass(2 * time.Second)
		for _, s := range f.servers {
			f.Serve(t, s.Addr)
			s.Kill()
		}
		synctest.Wait()
		if got := f.timedCalls(c, 200, 0, time.Minute); got.failed+got.offOwner > 0 {
			t.Errorf("of 200 calls: %+v", got)
		}
	})
}

func TestBlackHoleAmongQuickBackendsCostsOneGrace(t *testing.T) {
	for _, config := range []string{`{}`, `{"connect":"lazy"}`} {
		synctest.Test(t, func(t *testing.T) {
			f := newTimedFleet(t, 10, always(5*time.Millisecond))
			f.Delay(f.servers[0].Addr, memnet.Never)
			c := f.dial(testkit.ServiceConfig(config), testkit.EndpointsOf(f.servers...))
			got := f.timedCalls(c, 100, 0, time.Minute)
			if got.failed > 0 || got.offOwner == 0 || got.longest < 500*time.Millisecond || got.longest > 520*time.Millisecond {
				t.Errorf("%s: %+v", config, got)
			}
		})
	}
}

func TestJoiningBackendFailsNoCallWithAShortDeadline(t *testing.T) {
	for name, delay := range map[string]time.Duration{"slow": 300 * time.Millisecond, "black hole": memnet.Never} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newTimedFleet(t, 5, always(0))
				c := f.dial(testkit.ServiceConfig(`{}`), testkit.EndpointsOf(f.servers[:4]...))
				pass(time.Second)
				f.Delay(f.servers[4].Addr, delay)
				c.mustUpdate(testkit.EndpointsOf(f.servers...)...)
				got := f.timedCalls(c, 1000, time.Millisecond, 100*time.Millisecond)
				if got.failed > 0 || got.offOwner == 0 || got.longest > 50*time.Millisecond {
					t.Errorf("of 1000 calls: %+v", got)
				}
			})
		})
	}
}

// greetAndHangUp sends each client an empty HTTP/2 SETTINGS frame, and closes
// the connection a moment later.
func greetAndHangUp(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = conn.Write([]byte{0, 0, 0, 4, 0, 0, 0, 0, 0})
		_ = conn.SetReadDeadline(time.Now().Add(2 * time.Millisecond))
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}
}

func TestServerThatKeepsHangingUpLosesAboutWhatRoundRobinDoes(t *testing.T) {
	failed := func(serviceConfig string) (n int) {
		synctest.Test(t, func(t *testing.T) {
			f := newTimedFleet(t, 3, always(21*time.Millisecond))
			go greetAndHangUp(f.Listen(t, f.servers[0].Addr))
			n = f.timedCalls(f.dial(serviceConfig, testkit.EndpointsOf(f.servers...)), 600, 5*time.Millisecond, time.Minute).failed
		})
		return n
	}
	// Each of round_robin's pickers starts at random, so one run can be lucky.
	const roundRobin = `{"loadBalancingConfig":[{"round_robin":{}}]}`
	peer := max(failed(roundRobin), failed(roundRobin), failed(roundRobin), failed(roundRobin))
	for _, config := range []string{`{}`, `{"connect":"lazy"}`} {
		own := failed(testkit.ServiceConfig(config))
		t.Logf("%s: %d of 600 calls failed, and %d with round_robin", config, own, peer)
		if peer == 0 || own > 3*peer {
			t.Fail()
		}
	}
}

func recycleEvery(age time.Duration) grpc.ServerOption {
	return grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: age})
}

func TestRecycledConnectionsFailNoCallAndMoveNone(t *testing.T) {
	for _, config := range []string{`{}`, `{"connect":"lazy"}`} {
		synctest.Test(t, func(t *testing.T) {
			f := newTimedFleet(t, 5, always(10*time.Millisecond), recycleEvery(200*time.Millisecond))
			c := f.dial(testkit.ServiceConfig(config), testkit.EndpointsOf(f.servers...))
			if got := f.timedCalls(c, 2000, 2*time.Millisecond, 100*time.Millisecond); got.failed+got.offOwner > 0 {
				t.Errorf("%s: of 2000 calls: %+v", config, got)
			}
			if slices.ContainsFunc(f.servers, func(s *testkit.Server) bool { return s.Connections() < 10 }) {
				t.Errorf("%s: a server did not recycle its connections", config)
			}
		})
	}
}

func TestRerouteFindsAnUntriedBackendWhileAllConnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, 2, always(memnet.Never))
		view, err := consistenthash.ViewOf(t.Context(), f.dialRetrying(`{"retryElsewhere":true}`, 2, testkit.EndpointsOf(f.servers...)).ClientConn)
		testkit.Must(t, err)
		for _, key := range append(make([]string, 20), sampleKeys...) {
			if got := view.Reroute(key, []string{f.servers[0].Addr}); got.Backend != f.servers[1].Addr {
				t.Fatalf("key %q is rerouted as %+v", key, got)
			}
		}
	})
}

func TestWaitingCallsShareFewNewPickers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, 200, func(i int) time.Duration { return time.Duration(min(i, 1)) * memnet.Never })
		c := f.dial(`{"loadBalancingConfig":[{"test_counting":{"connectGrace":"10s"}}]}`, testkit.EndpointsOf(f.servers...))
		synctest.Wait()
		before := pickersPublished.Load()
		if got := f.timedCalls(c, 1000, 400*time.Microsecond, time.Second); got.failed > 0 {
			t.Errorf("of 1000 calls: %+v", got)
		}
		// No connection changes its state, so each picker is for calls that stop waiting.
		// Their deadlines are spread over 400 ms, which is too far for one to serve all.
		if got := pickersPublished.Load() - before; got < 2 || got > 8 {
			t.Errorf("1000 waiting calls caused %d new pickers, want 2 to 8", got)
		}
	})
}
