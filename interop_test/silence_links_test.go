package interop

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// These tests hold up a connection to a server that is alive. No call may fail, since
// none would under round_robin.

// openWithStream returns a channel with a stream to the victim, and a count of the times that it is told to move.
func (f *faultyFleet) openWithStream(options ...grpc.DialOption) (*client, *atomic.Int32) {
	c := f.open(defaults, append(options, consistenthash.DialOptions()...)...)
	var moves atomic.Int32
	c.openStream(testkit.WithArgs(f.t.Context(), "key"), nil, countMoves(&moves))
	return c, &moves
}

func TestLargeRepliesOnASlowLinkChangeNothing(t *testing.T) {
	pad := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		response, err := handle(ctx, request)
		response.(*testpb.SimpleResponse).Payload = &testpb.Payload{Body: make([]byte, 3<<20)}
		return response, err
	}
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		f.SetBandwidth(f.victim, 1_000_000/8)
		c, moves := f.openWithStream()
		if astray := f.callTogether(c, 2, 2*time.Minute); astray > 0 || moves.Load() > 0 {
			t.Errorf("%d calls went astray, and the stream was told %d times", astray, moves.Load())
		}
		f.wantNothingHappened(c)
	}, grpc.UnaryInterceptor(pad))
}

func TestSlowUploadFailsNoCall(t *testing.T) {
	for name, options := range map[string][]grpc.ServerOption{
		"usual windows": nil,
		// The server then says nothing for 25 s at a time.
		"large windows": {grpc.StaticConnWindowSize(1 << 20), grpc.StaticStreamWindowSize(1 << 20)},
	} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
				f.SetBandwidth(f.victim, 10_000)
				c, moves := f.openWithStream()
				var upload sync.WaitGroup
				upload.Go(func() {
					request := &testpb.SimpleRequest{Payload: &testpb.Payload{Body: make([]byte, 600_000)}}
					if _, err := testpb.NewTestServiceClient(c).UnaryCall(testkit.WithArgs(t.Context(), "key"), request); err != nil {
						t.Errorf("the upload: %v", err)
					}
				})
				// The first call may be sent behind the whole upload, which takes a minute.
				got := f.offer(c, workload{perSecond: 1, lasts: time.Minute, deadline: 2 * time.Minute, keys: onlyKey})
				upload.Wait()
				if got.failed+got.offOwner > 0 || moves.Load() > 0 || f.servers[0].Connections() > 2 {
					t.Errorf("%v, with %d moves and %d connections", got, moves.Load(), f.servers[0].Connections())
				}
			}, options...)
		})
	}
}

func TestStalledConnectionIsPassedAndThenUsedAgain(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c, moves := f.openWithStream()
		time.AfterFunc(25*time.Second, f.Stall(f.victim))
		// Calls that can wait outlast the stall, and calls that cannot are moved off it in time.
		var brief sync.WaitGroup
		brief.Go(func() {
			if got := f.offer(c, workload{perSecond: 5, lasts: 40 * time.Second, deadline: time.Second, keys: onlyKey}); got.lastFailed > failingTime {
				t.Errorf("with short deadlines: %v", got)
			}
		})
		got := f.offer(c, workload{perSecond: 5, lasts: 40 * time.Second, deadline: 30 * time.Second, keys: onlyKey})
		brief.Wait()
		pass(10 * time.Minute)
		if got.failed+got.offOwner > 0 || moves.Load() > 0 || f.servers[0].Connections() != 2 {
			t.Errorf("%v, with %d moves and %d connections", got, moves.Load(), f.servers[0].Connections())
		}
	})
}

func TestEachHalfOpenConnectionIsPassedAsFastAsTheFirst(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		for range 3 {
			f.Forget(f.victim)
			got := f.offer(c, workload{perSecond: 4, lasts: time.Minute, deadline: time.Second, keys: onlyKey})
			if got.failed == 0 || got.lastFailed > failingTime || got.offOwner > 0 {
				t.Error(got)
			}
		}
	})
}

func TestHandlerThatBlocksItsServerFailsNoCall(t *testing.T) {
	for _, servers := range []int{1, 2} {
		withFaults(t, servers, func(t *testing.T, f *faultyFleet) {
			c := f.open(defaults)
			block := sync.OnceFunc(func() { time.AfterFunc(8*time.Second, f.Freeze(f.victim)) })
			f.servers[0].OnCall(func(context.Context) error { block(); return nil })
			got := f.offer(c, workload{perSecond: 10, lasts: 20 * time.Second, deadline: 10 * time.Second, keys: onlyKey})
			if got.failed > 0 || got.lastOffOwner > 8*time.Second {
				t.Errorf("%d servers: %v", servers, got)
			}
		})
	}
}

func TestShortPauseMovesNoKeyAndTellsNoStream(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c, moves := f.openWithStream()
		time.AfterFunc(3*time.Second, f.Freeze(f.victim))
		got := f.offer(c, workload{perSecond: 10, lasts: 10 * time.Second, deadline: 5 * time.Second, keys: onlyKey})
		pass(10 * time.Minute)
		if got.failed+got.offOwner > 0 || moves.Load() > 0 {
			t.Errorf("%v, with %d moves", got, moves.Load())
		}
	})
}

// oneConnectionEach returns dialers for a server that allows a client one connection.
func (f *faultyFleet) oneConnectionEach() map[string]grpc.DialOption {
	var dialled atomic.Bool
	limit := func(second func(context.Context) (net.Conn, error)) grpc.DialOption {
		return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			if address == f.victim && dialled.Swap(true) {
				return second(ctx)
			}
			return f.Dial(ctx, address)
		})
	}
	f.Serve(f.t, "doorman:1")
	return map[string]grpc.DialOption{
		"refuses": limit(func(context.Context) (net.Conn, error) { return nil, errors.New("one connection each") }),
		"greets and hangs up": limit(func(ctx context.Context) (net.Conn, error) {
			conn, err := f.Dial(ctx, "doorman:1")
			if err == nil {
				time.AfterFunc(100*time.Millisecond, func() { _ = conn.Close() })
			}
			return conn, err
		}),
	}
}

func TestServerThatAllowsOneConnectionFailsOnlyAfterALongSilence(t *testing.T) {
	for _, name := range []string{"refuses", "greets and hangs up"} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
				c := f.open(testkit.ServiceConfig(`{"failover":"none"}`), f.oneConnectionEach()[name])
				time.AfterFunc(8*time.Second, f.Freeze(f.victim))
				if got := f.offer(c, workload{perSecond: 10, lasts: 20 * time.Second, deadline: 10 * time.Second, keys: onlyKey}); got.failed > 0 {
					t.Errorf("in a pause of 8 s: %v", got)
				}

				thaw, frozenAt := f.Freeze(f.victim), time.Now()
				c.callBriefly("key")
				pass(failingTime)
				_, err := c.call("key")
				wantError(t, err, codes.Unavailable, "the key's owner is down")
				if got := time.Since(frozenAt).Round(time.Second); got != 20*time.Second {
					t.Errorf("it failed after %v", got)
				}
				pass(5 * time.Minute)
				thaw()
				pass(time.Millisecond)
				c.wantServer(f.victim)
			})
		})
	}
}
