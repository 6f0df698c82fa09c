package interop

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

func (c *client) backendsIn(state connectivity.State) (n int) {
	for _, b := range c.snapshot().Backends {
		if b.State == state {
			n++
		}
	}
	return n
}

func TestOutageDoesNotLeaveALazyChannelConnectedToAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, 100, always(time.Millisecond))
		c := f.dial(testkit.ServiceConfig(`{"connect":"lazy"}`), testkit.EndpointsOf(f.servers...))
		for _, s := range f.servers {
			s.Kill()
		}
		if _, err := c.call("key"); err == nil || c.backendsIn(connectivity.TransientFailure) != 100 {
			t.Fatalf("during the outage: %v, %+v", err, c.snapshot())
		}
		for _, s := range f.servers {
			f.Serve(t, s.Addr)
		}
		pass(2 * time.Second)
		if ready, idle := c.backendsIn(connectivity.Ready), c.backendsIn(connectivity.Idle); ready != 16 || idle != 84 {
			t.Errorf("%d backends are ready and %d idle", ready, idle)
		}
		c.wantOwners(modelOf(f.servers...))
	})
}

func TestConnectBeforeTheFirstListConnectsOneBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := newTimedFleet(t, 5, always(time.Millisecond)), manual.NewBuilderWithScheme("test")
		c := &client{t: t, ClientConn: testkit.Dial(t, "test:///late", testkit.ServiceConfig(`{"connect":"lazy"}`), grpc.WithResolvers(r), f.DialOption())}
		c.Connect()
		pass(time.Second)
		r.UpdateState(resolver.State{Endpoints: testkit.EndpointsOf(f.servers...)})
		pass(time.Second)
		if got := c.backendsIn(connectivity.Ready); got != 1 {
			t.Errorf("%d backends are ready", got)
		}
	})
}

func TestLazyCallWithNoKeyGetsPastTheOneBackendThatItDialled(t *testing.T) {
	for name, spoil := range map[string]func(*timedFleet){
		"it refuses":         func(f *timedFleet) { refuse(f.servers, 1) },
		"it is a black hole": func(f *timedFleet) { f.Delay(f.servers[0].Addr, memnet.Never) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newTimedFleet(t, 5, always(time.Millisecond))
				spoil(f)
				c := f.dialRetrying(`{"connect":"lazy","retryElsewhere":true}`, 2, testkit.EndpointsOf(f.servers[0]))
				c.mustUpdate(testkit.EndpointsOf(f.servers...)...)
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				defer cancel()
				c.mustCall(ctx)
				if got := c.backendsIn(connectivity.Idle); got == 0 {
					t.Error("the call dialled every backend")
				}
			})
		})
	}
}
