package interop

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestLazyChannelIsReadyAfterConnectAndAView(t *testing.T) {
	withFaults(t, 4, func(_ *testing.T, f *faultyFleet) {
		c := f.connect(testkit.ServiceConfig(lazyConfig), testkit.EndpointsOf(f.servers...))
		c.view()
		pass(time.Millisecond)
		c.wantState(connectivity.Ready)
	})
}

func TestLazyChannelKeepsExactlyOneBackendConnected(t *testing.T) {
	withFaults(t, 4, func(t *testing.T, f *faultyFleet) {
		c := f.open(testkit.ServiceConfig(lazyConfig))
		c.routes()
		pass(time.Minute)
		if ready, idle := c.backendsIn(connectivity.Ready), c.backendsIn(connectivity.Idle); ready != 1 || idle != 3 {
			t.Errorf("%d backends are ready and %d idle", ready, idle)
		}
	}, recycleEvery(10*time.Second))
}

func TestLazyCallFailsQuicklyWhenAWholeFleetRefuses(t *testing.T) {
	for _, backends := range []int{100, 1000} {
		withFaults(t, 0, func(t *testing.T, f *faultyFleet) {
			list := deadEndpoints(backends)
			for _, endpoint := range list {
				f.Delay(endpoint.Addresses[0].Addr, 5*time.Millisecond)
			}
			c := f.connect(testkit.ServiceConfig(`{"connect":"lazy","replicas":4}`), list)
			began := time.Now()
			_, err := c.call("key")
			wantError(t, err, codes.Unavailable, "backends are down", "connection refused")
			t.Logf("%d backends: the call failed after %v and %d dials", backends, time.Since(began), len(f.Dials()))
			if time.Since(began) > time.Second || len(f.Dials()) > backends*11/10 {
				t.Fail()
			}
		})
	}
}

func TestLazyChannelConnectsAnotherWhenItsOnlyBackendFreezes(t *testing.T) {
	withFaults(t, 4, func(t *testing.T, f *faultyFleet) {
		c := f.connect(testkit.ServiceConfig(lazyConfig), testkit.EndpointsOf(f.servers[0]))
		c.wantServer(f.victim)
		c.mustUpdate(testkit.EndpointsOf(f.servers...)...)
		f.Freeze(f.victim)
		c.callBriefly("key")
		pass(failingTime)
		c.wantState(connectivity.Ready)
		if got := c.dialled(); len(got) != 2 {
			t.Errorf("dialled %v", got)
		}
	})
}
