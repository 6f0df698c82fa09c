package consistenthash_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	usualTime = 3 * time.Millisecond
	slowTime  = 250 * time.Millisecond
)

// A timedFleet is seven servers that take usualTime, and a channel to them, on a
// simulated clock.
type timedFleet struct {
	t        *testing.T
	network  *memnet.Faulty
	servers  []*testkit.Server
	list     resolver.State
	resolver *manual.Resolver
	conn     *grpc.ClientConn
	received atomic.Int64 // by all the servers
}

func newTimedFleet(t *testing.T, serviceConfig string, options ...grpc.DialOption) *timedFleet {
	f := &timedFleet{t: t, network: memnet.NewFaulty(t), resolver: manual.NewBuilderWithScheme("timed")}
	for i := range 7 {
		f.servers = append(f.servers, f.network.Serve(t, fmt.Sprintf("server-%d:1", i)))
		f.answerAfter(f.servers[i], usualTime, nil)
		f.list.Endpoints = append(f.list.Endpoints, testkit.EndpointAt(f.servers[i].Addr))
	}
	f.resolver.InitialState(f.list)
	// Faults cost a relay for each connection, so only the first server can have them.
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		if address == f.servers[0].Addr {
			return f.network.Dial(ctx, address)
		}
		return f.network.Net.Dial(ctx, address)
	}
	options = append(options, grpc.WithContextDialer(dial), grpc.WithResolvers(f.resolver))
	f.conn = testkit.Dial(t, fmt.Sprint("timed:///fleet-", timedFleets.Add(1)), serviceConfig, options...)
	return f
}

var timedFleets atomic.Int64

// connected waits until the channel has connected to every server.
func (f *timedFleet) connected() *timedFleet {
	f.conn.Connect()
	synctest.Wait()
	return f
}

func (f *timedFleet) answerAfter(s *testkit.Server, d time.Duration, err error) {
	s.OnCall(func(ctx context.Context) error {
		f.received.Add(1)
		if d > 0 {
			select {
			case <-time.After(d):
			case <-ctx.Done():
			}
		}
		return err
	})
}

func (f *timedFleet) snapshot() consistenthash.Snapshot {
	for _, s := range consistenthash.Snapshots() {
		if s.Target == f.conn.Target() {
			return s
		}
	}
	f.t.Fatal("the channel has no snapshot")
	return consistenthash.Snapshot{}
}

// A tally is what came of many calls.
type tally struct {
	slow, failed int
	longest      time.Duration
	answeredBy   map[string]int
}

// load makes n calls with different keys and a deadline of a second. It starts one
// after each gap, or with no gap as soon as the last has ended.
func (f *timedFleet) load(n int, gap time.Duration) tally {
	result := tally{answeredBy: map[string]int{}}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, key := range testkit.Keys(n) {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(consistenthash.WithKey(f.t.Context(), key), time.Second)
			defer cancel()
			began := time.Now()
			server, err := testkit.Call(ctx, f.conn)
			took := time.Since(began)
			mu.Lock()
			defer mu.Unlock()
			result.answeredBy[server]++
			result.longest = max(result.longest, took)
			if took >= slowTime {
				result.slow++
			}
			if err != nil {
				result.failed++
			}
		})
		if time.Sleep(gap); gap == 0 {
			calls.Wait()
		}
	}
	calls.Wait()
	return result
}

var threeOwners = testkit.ServiceConfig(`{"owners":3}`)

func TestSlowOwnerIsAvoided(t *testing.T) {
	for name, tc := range map[string]struct {
		calls    int
		gap      time.Duration
		mostSlow int
	}{
		"1,000 a second":    {10_000, time.Millisecond, 99},
		"one after another": {10_000, 0, 99},
		"5 a second":        {1000, 200 * time.Millisecond, 29},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newTimedFleet(t, threeOwners).connected()
				f.answerAfter(f.servers[1], slowTime, nil)
				got := f.load(tc.calls, tc.gap)
				t.Logf("%d of %d calls were slow", got.slow, tc.calls)
				if got.slow > tc.mostSlow || got.failed > 0 {
					t.Errorf("%d failed; want none, and at most %d slow", got.failed, tc.mostSlow)
				}
			})
		})
	}
}

func TestRestingOwnerIsShownAndRegainsItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const gap = 10 * time.Millisecond
		f := newTimedFleet(t, threeOwners).connected()
		slow := f.servers[1]
		wantResting := func(want bool) {
			t.Helper()
			for _, b := range f.snapshot().Backends {
				if b.Resting != (want && b.ID == slow.Addr) {
					t.Errorf("Resting is %v for %s", b.Resting, b.ID)
				}
			}
		}
		f.answerAfter(slow, slowTime, nil)
		f.load(500, gap)
		wantResting(true)
		testkit.Must(t, f.resolver.CC().UpdateState(resolver.State{Endpoints: f.list.Endpoints[1:]}))
		wantResting(true)
		testkit.Must(t, f.resolver.CC().UpdateState(f.list))

		f.answerAfter(slow, usualTime, nil)
		f.load(200, gap)
		wantResting(false)
		got := f.load(1000, gap).answeredBy[slow.Addr]
		t.Logf("from 2 s after its recovery, it answered %d of 1,000 calls", got)
		if rests := f.snapshot().Events["owner_rests"]; got < 90 || rests != 1 {
			t.Errorf("it rested %d times; want once, and then about a seventh of the calls", rests)
		}
	})
}

func TestOwnerThatFailsFastIsAvoided(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, threeOwners).connected()
		f.answerAfter(f.servers[1], 0, status.Error(codes.Unavailable, "broken"))
		got := f.load(10_000, time.Millisecond)
		t.Logf("%d of 10,000 calls failed", got.failed)
		if got.failed >= 200 {
			t.Error("want under 200")
		}
	})
}

func TestSpeedMovesNoKeyFromItsOnlyOwnerOrItsZone(t *testing.T) {
	for _, config := range []string{
		`{"methods":[{"name":"/other.Service/","owners":3}]}`,
		`{"owners":2,"zone":"0"}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newTimedFleet(t, testkit.ServiceConfig(config)).connected()
			var zoned resolver.State
			for i, endpoint := range f.list.Endpoints {
				zoned.Endpoints = append(zoned.Endpoints, attr.SetZone(endpoint, fmt.Sprint(i%2)))
			}
			testkit.Must(t, f.resolver.CC().UpdateState(zoned))
			before := f.load(200, time.Millisecond).answeredBy
			f.answerAfter(f.servers[2], slowTime, nil)
			if after := f.load(200, 20*time.Millisecond).answeredBy; !maps.Equal(before, after) || after[f.servers[2].Addr] == 0 {
				t.Errorf("under %s, calls went to %v and then to %v", config, before, after)
			}
		})
	}
}
