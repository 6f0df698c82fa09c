package interop

import (
	"maps"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func (c *client) backend(id string) consistenthash.BackendSnapshot {
	backends := c.snapshot().Backends
	return backends[slices.IndexFunc(backends, func(b consistenthash.BackendSnapshot) bool { return b.ID == id })]
}

func TestDrainingBackendGetsOnlyAimedCalls(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		without := s.open(`{}`, s.list(s.ids[1:]...)).routes()
		c, draining := s.open(`{}`, s.list()), s.ids[0]
		before := c.routes()
		s.mark(c, attr.Draining, draining)

		if got := c.routes(); !maps.Equal(got, without) {
			t.Errorf("routes = %v\nwant %v", got, without)
		}
		wantSet(t, "calls with no key reached", c.serversOf(""), s.ids[1:]...)
		if got := c.mustCall(consistenthash.WithBackend(t.Context(), draining)); got != draining {
			t.Errorf("an aimed call reached %s", got)
		}
		if b := c.backend(draining); b.Status != attr.Draining || b.State != connectivity.Ready || b.Down {
			t.Errorf("the backend is %+v", b)
		}
		c.wantWarning("")

		s.mark(c, attr.Serving, draining)
		if got := c.routes(); !maps.Equal(got, before) || s.servers[draining].Connections() != 1 {
			t.Errorf("after %d connections, routes = %v\nwant %v", s.servers[draining].Connections(), got, before)
		}
	})
}

func TestDownBackendKeepsItsPlaceWithNoConnectionOrAddress(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		down := s.ids[0]
		for _, endpoint := range []resolver.Endpoint{testkit.EndpointAt(down), testkit.NamedAt(down), testkit.NamedAt(down, ""), testkit.NamedAt(down, s.ids[1])} {
			c := s.open(`{"failoverLimit":1}`, append(s.list(s.ids[1:]...), attr.SetStatus(endpoint, attr.Down)))
			var route consistenthash.Route
			c.mustCall(testkit.WithArgs(t.Context(), "key"), consistenthash.ReportRoute(&route))
			if want := (consistenthash.Route{Key: "key", Owner: down, Backend: s.ids[1], Reason: consistenthash.ReasonFailover}); route != want {
				t.Errorf("with %v, route = %+v, want %+v", endpoint, route, want)
			}
			if b := c.backend(down); b.Status != attr.Down || !b.Down || b.Share == 0 || s.servers[down].Connections() != 0 {
				t.Errorf("after %d connections, the backend is %+v", s.servers[down].Connections(), b)
			}
			c.wantWarning("")
		}
	})
}

func TestZoneAndStatusRebuildNothing(t *testing.T) {
	for _, config := range []string{`{}`, `{"owners":2,"zone":"a","placement":"even"}`} {
		runSimulated(t, config, 4, func(t *testing.T, s *simulation) {
			c := s.open(config, s.list())
			before, routes := c.snapshot(), c.routes()
			s.setZones("ab")
			s.mark(c, attr.Draining, s.ids[0])
			s.setZones("aaab")
			s.mark(c, attr.Down, s.ids[1])
			c.mustUpdate(append(s.list(s.at(0, 2, 3)...), attr.SetStatus(testkit.NamedAt(s.ids[1]), attr.Down))...)
			s.mark(c, attr.Serving, s.ids...)

			c.wantRebuilds(1, "changes of zone and status")
			if c.snapshot().Rings[160] != before.Rings[160] || c.picks().Total() != uint64(len(routes)) {
				t.Errorf("the channel was %+v\nand is %+v", before, c.snapshot())
			}
			if got := s.connections(); got != 5 {
				t.Errorf("%d connections, want one each and another to the backend that was down", got)
			}
		})
	}
}

func TestCallsSayWhenEveryBackendIsDownOrDrainingAndStopped(t *testing.T) {
	for _, config := range []string{`{}`, `{"connect":"lazy"}`, `{"owners":2,"failoverLimit":5}`} {
		runSimulated(t, config, 3, func(t *testing.T, s *simulation) {
			c := s.open(config, s.list())
			s.kill(s.ids[1:]...)
			s.mark(c, attr.Down, s.ids[0])
			s.mark(c, attr.Draining, s.ids[1:]...)
			for _, key := range []string{"key", ""} {
				_, err := c.call(key)
				wantError(t, err, codes.Unavailable, "resolver", "2 draining", "1 down")
			}
			c.wantWarning("every backend draining (2) or down (1)")
			if c.GetState() != connectivity.TransientFailure || c.snapshot().FailedPicks.AllDown != 2 {
				t.Errorf("the channel is %v: %+v", c.GetState(), c.snapshot())
			}

			answered := make(chan string)
			go func() { server, _ := c.call("key", grpc.WaitForReady(true)); answered <- server }()
			s.settle()
			s.mark(c, attr.Serving, s.ids[0])
			if got := <-answered; got != s.ids[0] {
				t.Errorf("a call that waited for ready reached %q", got)
			}
			c.wantWarning("")
		})
	}
}
