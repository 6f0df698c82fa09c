package interop

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	// failingTime is how long calls may go on failing after a connection falls silent.
	failingTime = 2400 * time.Millisecond
	// returnTime is how long a backend that is back may go without its keys.
	returnTime = 7 * time.Second
)

var (
	defaults = testkit.ServiceConfig(`{}`)
	onlyKey  = []string{"key"}
	// A grpc-go server otherwise sends a PING as a request arrives, which ends a watch. Most others do not.
	noAcknowledgements = grpc.StaticConnWindowSize(1 << 20)
)

// silenceCases are the ways of calling under which the watchdog must work.
var silenceCases = map[string]struct {
	serviceConfig   string
	perSecond       int
	lasts, deadline time.Duration
}{
	"defaults":        {defaults, 250, 30 * time.Second, time.Second},
	"short deadlines": {defaults, 40, 6 * time.Second, 50 * time.Millisecond},
	"long deadlines":  {defaults, 40, 6 * time.Second, 10 * time.Second},
	"no deadlines":    {defaults, 40, 6 * time.Second, 0},
	"lazy":            {testkit.ServiceConfig(lazyConfig), 40, 6 * time.Second, time.Second},
	"health checks":   {serviceConfig(`{}`, 1), 40, 6 * time.Second, time.Second},
}

// warmUp has a lazy channel connect to every owner.
func (f *faultyFleet) warmUp(c *client) *client {
	if got := f.offer(c, workload{perSecond: 100, lasts: time.Second, deadline: time.Second}); got.failed+got.offOwner > 0 {
		f.t.Fatalf("before the fault: %v", got)
	}
	return c
}

func TestFrozenBackendLosesItsKeysUntilItThaws(t *testing.T) {
	for name, tc := range silenceCases {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 8, func(t *testing.T, f *faultyFleet) {
				c := f.warmUp(f.open(tc.serviceConfig))
				thaw := f.Freeze(f.victim)
				frozen := f.offer(c, workload{perSecond: tc.perSecond, lasts: tc.lasts, deadline: tc.deadline})
				thaw()
				thawed := f.offer(c, workload{perSecond: 5, lasts: 10 * time.Second, deadline: tc.deadline, keys: onlyKey})
				t.Logf("frozen: %+v; thawed: %v", frozen, thawed)
				if frozen.failed == 0 || frozen.lastFailed > failingTime || frozen.offOwner == 0 {
					t.Errorf("while it was frozen: %v", frozen)
				}
				if thawed.failed > 0 || thawed.lastOffOwner > returnTime {
					t.Errorf("after its thaw: %v", thawed)
				}
				if b := c.backend(f.victim); b.Silences != 1 {
					t.Errorf("the backend is %+v", b)
				}
			})
		})
	}
}

func TestKeysComeHomeWheneverTheThawComes(t *testing.T) {
	var slowest time.Duration
	for length := 3 * time.Second; length < 5*time.Minute; length += 7300 * time.Millisecond {
		withFaults(t, 2, func(_ *testing.T, f *faultyFleet) {
			c := f.open(defaults)
			thaw := f.Freeze(f.victim)
			c.callBriefly("key")
			pass(length)
			c.wantServer(f.servers[1].Addr)
			thaw()
			slowest = max(slowest, timeUntilReady(c, f.victim))
		})
	}
	t.Logf("the slowest return took %v", slowest)
	if slowest > returnTime {
		t.Fail()
	}
}

// timeUntilReady runs on a synctest clock, and gives up after ten minutes.
func timeUntilReady(c *client, id string) time.Duration {
	began := time.Now()
	for c.backend(id).State != connectivity.Ready && time.Since(began) < 10*time.Minute {
		pass(100 * time.Millisecond)
	}
	return time.Since(began)
}

func TestHalfOpenConnectionIsReplacedAndNoKeyMoves(t *testing.T) {
	for name, tc := range silenceCases {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 8, func(t *testing.T, f *faultyFleet) {
				f.SetLatency(f.victim, time.Millisecond)
				c := f.warmUp(f.open(tc.serviceConfig))
				f.Forget(f.victim)
				got := f.offer(c, workload{perSecond: tc.perSecond, lasts: min(tc.lasts, 20*time.Second), deadline: tc.deadline})
				t.Logf("%v", got)
				if got.failed == 0 || got.lastFailed > failingTime || got.offOwner > 0 || f.servers[0].Connections() != 2 {
					t.Errorf("%+v, over %d connections", got, f.servers[0].Connections())
				}
			})
		})
	}
}

func TestFreezeJustAfterAnAskIsFoundInTime(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		f.slowDown(time.Hour)
		c.callBriefly("key")
		for f.asks.Load() == 0 {
			pass(10 * time.Millisecond)
		}
		f.Freeze(f.victim)
		got := f.offer(c, workload{perSecond: 50, lasts: 5 * time.Second, deadline: time.Second, keys: onlyKey})
		t.Logf("%v", got)
		if got.lastFailed > failingTime {
			t.Fail()
		}
	}, noAcknowledgements)
}

func TestResolverUpdatesDoNotRestartAWatch(t *testing.T) {
	withFaults(t, 3, func(_ *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		f.Freeze(f.victim)
		c.callBriefly("key")
		for i := range 24 {
			c.mustUpdate(testkit.EndpointsOf(f.servers[:2+i%2]...)...)
			pass(failingTime / 24)
		}
		if b := c.backend(f.victim); b.Silences != 1 {
			c.t.Errorf("the backend is %+v", b)
		}
		c.wantServer(f.servers[1].Addr)
	})
}

func TestCallsToAFrozenOwnerWaitOrFailWithNoFailover(t *testing.T) {
	withFaults(t, 3, func(t *testing.T, f *faultyFleet) {
		c := f.open(testkit.ServiceConfig(`{"failover":"none"}`))
		thaw := f.Freeze(f.victim)
		if got := f.offer(c, workload{perSecond: 10, lasts: 3 * time.Second, deadline: time.Second, keys: onlyKey}); got.failed != got.calls {
			t.Errorf("while it was frozen: %v", got)
		}
		if b := c.backend(f.victim); b.State != connectivity.Connecting || !strings.Contains(b.LastError, "answered nothing for 1.5s") {
			t.Errorf("the backend is %+v", b)
		}
		// The call waits for as long as gRPC gives a handshake.
		_, err := c.call("key")
		wantError(t, err, codes.Unavailable, "the key's owner is down", f.victim)
		thaw()
		pass(returnTime)
		c.wantServer(f.victim)
	})
}

func TestParentFallsBackFromFrozenBackendsAndReturnsToThem(t *testing.T) {
	for _, config := range []string{`{}`, lazyConfig} {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			list := testkit.EndpointsOf(f.servers...)
			list[0], list[1] = attr.SetZone(list[0], "a"), attr.SetZone(list[1], "b")
			c := f.connect(`{"loadBalancingConfig":[{"test_fallback":`+config+`}]}`, list)
			c.wantServer(f.victim)
			thaw := f.Freeze(f.victim)
			c.callBriefly("key")
			pass(failingTime)
			if got, err := callWithin(testkit.WithArgs(t.Context(), "key"), c.ClientConn, time.Millisecond); got != f.servers[1].Addr {
				t.Errorf("%s: the call reached %q: %v", config, got, err)
			}
			thaw()
			pass(returnTime)
			c.wantServer(f.victim)
		})
	}
}

func TestChannelWithOnlyFrozenBackendsHasFailed(t *testing.T) {
	withFaults(t, 2, func(_ *testing.T, f *faultyFleet) {
		c := f.connect(defaults, testkit.EndpointsOf(f.servers[0]))
		c.wantServer(f.victim)
		f.Freeze(f.victim)
		c.callBriefly("key")
		pass(failingTime)
		c.wantState(connectivity.TransientFailure)

		// One that is only slow to connect has not failed.
		f.Delay(f.servers[1].Addr, 10*time.Second)
		for _, list := range [][]*testkit.Server{f.servers, f.servers[1:]} {
			c.mustUpdate(testkit.EndpointsOf(list...)...)
			pass(time.Second)
			c.wantState(connectivity.Connecting)
		}
	})
}

func TestSilenceTimeoutCanBeLengthenedOrTurnedOff(t *testing.T) {
	for timeout, failsUntil := range map[string]time.Duration{"6s": 6 * time.Second, "0s": 20 * time.Second} {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			c := f.open(testkit.ServiceConfig(`{"silenceTimeout":"` + timeout + `"}`))
			f.Freeze(f.victim)
			got := f.offer(c, workload{perSecond: 5, lasts: 20 * time.Second, deadline: time.Second, keys: onlyKey})
			if (got.lastFailed - failsUntil).Abs() > 200*time.Millisecond {
				t.Errorf("%s: %+v", timeout, got)
			}
		})
	}
}

func TestCallUnderWayOutlivesTheReplacementOfItsConnection(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		time.AfterFunc(10*time.Minute, f.Freeze(f.victim))
		if got, err := callWithin(testkit.WithArgs(t.Context(), "key"), c.ClientConn, time.Hour); got != f.victim {
			t.Errorf("the call reached %q: %v", got, err)
		}
	})
}
