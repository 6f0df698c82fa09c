package interop

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/testkit"
)

// These tests hold the watchdog to leaving alone a backend that is alive.

func (f *faultyFleet) wantOneConnection() {
	f.t.Helper()
	if got := f.servers[0].Connections(); got != 1 {
		f.t.Errorf("the server has had %d connections", got)
	}
}

func (f *faultyFleet) wantProbesASecondApart() {
	f.t.Helper()
	probes := f.probeTimes()
	for i := 1; i < len(probes); i++ {
		if gap := probes[i].Sub(probes[i-1]); gap < time.Second {
			f.t.Fatalf("two probes came %v apart", gap)
		}
	}
}

func TestSlowBackendKeepsItsKeysAndItsConnection(t *testing.T) {
	for _, deadline := range []time.Duration{time.Second, 10 * time.Second} {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			c := f.open(defaults)
			f.slowDown(6 * time.Second)
			got := f.offer(c, workload{perSecond: 10, lasts: time.Minute, deadline: deadline, keys: onlyKey})
			t.Logf("deadline %v: %+v, and %d probes", deadline, got, len(f.probeTimes()))
			if got.offOwner > 0 || deadline > 6*time.Second && got.failed > 0 || len(f.probeTimes()) == 0 {
				t.Fail()
			}
			f.wantOneConnection()
			f.wantProbesASecondApart()
		})
	}
}

func TestBackendThatAnswersOnlyErrorsKeepsItsKeysAndItsConnection(t *testing.T) {
	for _, code := range []codes.Code{codes.Unavailable, codes.Internal, codes.DeadlineExceeded, codes.Canceled} {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			c := f.open(defaults)
			f.servers[0].OnCall(func(context.Context) error { return status.Error(code, "always") })
			got := f.offer(c, workload{perSecond: 10, lasts: 20 * time.Second, deadline: time.Second, keys: onlyKey})
			if got.failed != got.calls || len(f.probeTimes()) > 0 {
				t.Errorf("%v: %+v, and %d probes", code, got, len(f.probeTimes()))
			}
			f.wantOneConnection()
		})
	}
}

func TestAnyStatusAnswersAProbe(t *testing.T) {
	for _, code := range []codes.Code{codes.Unimplemented, codes.Unauthenticated, codes.Unavailable, codes.DeadlineExceeded} {
		refuseProbes := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if info.FullMethod == healthpb.Health_Check_FullMethodName {
				return nil, status.Error(code, "no probes here")
			}
			return handle(ctx, request)
		}
		withFaults(t, 2, func(_ *testing.T, f *faultyFleet) {
			c := f.open(defaults)
			f.slowDown(6 * time.Second)
			c.wantServer(f.victim)
			f.wantOneConnection()
		}, grpc.ChainUnaryInterceptor(refuseProbes))
	}
}

func TestFullServerKeepsItsKeysAndSeesFewConnections(t *testing.T) {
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
				t.Logf("%+v, over %d connections", got, f.servers[0].Connections())
				if got.offOwner > 0 || f.servers[0].Connections() > 10 {
					t.Fail()
				}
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
		f.slowDown(3 * time.Second)
		var calls sync.WaitGroup
		for range 8 {
			calls.Go(func() { c.wantServer(f.victim) })
		}
		calls.Wait()
		if got := c.backend(f.victim).Silences; got != 1 {
			t.Errorf("the connection was replaced %d times", got)
		}
	}, grpc.MaxConcurrentStreams(2))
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

func TestFarServerKeepsItsKeysOnceItsTimeoutHasAdapted(t *testing.T) {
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
				got := f.offer(c, workload{perSecond: 2, lasts: 10 * time.Minute, deadline: tc.deadline, keys: onlyKey})
				t.Logf("%+v, over %d connections", got, f.servers[0].Connections())
				if got.lastOffOwner > 20*time.Second || f.servers[0].Connections() > 4 {
					t.Fail()
				}
				f.wantProbesASecondApart()
			})
		})
	}
}

func TestDoubledTimeoutFallsBack(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		for range 3 {
			f.Forget(f.victim)
			got := f.offer(c, workload{perSecond: 4, lasts: 3 * time.Minute, deadline: time.Second, keys: onlyKey})
			if got.failed == 0 || got.lastFailed > failingTime {
				t.Errorf("%v", got)
			}
		}
	})
}

func TestNoProbeIsSentWhileAnswersArriveOrNobodyCalls(t *testing.T) {
	withFaults(t, 4, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		pass(time.Minute)
		f.slowDown(300 * time.Millisecond)
		f.offer(c, workload{perSecond: 50, lasts: 10 * time.Second, deadline: time.Second})
		f.offer(c, workload{perSecond: 1, lasts: time.Minute, deadline: time.Second})
		pass(10 * time.Minute)
		if got := len(f.probeTimes()); got > 0 {
			t.Errorf("%d probes", got)
		}
	})
}

func TestQuietStreamCostsOneProbe(t *testing.T) {
	withFaults(t, 1, func(t *testing.T, f *faultyFleet) {
		f.open(defaults).openStream(testkit.WithArgs(t.Context(), "key"), nil)
		pass(10 * time.Minute)
		if got := len(f.probeTimes()); got != 1 {
			t.Errorf("%d probes", got)
		}
		f.wantOneConnection()
	})
}

// The test's end also shows that no goroutine is left.
func TestClosedChannelNeitherProbesNorDials(t *testing.T) {
	for closeAfter := 100 * time.Millisecond; closeAfter < 4*time.Second; closeAfter += 600 * time.Millisecond {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			c := f.connect(defaults, append(testkit.EndpointsOf(f.servers[0]), deadEndpoints(50)...))
			pass(time.Second)
			f.Forget(f.victim)
			c.callBriefly("key")
			pass(closeAfter)
			c.Close()
			pass(time.Millisecond)
			dials := len(f.Dials())
			pass(time.Hour)
			if later := len(f.Dials()) - dials; later > 0 || len(f.probeTimes()) > 0 {
				t.Errorf("closed after %v, it dialled %d times and probed %d times", closeAfter, later, len(f.probeTimes()))
			}
		})
	}
}
