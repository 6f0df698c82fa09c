package interop

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

func isOutdated(view *consistenthash.View) bool {
	select {
	case <-view.Changed():
		return true
	default:
		return false
	}
}

// answersOf returns all that a view says of a few keys.
func answersOf(view *consistenthash.View) string {
	answers := fmt.Sprintln(view.Backends())
	for _, key := range append(sampleKeys[:10:10], "key") {
		answers += fmt.Sprintln(view.Route(key), view.Err(key), view.Owners(key), slices.Collect(view.Order(key)), view.Reroute(key, view.Owners(key)))
	}
	return answers
}

func TestViewNeverChangesAndSaysWhenItIsOutdated(t *testing.T) {
	const config = `{"retryElsewhere":true,"boundedLoad":{"minInFlight":1},"hotKeys":true}`
	for name, tc := range map[string]struct {
		event    func(*simulation, *client)
		outdates bool
	}{
		"a backend leaves": {func(s *simulation, c *client) { c.mustUpdate(s.list(s.ids[1:]...)...) }, true},
		"a backend fails":  {func(s *simulation, _ *client) { s.kill(s.ids[0]) }, true},
		"a backend drains": {func(s *simulation, c *client) { s.mark(c, attr.Draining, s.ids[0]) }, true},
		"zones change":     {func(s *simulation, c *client) { s.setZones("ab"); c.mustUpdate(s.list()...) }, true},
		"a weight changes": {func(s *simulation, c *client) {
			c.mustUpdate(append(s.list(s.ids[1:]...), weighted(testkit.EndpointAt(s.ids[0]), 2))...)
		}, true},
		"a backend gains an address": {func(s *simulation, c *client) {
			c.mustUpdate(append(s.list(s.ids[1:]...), testkit.EndpointAt(s.ids[0], "spare:1"))...)
		}, true},
		"the config changes": {func(s *simulation, c *client) { s.configure(c, `{"owners":2}`, s.list()) }, true},

		"the list comes in another order": {func(s *simulation, c *client) { c.mustUpdate(s.list(setOf(s.ids)...)...) }, false},
		"the resolver fails":              {func(_ *simulation, c *client) { c.resolver.CC().ReportError(errors.New("timeout")) }, false},
		"a list is refused":               {func(s *simulation, c *client) { _ = c.update(weighted(testkit.EndpointAt(s.ids[0]), 1e6)) }, false},
		"the owner fills":                 {func(s *simulation, c *client) { s.hold(consistenthash.WithKey(s.t.Context(), "key"), c, 9) }, false},
		"calls and minutes pass":          {func(_ *simulation, c *client) { c.routes(); pass(5 * time.Minute) }, false},
	} {
		runSimulated(t, name, 3, func(t *testing.T, s *simulation) {
			c := s.open(config, s.list())
			view := c.view()
			before := answersOf(view)
			tc.event(s, c)
			s.settle()
			if after := answersOf(view); after != before {
				t.Errorf("the view said\n%s\nand now says\n%s", before, after)
			}
			if isOutdated(view) != tc.outdates || isOutdated(view.ForMethod(unaryMethod)) != tc.outdates {
				t.Errorf("outdated = %v", isOutdated(view))
			}
			if now := c.view(); isOutdated(now) || (answersOf(now) != before) != tc.outdates {
				t.Errorf("the view said\n%s\nand a new one says\n%s", before, answersOf(now))
			}
			_ = c.Close()
			if after := answersOf(view); after != before || !isOutdated(view) {
				t.Errorf("after Close, outdated = %v and the view says\n%s", isOutdated(view), after)
			}
		})
	}
}

func TestViewDescribesEachBackend(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		s.kill(s.ids[2])
		s.Delay(s.ids[3], memnet.Never)
		c := s.open(`{}`, []resolver.Endpoint{
			attr.SetStatus(testkit.NamedAt("e-down"), attr.Down),
			testkit.NamedAt("d-connecting", s.ids[3]),
			testkit.NamedAt("c-failed", s.ids[2]),
			attr.SetStatus(testkit.NamedAt("b-draining", s.ids[1]), attr.Draining),
			attr.SetZone(weighted(testkit.NamedAt("a-ready", s.ids[0], "spare:1"), 3), "west"),
		})
		want := []consistenthash.Backend{
			{ID: "a-ready", Addresses: []string{s.ids[0], "spare:1"}, Weight: 3, Zone: "west", Ready: true, TakesCalls: true},
			{ID: "b-draining", Addresses: s.ids[1:2], Weight: 1, Status: attr.Draining, Ready: true},
			{ID: "c-failed", Addresses: s.ids[2:3], Weight: 1},
			{ID: "d-connecting", Addresses: s.ids[3:4], Weight: 1, TakesCalls: true},
			{ID: "e-down", Addresses: []string{}, Weight: 1, Status: attr.Down},
		}
		view := c.view()
		view.Backends()[0].Addresses[0], view.Owners("key")[0] = "changed", "changed"
		if got := view.Backends(); !reflect.DeepEqual(got, want) || view.Owners("key")[0] == "changed" {
			t.Errorf("backends = %+v\nwant %+v", got, want)
		}
		pass(time.Second)
		if !isOutdated(view) || c.view().Backends()[3].TakesCalls {
			t.Error("a backend that has outlasted its grace still takes calls")
		}
	})
}

func TestViewOfAnEmptyKeyFollowsOnMissingKey(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(`{"methods":[{"name":"/a/Fail","onMissingKey":"fail"},{"name":"/grpc.testing.TestService/","onMissingKey":"hash"}]}`, s.list())
		s.kill(s.ids[0])
		spread, fail, hash := c.view(), c.view().ForMethod("/a/Fail"), c.view().ForMethod(unaryMethod)

		var drawn []string
		for range 60 {
			route := spread.Route("")
			if drawn = append(drawn, route.Backend); route.Reason != consistenthash.ReasonNoKey || route.Owner != "" {
				t.Fatalf("route = %+v", route)
			}
		}
		wantSet(t, "spread over", drawn, s.ids[1:]...)
		if spread.Owners("") != nil || slices.Collect(spread.Order("")) != nil || fail.Owners("") != nil || fail.Route("") != (consistenthash.Route{}) {
			t.Error("an empty key that is not hashed has an order")
		}
		wantError(t, fail.Err(""), codes.Internal, "onMissingKey")

		var route consistenthash.Route
		c.mustCall(t.Context(), consistenthash.ReportRoute(&route))
		if got := hash.Route(""); got != route || hash.Owners("")[0] != route.Owner {
			t.Errorf("the view says %+v and the call %+v", got, route)
		}
	})
}

func TestForMethodTakesTheMostSpecificSettings(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		view := s.open(`{"methods":[{"name":"/a/","owners":2},{"name":"/a/Three","owners":3},{"name":"/a/Other","keyHash":"xxhash"}]}`, s.list()).view()
		for method, want := range map[string]int{"/a/Three": 3, "/a/Other": 2, "/a/Any": 2, "/a/": 2, "/b/Three": 1, "": 1, "no slash": 1} {
			for _, from := range []*consistenthash.View{view, view.ForMethod("/a/Three")} {
				if got := from.ForMethod(method).Owners("key"); len(got) != want {
					t.Errorf("%q has owners %v, want %d", method, got, want)
				}
			}
		}
	})
}

func TestViewPredictsTheErrorOfACall(t *testing.T) {
	for name, event := range map[string]func(*simulation, *client){
		"no backends":  func(_ *simulation, c *client) { _ = c.update() },
		"all down":     func(s *simulation, _ *client) { s.kill(s.ids...) },
		"two draining": func(s *simulation, c *client) { s.mark(c, attr.Draining, s.ids[:2]...) },
		"at the limit": func(s *simulation, _ *client) { s.kill(s.ids[:2]...) },
	} {
		runSimulated(t, name, 3, func(t *testing.T, s *simulation) {
			c := s.open(`{"failoverLimit":1,"retryElsewhere":true}`, s.list())
			event(s, c)
			view := c.view()
			_, err := c.call("key")
			wantError(t, view.Err("key"), codes.Unavailable, fmt.Sprint(err))
			if view.Route("key").Backend != "" || view.Reroute("key", nil).Backend != "" || len(slices.Collect(view.Order("key"))) != len(view.Backends()) {
				t.Errorf("the view says\n%s", answersOf(view))
			}
		})
	}
}

func TestRerouteNeedsRetryElsewhere(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		view := s.open(`{"methods":[{"name":"/a/","retryElsewhere":true}]}`, s.list()).view()
		want := consistenthash.Route{Key: "key", Owner: s.ids[0]}
		if got := view.Reroute("key", s.ids[:1]); got != want {
			t.Errorf("without it: %+v", got)
		}
		want.Backend, want.Reason = s.ids[1], consistenthash.ReasonRetry
		if got := view.ForMethod("/a/").Reroute("key", []string{"unknown", s.ids[0]}); got != want {
			t.Errorf("with it: %+v, want %+v", got, want)
		}
	})
}

func TestAskingAViewAllocatesNothingAndCountsNothing(t *testing.T) {
	for _, config := range []string{`{}`, `{"keyHash":"xxhash","placement":"even"}`, `{"owners":3,"zone":"a","failoverLimit":4,"boundedLoad":{},"hotKeys":true}`} {
		runSimulated(t, config, 8, func(t *testing.T, s *simulation) {
			s.setZones("aaabaaac")
			c := s.open(config, s.list())
			s.kill(s.ids[:4]...)
			c.view()
			if got := testing.AllocsPerRun(3, func() {
				view, _ := consistenthash.ViewOf(t.Context(), c.ClientConn)
				for _, key := range sampleKeys {
					view.Route(key)
				}
			}); got != 0 {
				t.Errorf("%v allocations", got)
			}
			if snapshot := c.snapshot(); c.picks().Total() != 0 || snapshot.FailedPicks != (consistenthash.FailedPicks{}) || snapshot.HotKeys != nil {
				t.Errorf("the channel counted something: %+v", snapshot)
			}
		})
	}
}

func TestViewQuotesAResolverErrorOnlyWhileItLasts(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		s.kill(s.ids...)
		quotesIt := func() bool { return strings.Contains(c.view().Err("key").Error(), "registry is away") }
		before := quotesIt()
		c.resolver.CC().ReportError(errors.New("registry is away"))
		s.settle()
		during := quotesIt()
		c.mustUpdate(s.list()...)
		if after := quotesIt(); before || !during || after {
			t.Errorf("quoted before, during and after: %v, %v, %v", before, during, after)
		}
	})
}

func TestFirstViewTellsReadyFromConnecting(t *testing.T) {
	for _, config := range []string{`{}`, `{"connect":"lazy"}`} {
		runSimulated(t, config, 2, func(t *testing.T, s *simulation) {
			s.Delay(s.ids[0], 100*time.Millisecond)
			s.Delay(s.ids[1], memnet.Never)
			c := s.newChannel(config, "", s.list())
			for _, backend := range c.view().Backends() {
				if backend.Ready || !backend.TakesCalls {
					t.Errorf("at first: %+v", backend)
				}
			}
			c.mustCall(consistenthash.WithKey(t.Context(), "key"))
			synctest.Wait()
			for _, backend := range c.view().Backends() {
				if backend.Ready != (backend.ID == s.ids[0]) || !backend.TakesCalls {
					t.Errorf("once %s has answered: %+v", s.ids[0], backend)
				}
			}
		})
	}
}
