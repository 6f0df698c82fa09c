package interop

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// These tests hold a lazy channel to what gRFCs A42, A61 and A76 ask of ring_hash.

// callBriefly makes a call that is given up before any connection can complete.
func (c *client) callBriefly(key string) {
	ctx, cancel := context.WithCancel(testkit.WithArgs(c.t.Context(), key))
	time.AfterFunc(time.Millisecond, cancel)
	_, err := testkit.Call(ctx, c.ClientConn)
	wantError(c.t, err, codes.Canceled)
}

func (s *simulation) delayAll(d time.Duration) {
	for _, id := range s.ids {
		s.Delay(id, d)
	}
}

func TestLazyChannelFindsABackendWithNoCallWaiting(t *testing.T) {
	const connecting, failed, ready = connectivity.Connecting, connectivity.TransientFailure, connectivity.Ready
	// Each connection takes 100 ms, and the states are read that far apart.
	for name, tc := range map[string]struct {
		backends, dead int
		states         []connectivity.State
	}{
		"the first answers":    {5, 0, []connectivity.State{connecting, ready}},
		"the second answers":   {5, 1, []connectivity.State{connecting, connecting, ready}},
		"the fourth answers":   {5, 3, []connectivity.State{connecting, connecting, failed, failed, ready}},
		"none answers":         {3, 3, []connectivity.State{connecting, connecting, failed, failed, failed}},
		"the only one is dead": {1, 1, []connectivity.State{connecting, failed, failed}},
	} {
		runSimulated(t, name, tc.backends, func(t *testing.T, s *simulation) {
			s.delayAll(100 * time.Millisecond)
			c := dialWith(t, serviceConfig(lazyConfig, 1), s.list(), s.DialOption())
			c.Connect()
			pass(time.Millisecond)
			for step, want := range tc.states {
				c.wantState(want)
				dialled := c.dialled()
				if len(dialled) != min(step+1, tc.dead+1, tc.backends) {
					t.Errorf("at step %d it has dialled %v", step, dialled)
				}
				// The channel starts at random, so servers die as it turns to them.
				if step < tc.dead {
					for _, id := range dialled {
						s.servers[id].Kill()
					}
				}
				pass(100 * time.Millisecond)
			}
		})
	}
}

func TestLazyChannelKeepsTryingEveryFailedBackend(t *testing.T) {
	for name, tc := range map[string]struct{ backends, returns int }{"the only one": {1, 0}, "the owner": {4, 0}, "the last": {4, 3}} {
		runSimulated(t, name, tc.backends, func(t *testing.T, s *simulation) {
			c := s.open(lazyConfig, s.list())
			c.wantServer(s.ids[0])
			s.kill(s.ids...)
			c.wantState(connectivity.TransientFailure)
			_, err := c.call("key")
			wantError(t, err, codes.Unavailable, "are down")
			pass(time.Second)
			c.wantState(connectivity.TransientFailure)
			s.start(s.ids[tc.returns])
			c.wantState(connectivity.Ready)
			c.wantServer(s.ids[tc.returns])
		})
	}
}

func TestLazyChannelDialsAgainWhenItLosesItsOnlyReadyBackend(t *testing.T) {
	for name, lose := range map[string]func(*simulation, *client){
		"it dies":       func(s *simulation, _ *client) { s.kill(s.ids[2]) },
		"it is removed": func(s *simulation, c *client) { c.mustUpdate(s.list(s.at(0, 1, 3)...)...) },
	} {
		runSimulated(t, name, 4, func(t *testing.T, s *simulation) {
			s.kill(s.ids[:2]...)
			c := s.openConnectedTo(s.ids[2], lazyConfig, s.list())
			c.wantServer(s.ids[2])
			s.settle()
			lose(s, c)
			s.settle()
			c.wantState(connectivity.Ready)
			if b := c.backend(s.ids[3]); b.State != connectivity.Ready {
				t.Errorf("the last backend is %+v", b)
			}
		})
	}
}

func TestLazyChannelServesACallThatWaitedThroughAnEmptyList(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s *simulation) {
		c := s.open(lazyConfig, nil)
		c.wantState(connectivity.TransientFailure)
		time.AfterFunc(time.Second, func() { c.mustUpdate(s.list()...) })
		c.wantServer(s.ids[0], grpc.WaitForReady(true))
	})
}

func TestParentFallsBackFromALazyChildAndReturnsToIt(t *testing.T) {
	for _, deadAtFirst := range []bool{true, false} {
		simulate(t, 4, func(_ *testing.T, s *simulation) {
			s.setZones("aabb")
			c := s.openUnderParent(lazyConfig)
			if !deadAtFirst {
				c.wantServer(s.ids[0])
				s.settle()
			}
			s.kill(s.ids[:2]...)
			s.delayAll(100 * time.Millisecond)
			c.wantServer(s.ids[2])
			s.start(s.ids[1])
			s.settle()
			c.wantServer(s.ids[1])
		})
	}
}

func TestCallsWithNoKeyWakeAFewBackendsOneAtATime(t *testing.T) {
	simulate(t, 30, func(t *testing.T, s *simulation) {
		s.delayAll(300 * time.Millisecond)
		c := dialWith(t, serviceConfig(lazyConfig, 1), s.list(), s.DialOption())
		for range 20 {
			go c.callBriefly("")
		}
		pass(10 * time.Millisecond)
		if got := c.dialled(); len(got) != 1 {
			t.Errorf("a burst of calls dialled %v", got)
		}
		pass(time.Second)
		for range 200 {
			began := time.Now()
			c.mustCall(t.Context())
			synctest.Wait()
			if waited, connecting := time.Since(began), c.backendsIn(connectivity.Connecting); waited > 0 || connecting > 1 {
				t.Fatalf("a call waited %v while backends were ready, and %d are connecting", waited, connecting)
			}
			pass(50 * time.Millisecond)
		}
		if wantSet(t, "calls reached", slices.Concat(c.serversOf(""), c.serversOf(""), c.serversOf("")), c.dialled()...); len(c.dialled()) != 8 {
			t.Errorf("dialled %v, want 8", c.dialled())
		}
	})
}

func TestLazyChannelSharesCallsByWeight(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *simulation) {
		c := s.open(lazyConfig, []resolver.Endpoint{testkit.EndpointAt(s.ids[0]), weighted(testkit.EndpointAt(s.ids[1]), 4)})
		for _, key := range append(testkit.Keys(300), make([]string, 300)...) {
			c.mustCall(consistenthash.WithKey(t.Context(), key))
		}
		// The expected 60 has a standard deviation of 7.
		if light := c.backend(s.ids[0]).Picks; min(light.Owner, light.NoKey) < 20 || max(light.Owner, light.NoKey) > 100 {
			t.Errorf("of 300 calls with a key and 300 without, a fifth of the weight took %+v", light)
		}
	})
}

func TestLazyChannelHashesAHeaderToTheOwner(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		c := s.open(`{"connect":"lazy","requestHashHeader":"x-user"}`, s.list())
		model := modelOf(s.servers[s.ids[0]], s.servers[s.ids[1]], s.servers[s.ids[2]], s.servers[s.ids[3]])
		for _, key := range sampleKeys[:20] {
			if got := c.mustCall(metadata.AppendToOutgoingContext(t.Context(), "x-user", key)); got != model.Owner(key) {
				t.Errorf("%q reached %s, want %s", key, got, model.Owner(key))
			}
		}
	})
}

func TestLazyChannelKnowsAnEndpointByItsNameOrFirstAddress(t *testing.T) {
	simulate(t, 4, func(_ *testing.T, s *simulation) {
		owner, spare, second, other := s.ids[0], s.ids[3], s.ids[1], s.ids[2]
		c := s.open(lazyConfig, []resolver.Endpoint{testkit.EndpointAt(owner, spare), testkit.EndpointAt(second)})
		c.wantServer(owner)
		s.kill(owner)
		c.wantServer(spare)
		// The endpoint now stands where its spare address would.
		c.mustUpdate(testkit.EndpointAt(spare, owner), testkit.EndpointAt(second))
		c.wantServer(second)
		c.mustUpdate(testkit.EndpointAt(second), testkit.NamedAt(owner, other))
		c.wantServer(other)
	})
}
