package consistenthash_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

const hedgeDelay = 12 * time.Millisecond

// newHedgedFleet takes the config's other fields, each with a comma before it.
func newHedgedFleet(t *testing.T, fields string, later ...grpc.DialOption) *timedFleet {
	config := testkit.ServiceConfig(fmt.Sprintf(`{"hedge":{"delay":%q}%s}`, hedgeDelay, fields))
	return newTimedFleet(t, config, append(consistenthash.DialOptions(), later...)...)
}

// orderOf returns a context with a key, and that key's servers in their order.
func (f *timedFleet) orderOf(key string) (ctx context.Context, order []*testkit.Server) {
	view, err := consistenthash.NewView(consistenthash.Config{}, f.list.Endpoints)
	testkit.Must(f.t, err)
	for id := range view.Order(key) {
		order = append(order, f.servers[slices.Index(testkit.Addrs(f.servers), id)])
	}
	return consistenthash.WithKey(f.t.Context(), key), order
}

func (f *timedFleet) wantHedges(sent, won uint64) {
	f.t.Helper()
	if got := f.snapshot().Events; got["hedges_sent"] != sent || got["hedges_won"] != won {
		f.t.Errorf("%d hedges were sent and %d won; want %d and %d", got["hedges_sent"], got["hedges_won"], sent, won)
	}
}

func TestHedgeHidesAFrozenServer(t *testing.T) {
	// With one owner, the budget matters, and so the rate of calls does.
	for owners, calls := range map[int]int{1: 5000, 3: 1000} {
		synctest.Test(t, func(t *testing.T) {
			f := newHedgedFleet(t, fmt.Sprint(`,"owners":`, owners)).connected()
			time.AfterFunc(500*time.Millisecond, func() { t.Cleanup(f.network.Freeze(f.servers[0].Addr)) })
			got := f.load(calls, 5*time.Second/time.Duration(calls))
			t.Logf("%d owners: %d failed, the longest took %v, and the counts are %v", owners, got.failed, got.longest, f.snapshot().Events)
			if got.failed > 0 || got.longest > 30*time.Millisecond || got.longest <= hedgeDelay {
				t.Error("want no failure, and the longest between the delay and 30 ms")
			}
		})
	}
}

// The delay is too short for a cancelled copy to count as slow by the clock.
func TestOwnerThatLosesToHedgesRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, testkit.ServiceConfig(`{"owners":3,"hedge":{"delay":"4ms"}}`), consistenthash.DialOptions()...).connected()
		f.answerAfter(f.servers[1], slowTime, nil)
		got := f.load(300, 10*time.Millisecond)
		if events := f.snapshot().Events; got.slow > 0 || events["owner_rests"] != 1 || events["hedges_sent"] > 15 {
			t.Errorf("%d calls were slow, and the counts are %v", got.slow, events)
		}
	})
}

func TestHedgeMakesNoExtraCallWhenNothingIsWrong(t *testing.T) {
	for _, fields := range []string{"", `,"owners":3`, `,"connect":"lazy"`} {
		synctest.Test(t, func(t *testing.T) {
			f := newHedgedFleet(t, fields)
			if got := f.load(200, time.Millisecond); got.failed > 0 || f.received.Load() != 200 {
				t.Errorf("with %q, %d of 200 calls failed, and the servers got %d", fields, got.failed, f.received.Load())
			}
			f.wantHedges(0, 0)
		})
	}
}

func TestHedgesKeepToTheBudgetWhenEveryCallIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 1000
		f := newHedgedFleet(t, "").connected()
		for _, s := range f.servers {
			f.answerAfter(s, 50*time.Millisecond, nil)
		}
		got := f.load(calls, time.Millisecond)
		extra := f.received.Load() - calls
		t.Logf("%d calls made %d more", calls, extra)
		if got.failed > 0 || extra > calls/10+100 || extra < calls/10+90 {
			t.Errorf("%d failed; want none, and a tenth more calls and 100", got.failed)
		}
	})
}

// Their hedges cost nothing at first, since nothing had been sent.
func TestCallsThatWaitedAreNotAllSentTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 400
		f := newHedgedFleet(t, "")
		for _, s := range f.servers {
			f.answerAfter(s, 200*time.Millisecond, nil)
			if s != f.servers[1] {
				f.network.Delay(s.Addr, 100*time.Millisecond)
			}
		}
		got := f.load(calls, time.Microsecond)
		if extra := f.received.Load() - calls; got.failed > 0 || extra > calls/10+100 || extra == 0 {
			t.Errorf("%d calls failed, and the servers got %d more than were made", got.failed, extra)
		}
	})
}

func TestFirstAnswerWins(t *testing.T) {
	const ms, never = time.Millisecond, time.Hour
	unavailable, notFound := status.Error(codes.Unavailable, ""), status.Error(codes.NotFound, "")
	type answer struct {
		after time.Duration
		err   error
	}
	for name, tc := range map[string]struct {
		answers   [2]answer
		winner    int
		took      time.Duration
		sent, won uint64
	}{
		"the first, in time":            {[2]answer{{11 * ms, nil}, {ms, nil}}, 0, 11 * ms, 0, 0},
		"the first, late":               {[2]answer{{20 * ms, nil}, {never, nil}}, 0, 20 * ms, 1, 0},
		"the first, with an error":      {[2]answer{{20 * ms, notFound}, {never, nil}}, 0, 20 * ms, 1, 0},
		"the first, unavailable early":  {[2]answer{{ms, unavailable}, {ms, nil}}, 0, ms, 0, 0},
		"the first, past unavailable":   {[2]answer{{20 * ms, nil}, {ms, unavailable}}, 0, 20 * ms, 1, 0},
		"the second":                    {[2]answer{{never, nil}, {ms, nil}}, 1, 13 * ms, 1, 1},
		"the second, with an error":     {[2]answer{{never, nil}, {ms, notFound}}, 1, 13 * ms, 1, 1},
		"the second, past unavailable":  {[2]answer{{20 * ms, unavailable}, {20 * ms, nil}}, 1, 32 * ms, 1, 1},
		"neither, and so the first one": {[2]answer{{20 * ms, unavailable}, {20 * ms, unavailable}}, 0, 32 * ms, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newHedgedFleet(t, "").connected()
				ctx, order := f.orderOf("key")
				var running atomic.Int32
				for i, answer := range tc.answers {
					order[i].OnCall(func(ctx context.Context) error {
						running.Add(1)
						defer running.Add(-1)
						from := metadata.Pairs("from", order[i].Addr)
						_, _ = grpc.SendHeader(ctx, from), grpc.SetTrailer(ctx, from)
						select {
						case <-time.After(answer.after):
						case <-ctx.Done():
						}
						return answer.err
					})
				}

				var header, trailer metadata.MD
				var reached peer.Peer
				var route consistenthash.Route
				var finishes []error
				began := time.Now()
				server, err := testkit.Call(ctx, f.conn, grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&reached),
					consistenthash.ReportRoute(&route), grpc.OnFinish(func(err error) { finishes = append(finishes, err) }))
				took := time.Since(began)
				synctest.Wait()

				winner, wantErr := order[tc.winner].Addr, tc.answers[tc.winner].err
				if status.Code(err) != status.Code(wantErr) || err == nil && server != winner || took != tc.took {
					t.Errorf("%q answered with %v after %v; want %s with %v after %v", server, err, took, winner, wantErr, tc.took)
				}
				seen := slices.Concat(header["from"], trailer["from"], []string{reached.Addr.String(), route.Backend})
				if !slices.Equal(seen, slices.Repeat([]string{winner}, 4)) {
					t.Errorf("the header, trailer, peer and route name %q; want %s", seen, winner)
				}
				if len(finishes) != 1 || !errors.Is(finishes[0], err) || running.Load() != 0 {
					t.Errorf("OnFinish heard %v, and %d handlers are still running", finishes, running.Load())
				}
				f.wantHedges(tc.sent, tc.won)
			})
		})
	}
}

func TestHedgeKeepsToFailoverAndTheShard(t *testing.T) {
	for name, tc := range map[string]struct {
		fields      string
		shardSize   int
		secondIsOut bool
		want        int // the place of the server that answers
	}{
		"no limit":                   {want: 1},
		"past one that is down":      {secondIsOut: true, want: 2},
		"a lazy channel":             {fields: `,"connect":"lazy"`, want: 1},
		"retryElsewhere":             {fields: `,"retryElsewhere":true`, want: 1},
		"no failover":                {fields: `,"failover":"none"`},
		"a limit":                    {fields: `,"failoverLimit":1`, want: 1},
		"a limit that is used up":    {fields: `,"failoverLimit":1`, secondIsOut: true},
		"a method that turns it off": {fields: `,"methods":[{"name":"/grpc.testing.TestService/","hedge":false}]`},
		"a shard":                    {shardSize: 2, want: 1},
		"a shard that is used up":    {shardSize: 2, secondIsOut: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var copies atomic.Int32
				count := func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn,
					invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
				) error {
					copies.Add(1)
					return invoke(ctx, method, request, reply, cc, opts...)
				}
				f := newHedgedFleet(t, tc.fields, grpc.WithChainUnaryInterceptor(count)).connected()
				ctx, order := f.orderOf("key")
				if tc.shardSize > 0 {
					ctx, order = consistenthash.WithShard(ctx, "tenant", tc.shardSize), nil
					view, err := consistenthash.ViewOf(ctx, f.conn)
					testkit.Must(t, err)
					for id := range view.ForShard("tenant", tc.shardSize).Order("key") {
						order = append(order, f.servers[slices.Index(testkit.Addrs(f.servers), id)])
					}
				}
				f.answerAfter(order[0], slowTime, nil)
				if tc.secondIsOut {
					order[1].Kill()
					time.Sleep(time.Second)
				}
				server, err := testkit.Call(ctx, f.conn)
				if server != order[tc.want].Addr || int(copies.Load()) != 1+min(tc.want, 1) {
					t.Errorf("%q answered with the error %v, after %d copies; want %s", server, err, copies.Load(), order[tc.want].Addr)
				}
			})
		})
	}
}

func TestAimedCallsAndStreamsAreNotHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newHedgedFleet(t, "").connected()
		ctx, order := f.orderOf("key")
		f.answerAfter(order[0], slowTime, nil)
		_, err := testkit.Call(consistenthash.WithBackend(ctx, order[0].Addr), f.conn)
		testkit.Must(t, err)
		stream, err := testpb.NewTestServiceClient(f.conn).StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})
		testkit.Must(t, err)
		_, err = stream.Recv()
		if err != nil || f.received.Load() != 2 {
			t.Errorf("the servers got %d calls, and the stream's error is %v", f.received.Load(), err)
		}
	})
}

func TestFirstCallOfAChannelIsHedgedOnceUnderRepeatedDialOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newHedgedFleet(t, "", consistenthash.DialOptions()...)
		ctx, order := f.orderOf("key")
		f.answerAfter(order[0], slowTime, nil)
		f.answerAfter(order[1], 100*time.Millisecond, nil)
		for _, opts := range [][]grpc.CallOption{nil, {consistenthash.ReportRoute(new(consistenthash.Route))}} {
			if server, err := testkit.Call(ctx, f.conn, opts...); server != order[1].Addr {
				t.Errorf("%q answered with the error %v; want %s", server, err, order[1].Addr)
			}
		}
		f.wantHedges(2, 2)
	})
}

func TestHedgedCallEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newHedgedFleet(t, "").connected()
		for _, s := range f.servers {
			f.answerAfter(s, time.Hour, nil)
		}
		ctx, cancel := context.WithCancel(consistenthash.WithKey(t.Context(), "key"))
		time.AfterFunc(time.Second, cancel)
		if _, err := testkit.Call(ctx, f.conn); status.Code(err) != codes.Canceled {
			t.Errorf("error = %v", err)
		}
		f.wantHedges(1, 0)
	})
}

func TestPanicInTheSecondCopyReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var copies atomic.Int32
		panicky := func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn,
			invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
		) error {
			if copies.Add(1) == 2 {
				panic("a bug")
			}
			return invoke(ctx, method, request, reply, cc, opts...)
		}
		f := newHedgedFleet(t, "", grpc.WithChainUnaryInterceptor(panicky)).connected()
		ctx, order := f.orderOf("key")
		f.answerAfter(order[0], slowTime, nil)
		defer func() {
			if got := recover(); got != "a bug" {
				t.Errorf("recovered %v", got)
			}
		}()
		_, _ = testkit.Call(ctx, f.conn)
	})
}

func TestHedgeWithoutDialOptionsWarns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, testkit.ServiceConfig(`{"hedge":{"delay":"1ms"}}`))
		got, warnings := f.load(10, 0), f.snapshot().Warnings
		if got.failed > 0 || len(warnings) != 1 || !strings.Contains(warnings[0], "hedge has no effect until consistenthash.DialOptions()") {
			t.Errorf("%d calls failed, and the warnings are %q", got.failed, warnings)
		}
		synctest.Wait()
		if logged := errorLog.Of(f.conn.Target()); len(logged) != 1 {
			t.Errorf("the log has %q; want the warning once", logged)
		}
	})
}

var errorLog = testkit.KeepErrors()
