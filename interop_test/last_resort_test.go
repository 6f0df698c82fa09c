package interop

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestDrainingBackendsTakeCallsWhileNoneServes(t *testing.T) {
	for _, config := range []string{`{}`, `{"connect":"lazy"}`, `{"failover":"none"}`} {
		runSimulated(t, config, 4, func(t *testing.T, s *simulation) {
			before := s.open(config, s.list()).routes()
			c := s.open(config, s.list())
			s.mark(c, attr.Draining, s.ids...)
			for _, channel := range []*client{c, s.open(config, s.list())} {
				if got := channel.routes(); !maps.Equal(got, before) {
					t.Errorf("routes = %v\nwant %v", got, before)
				}
				channel.mustCall(t.Context())
				state, route := channel.GetState(), channel.view().Route("key")
				if state != connectivity.TransientFailure || route.Backend != s.ids[0] {
					t.Errorf("the channel is %v, and its view says %+v", state, route)
				}
				channel.wantWarning("calls go to the draining ones")
			}

			s.mark(c, attr.Serving, s.ids[3])
			wantSet(t, "once one serves, calls with no key reached", c.serversOf(""), s.ids[3])
			c.awaitState(connectivity.Ready)
		})
	}
}

func TestLastResortFollowsTheKeysOrderWithinItsLimit(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		c := s.open(`{"failoverLimit":2}`, s.list())
		s.mark(c, attr.Draining, s.ids...)
		s.mark(c, attr.Down, s.ids[0])
		s.kill(s.ids[1])
		wantSet(t, "the key reached", c.serversOf("key"), s.ids[2])
		s.kill(s.ids[2])
		_, err := c.call("key")
		wantError(t, err, codes.Unavailable, "failoverLimit 2", "marked it down", "dialing")
	})
}

func TestLastResortStaysInItsShard(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		order := slices.Collect(c.view().ForShard("tenant", 2).Order("key"))
		ctx := consistenthash.WithKey(consistenthash.WithShard(t.Context(), "tenant", 2), "key")
		s.mark(c, attr.Draining, s.ids...)
		for _, want := range order {
			wantSet(t, "the key reached", []string{c.mustCall(ctx)}, want)
			s.kill(want)
		}
		_, err := testkit.Call(ctx, c.ClientConn)
		wantError(t, err, codes.Unavailable, "shard")
	})
}

func TestParentPrefersAnotherChildToTheLastResort(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *simulation) {
		s.setZones("ab")
		c := s.openUnderParent(`{}`)
		wantSet(t, "at first, calls reached", c.serversOf("key"), s.ids[0])
		s.mark(c, attr.Draining, s.ids[0])
		wantSet(t, "with the first child draining, calls reached", c.serversOf("key"), s.ids[1])
	})
}

func TestStreamReopenedOnTheLastResortIsToldOnlyWhenItsServerStops(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		open := func() context.Context {
			ctx, cancel := context.WithCancel(testkit.WithArgs(t.Context(), "key"))
			t.Cleanup(cancel)
			c.openStream(ctx, nil, consistenthash.OnMove(func(consistenthash.Route) { cancel() }))
			return ctx
		}
		first := open()
		s.mark(c, attr.Draining, s.ids...)
		second := open()
		pass(time.Minute)
		if first.Err() == nil || second.Err() != nil {
			t.Fatalf("the stream from before the drain has the error %v, and the later one %v", first.Err(), second.Err())
		}
		go s.servers[s.ids[0]].Drain()
		pass(time.Second)
		if second.Err() == nil {
			t.Error("the later stream keeps its server from stopping")
		}
	})
}
