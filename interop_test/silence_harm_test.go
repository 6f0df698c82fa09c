package interop

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// These tests hold the watchdog to leaving alone a backend that is alive.

// wantNothingHappened checks that the watchdog has done no more than ask.
func (f *faultyFleet) wantNothingHappened(c *client) {
	f.t.Helper()
	for _, s := range f.servers {
		if b := c.backend(s.Addr); s.Connections() != 1 || b.Silences > 0 {
			f.t.Errorf("%s has had %d connections and %d silences", s.Addr, s.Connections(), b.Silences)
		}
	}
}

// countMoves returns an OnMove option that counts.
func countMoves(moves *atomic.Int32) grpc.CallOption {
	return consistenthash.OnMove(func(consistenthash.Route) { moves.Add(1) })
}

// callTogether makes n calls at once, and returns how many failed or left the victim.
func (f *faultyFleet) callTogether(c *client, n int, deadline time.Duration) int32 {
	var calls sync.WaitGroup
	var astray atomic.Int32
	for range n {
		calls.Go(func() {
			if got, _ := callWithin(testkit.WithArgs(f.t.Context(), "key"), c.ClientConn, deadline); got != f.victim {
				astray.Add(1)
			}
		})
	}
	calls.Wait()
	return astray.Load()
}

func TestSlowBackendKeepsItsKeysAndItsConnection(t *testing.T) {
	for _, deadline := range []time.Duration{time.Second, 10 * time.Second} {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			c := f.open(defaults)
			f.slowDown(6 * time.Second)
			got := f.offer(c, workload{perSecond: 10, lasts: time.Minute, deadline: deadline, keys: onlyKey})
			asks := f.asks.Load()
			if got.offOwner > 0 || deadline > 6*time.Second && got.failed > 0 || asks == 0 || asks > 2*60 {
				t.Errorf("deadline %v: %v, with %d asks", deadline, got, asks)
			}
			f.wantNothingHappened(c)
		}, noAcknowledgements)
	}
}

func TestBackendThatAnswersOnlyErrorsKeepsItsKeysAndItsConnection(t *testing.T) {
	for _, code := range []codes.Code{codes.Unavailable, codes.Internal, codes.DeadlineExceeded, codes.Canceled} {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			c := f.open(defaults)
			f.servers[0].OnCall(func(context.Context) error { return status.Error(code, "always") })
			got := f.offer(c, workload{perSecond: 10, lasts: 20 * time.Second, deadline: time.Second, keys: onlyKey})
			if got.failed != got.calls || f.asks.Load() > 0 {
				t.Errorf("%v: %v, with %d asks", code, got, f.asks.Load())
			}
			f.wantNothingHappened(c)
		})
	}
}

func TestFullServerKeepsItsKeysAndItsConnection(t *testing.T) {
	for name, tc := range map[string]struct{ takes, deadline time.Duration }{
		"calls take 6 s":      {6 * time.Second, 10 * time.Second},
		"calls never end":     {time.Hour, 0},
		"every call runs out": {time.Hour, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
				c := f.open(defaults)
				f.slowDown(tc.takes)
				got := f.offer(c, workload{perSecond: 5, lasts: 2 * time.Minute, deadline: tc.deadline, keys: onlyKey})
				if got.offOwner > 0 {
					t.Error(got)
				}
				f.wantNothingHappened(c)
			}, grpc.MaxConcurrentStreams(4))
		})
	}
}

// grpc-go strands a call that waits for a stream when its SubConn shuts down, for
// as long as any other stream of that connection is open.
func TestCallsQueuedAtAFullServerAreNotStranded(t *testing.T) {
	withFaults(t, 1, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		c.openStream(testkit.WithArgs(t.Context(), "key"), nil)
		f.slowDown(6 * time.Second)
		if got := f.callTogether(c, 300, time.Hour); got > 0 {
			t.Errorf("%d calls did not finish", got)
		}
		f.wantNothingHappened(c)
	}, grpc.MaxConcurrentStreams(4))
}

// neverEnd has the victim's handlers run until the test ends, and returns their count.
func (f *faultyFleet) neverEnd() *atomic.Int32 {
	var running atomic.Int32
	f.servers[0].OnCall(func(context.Context) error {
		running.Add(1)
		<-f.t.Context().Done()
		return nil
	})
	return &running
}

func TestCallsThatNeverEndStayWithinTheServersLimit(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		running := f.neverEnd()
		for range 360 {
			go func() { _, _ = callWithin(testkit.WithArgs(t.Context(), "key"), c.ClientConn, 0) }()
			pass(10 * time.Second)
		}
		if got := running.Load(); got != 4 {
			t.Errorf("%d handlers are running", got)
		}
		f.wantNothingHappened(c)
	}, grpc.MaxConcurrentStreams(4))
}

// A grpc-go server stops reading a connection once handlers whose callers have gone hold all its streams.
func TestHandlersThatOutlastTheirCallersStayWithinTheServersLimit(t *testing.T) {
	for name, options := range map[string][]grpc.ServerOption{"usual windows": nil, "static windows": {noAcknowledgements}} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
				c := f.open(defaults)
				var running, overLimit atomic.Int32
				f.servers[0].OnCall(func(context.Context) error {
					defer running.Add(-1)
					if running.Add(1) > 4 {
						overLimit.Add(1)
					}
					select {
					case <-time.After(6 * time.Second):
					case <-t.Context().Done():
					}
					return nil
				})
				load := workload{perSecond: 2, lasts: 5 * time.Minute, deadline: time.Second, keys: onlyKey}
				if got := f.offer(c, load); got.offOwner > 0 || overLimit.Load() > 0 {
					t.Errorf("%v; %d handlers began over the limit", got, overLimit.Load())
				}
				f.Freeze(f.victim)
				load.lasts = 10 * time.Second
				if got := f.offer(c, load); got.lastFailed > failingTime {
					t.Errorf("once it froze: %v", got)
				}
			}, append(options, grpc.MaxConcurrentStreams(4))...)
		})
	}
}

// After 30 s such a connection cannot be told from a dead one.
func TestServerThatNeverReadsAConnectionAgainGetsFew(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		running := f.neverEnd()
		f.offer(c, workload{perSecond: 10, lasts: 25 * time.Second, deadline: 200 * time.Millisecond, keys: onlyKey})
		soon := running.Load()
		got := f.offer(c, workload{perSecond: 1, lasts: 10 * time.Minute, deadline: 200 * time.Millisecond, keys: onlyKey})
		if connections := f.servers[0].Connections(); soon != 4 || connections != 4 || got.lastFailed > 3*time.Minute {
			t.Errorf("%d handlers at first, and %d connections in the end; %v", soon, connections, got)
		}
	}, grpc.MaxConcurrentStreams(4))
}

func TestHalfOpenConnectionIsPassedInTimeLongAfterItsServerWasFull(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		f.slowDown(time.Hour)
		load := workload{perSecond: 2, lasts: 10 * time.Second, deadline: time.Second, keys: onlyKey}
		f.offer(c, load)
		f.slowDown(time.Millisecond)
		f.offer(c, workload{perSecond: 1, lasts: 3 * time.Minute, keys: onlyKey})
		f.Forget(f.victim)
		if got := f.offer(c, load); got.lastFailed > failingTime || got.offOwner > 0 {
			t.Error(got)
		}
	}, grpc.MaxConcurrentStreams(4))
}

func TestStreamsThatFillAServerAreNotToldToMove(t *testing.T) {
	workers := func(n int) []grpc.ServerOption {
		pool := make(chan struct{}, n)
		take := func(ctx context.Context) (release func()) {
			select {
			case pool <- struct{}{}:
				return func() { <-pool }
			case <-ctx.Done():
				return func() {}
			}
		}
		return []grpc.ServerOption{
			grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
				defer take(ctx)()
				return handle(ctx, request)
			}),
			grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
				defer take(stream.Context())()
				return handle(server, stream)
			}),
		}
	}
	for name, tc := range map[string]struct {
		streams int
		tick    time.Duration
		options func() []grpc.ServerOption
	}{
		"at its limit of streams": {100, time.Minute, func() []grpc.ServerOption { return []grpc.ServerOption{grpc.MaxConcurrentStreams(100)} }},
		"holding all its workers": {10, time.Hour, func() []grpc.ServerOption { return workers(10) }},
	} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 0, func(t *testing.T, f *faultyFleet) {
				f.servers = []*testkit.Server{f.Serve(t, "full:1", append(tc.options(), noAcknowledgements)...)}
				c := f.open(defaults, consistenthash.DialOptions()...)
				var moves atomic.Int32
				for range tc.streams {
					stream, err := testpb.NewTestServiceClient(c).FullDuplexCall(testkit.WithArgs(t.Context(), "key"), countMoves(&moves))
					testkit.Must(t, err)
					go keepTicking(stream, tc.tick)
				}
				pass(time.Second)
				for range 60 {
					_, _ = callWithin(testkit.WithArgs(t.Context(), "key"), c.ClientConn, 10*time.Second)
				}
				if moves.Load() > 0 || f.asks.Load() == 0 {
					t.Errorf("%d moves, with %d asks", moves.Load(), f.asks.Load())
				}
				f.wantNothingHappened(c)
			})
		})
	}
}

func keepTicking(stream testpb.TestService_FullDuplexCallClient, tick time.Duration) {
	for stream.Send(new(testpb.StreamingOutputCallRequest)) == nil {
		if _, err := stream.Recv(); err != nil {
			return
		}
		select {
		case <-time.After(tick):
		case <-stream.Context().Done():
		}
	}
}

// afterPick runs between a call's pick and its stream, as gRPC asks it for credentials.
type afterPick func()

func (run afterPick) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	run()
	return map[string]string{}, nil
}

func (afterPick) RequireTransportSecurity() bool { return false }

func TestCallPickedAsItsBackendLeavesIsNotStranded(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		c.openStream(testkit.WithArgs(t.Context(), "key"), nil)
		leave := sync.OnceFunc(func() {
			c.mustUpdate(testkit.EndpointsOf(f.servers[1])...)
			time.Sleep(100 * time.Millisecond)
		})
		c.wantServer(f.victim, grpc.PerRPCCredentials(afterPick(leave)))
	})
}

func TestFarServerKeepsItsKeys(t *testing.T) {
	for name, tc := range map[string]struct {
		oneWay, deadline time.Duration
	}{
		"2 s there and back": {time.Second, 10 * time.Second},
		"2 s each way":       {2 * time.Second, 10 * time.Second},
		"every call is late": {time.Second, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
				f.SetLatency(f.victim, tc.oneWay)
				c := f.open(defaults)
				pass(5 * time.Second)
				got := f.offer(c, workload{perSecond: 2, lasts: 5 * time.Minute, deadline: tc.deadline, keys: onlyKey})
				t.Logf("%+v, over %d connections", got, f.servers[0].Connections())
				if got.lastOffOwner > 20*time.Second || f.servers[0].Connections() > 4 {
					t.Fail()
				}
			})
		})
	}
}

func TestSlowLinkDoesNotCostAHandshakeForEachCall(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		f.SetLatency(f.victim, 300*time.Millisecond)
		f.slowDown(3 * time.Second)
		c := f.open(defaults)
		for range 50 {
			c.wantServer(f.victim)
			pass(5 * time.Second)
		}
		if got := f.servers[0].Connections(); got != 2 {
			t.Errorf("%d connections", got)
		}
	}, noAcknowledgements)
}

func TestNothingIsAskedWhileAnswersArriveOrNobodyCalls(t *testing.T) {
	withFaults(t, 4, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		pass(time.Minute)
		f.slowDown(300 * time.Millisecond)
		f.offer(c, workload{perSecond: 50, lasts: 10 * time.Second, deadline: time.Second})
		f.offer(c, workload{perSecond: 1, lasts: time.Minute, deadline: time.Second})
		pass(10 * time.Minute)
		if got := f.asks.Load(); got > 0 {
			t.Errorf("%d asks", got)
		}
	}, noAcknowledgements)
}

func TestQuietStreamCostsOneAsk(t *testing.T) {
	withFaults(t, 1, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		_, err := testpb.NewTestServiceClient(c).FullDuplexCall(testkit.WithArgs(t.Context(), "key"))
		testkit.Must(t, err)
		pass(10 * time.Minute)
		if got := f.asks.Load(); got != 1 {
			t.Errorf("%d asks", got)
		}
		f.wantNothingHappened(c)
	})
}

// The test's end also shows that no goroutine is left.
func TestClosedChannelNeitherAsksNorDials(t *testing.T) {
	for closeAfter := 100 * time.Millisecond; closeAfter < 4*time.Second; closeAfter += 600 * time.Millisecond {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			c := f.connect(defaults, append(testkit.EndpointsOf(f.servers[0]), deadEndpoints(50)...))
			pass(time.Second)
			f.Forget(f.victim)
			c.callBriefly("key")
			pass(closeAfter)
			c.Close()
			pass(time.Millisecond)
			dials, asks := len(f.Dials()), f.asks.Load()
			pass(time.Hour)
			if later := len(f.Dials()) - dials; later > 0 || f.asks.Load() > asks {
				t.Errorf("closed after %v, it dialled %d times and asked %d times", closeAfter, later, f.asks.Load()-asks)
			}
		})
	}
}
