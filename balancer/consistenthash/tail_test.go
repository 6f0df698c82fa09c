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
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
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

// pickedLoad is load for a policy with no transport, which makes 10,000 calls quick.
// Each call takes usualTime, but for those to one of the seven backends.
func pickedLoad(t *testing.T, n int, gap, oddTime time.Duration, oddErr error) (toOdd int) {
	c, addresses := newChannel(t, `{"owners":3}`), fakechannel.Addresses(7)
	mustUpdate(t, c, addresses...)
	for _, key := range testkit.Keys(n) {
		pick := balancer.PickInfo{Ctx: consistenthash.WithKey(t.Context(), key), FullMethodName: fakechannel.Method}
		result, err := c.State().Picker.Pick(pick)
		testkit.Must(t, err)
		took, info := usualTime, balancer.DoneInfo{BytesSent: true, BytesReceived: true}
		if fakechannel.AddressOf(result) == addresses[0] {
			toOdd++
			took, info.Err = oddTime, oddErr
		}
		if gap == 0 {
			time.Sleep(took)
			result.Done(info)
		} else {
			time.AfterFunc(took, func() { result.Done(info) })
			time.Sleep(gap)
		}
	}
	return toOdd
}

func TestSlowOrFailingOwnerIsAvoided(t *testing.T) {
	for name, tc := range map[string]struct {
		calls     int
		gap, took time.Duration
		err       error
		wantUnder int
	}{
		"slow, at 1,000 calls a second": {10_000, time.Millisecond, slowTime, nil, 100},
		"slow, one call after another":  {10_000, 0, slowTime, nil, 100},
		"slow, at 5 calls a second":     {2000, 200 * time.Millisecond, slowTime, nil, 60},
		"unavailable at once":           {10_000, time.Millisecond, time.Microsecond, status.Error(codes.Unavailable, ""), 200},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := pickedLoad(t, tc.calls, tc.gap, tc.took, tc.err)
				t.Logf("it got %d of %d calls", got, tc.calls)
				if got >= tc.wantUnder || got == 0 {
					t.Errorf("want some, but under %d", tc.wantUnder)
				}
			})
		})
	}
}

func TestRestingOwnerIsShownAndRegainsItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const gap = 10 * time.Millisecond
		f := newTimedFleet(t, testkit.ServiceConfig(`{"owners":3}`)).connected()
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
		if got := f.load(500, gap); got.slow > 25 {
			t.Errorf("%d of 500 calls were slow", got.slow)
		}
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

// openStreams opens n streams with different keys, and returns how many each server took.
// They last until they fail, or for the lifetime.
func (f *timedFleet) openStreams(n int, lifetime time.Duration) map[string]int {
	takenBy := map[string]int{}
	for _, key := range testkit.Keys(n) {
		ctx := consistenthash.WithKey(testkit.Within(f.t, lifetime), key)
		stream, err := testpb.NewTestServiceClient(f.conn).StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})
		testkit.Must(f.t, err)
		if response, err := stream.Recv(); err == nil {
			takenBy[string(response.GetPayload().GetBody())]++
			go func() { _, _ = stream.Recv() }()
		}
	}
	return takenBy
}

// A stream gives no good answer while it lasts, so it cannot end a rest.
func TestOwnerOfStreamsIsNotShunned(t *testing.T) {
	const streams = 140
	for name, before := range map[string]func(*timedFleet, *testkit.Server){
		"after a restart has cut them": func(f *timedFleet, s *testkit.Server) {
			f.openStreams(streams, time.Hour)
			time.Sleep(time.Minute)
			s.Kill()
			restarted := f.network.Serve(f.t, s.Addr)
			f.answerAfter(restarted, usualTime, nil)
			time.Sleep(3 * time.Second)
		},
		"after they have reached their deadlines": func(f *timedFleet, _ *testkit.Server) {
			f.openStreams(streams, time.Minute)
			time.Sleep(time.Minute + time.Second)
		},
		"after it has refused them": func(f *timedFleet, s *testkit.Server) {
			f.answerAfter(s, 0, status.Error(codes.Unavailable, ""))
			f.openStreams(streams, time.Hour)
			f.answerAfter(s, usualTime, nil)
			time.Sleep(10 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newTimedFleet(t, testkit.ServiceConfig(`{"owners":3}`)).connected()
				before(f, f.servers[1])
				takenBy := f.openStreams(streams, time.Hour)
				for _, b := range f.snapshot().Backends {
					if b.Resting || takenBy[b.ID] < streams/7/2 {
						t.Errorf("Resting is %v for %s, and the streams went to %v", b.Resting, b.ID, takenBy)
					}
				}
			})
		})
	}
}
