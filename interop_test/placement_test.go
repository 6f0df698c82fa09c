package interop

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/testkit"
)

// The tests in model_test.go cover the even placement with weights, names,
// owners, zones, failover and retries.

const evenConfig = `{"placement":"even"}`

func TestEvenPlacementGivesTheWorkedOrders(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		var list []resolver.Endpoint
		for i, digit := range "1234" {
			list = append(list, testkit.NamedAt("10.0.0."+string(digit)+":50051", s.ids[i]))
		}
		c := s.open(`{"placement":"even","methods":[{"name":"/a/","replicas":4}]}`, list)
		for key, want := range map[string][2]string{"alice": {"3142", "3124"}, "bob": {"4312", "4231"}, "carol": {"2314", "3124"}, "user-42": {"4213", "1243"}} {
			for i, view := range []*consistenthash.View{c.view(), c.view().ForMethod("/a/")} {
				got := strings.NewReplacer("10.0.0.", "", ":50051", "").Replace(strings.Join(slices.Collect(view.Order(key)), ""))
				if got != want[i] {
					t.Errorf("%q has the order %s, want %s", key, got, want[i])
				}
			}
			if got, err := c.call(key); got != s.ids[want[0][0]-'1'] {
				t.Errorf("%q reached %q: %v", key, got, err)
			}
		}
	})
}

func TestEvenPlacementSharesKeysByWeight(t *testing.T) {
	simulate(t, 10, func(t *testing.T, s *simulation) {
		c := s.open(evenConfig, append(s.list(s.ids[1:]...), weighted(testkit.EndpointAt(s.ids[0]), 3)))
		const keys = 40_000
		view, owned := c.view(), map[string]float64{}
		for _, key := range testkit.Keys(keys) {
			owned[view.Route(key).Backend]++
		}
		for _, b := range c.snapshot().Backends {
			if fair, sampled := b.Share*12/float64(b.Weight), owned[b.ID]/keys/b.Share; fair < 0.95 || fair > 1.05 || sampled < 0.94 || sampled > 1.06 {
				t.Errorf("%s has %.3f of its fair share, and %.3f of that in sampled keys", b.ID, fair, sampled)
			}
		}
	})
}

func TestLoadOverflowsAlongTheEvenOrder(t *testing.T) {
	simulate(t, 8, func(t *testing.T, s *simulation) {
		var fleet fleetModel
		for _, id := range s.ids {
			fleet = append(fleet, backendModel{id: id, weight: 1})
		}
		order := fleet.under(consistenthash.Config{Placement: "even"}).order("key")
		c := s.open(`{"placement":"even","boundedLoad":{"minInFlight":2}}`, s.list())
		s.kill(order[1])
		if got := s.hold(consistenthash.WithKey(t.Context(), "key"), c, 6); !slices.Equal(slices.Compact(got), []string{order[0], order[2], order[3]}) {
			t.Errorf("calls reached %v, and the order is %v", got, order)
		}
	})
}

func TestChangingThePlacementIsOneRebuildAndKeepsConnections(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		even := s.open(evenConfig, s.list()).routes()
		c := s.open(`{}`, s.list())
		dubbo := c.routes()
		if maps.Equal(dubbo, even) {
			t.Fatal("the placements route alike")
		}
		for _, step := range []struct {
			config   string
			routes   map[string]string
			rebuilds uint64
		}{{evenConfig, even, 2}, {evenConfig, even, 2}, {`{"placement":"dubbo"}`, dubbo, 3}, {`{}`, dubbo, 3}} {
			s.configure(c, step.config, s.list())
			c.wantRebuilds(step.rebuilds, step.config)
			if got := c.routes(); !maps.Equal(got, step.routes) || s.connections() != 10 {
				t.Errorf("after %s, two channels have made %d connections, and routes = %v\nwant %v", step.config, s.connections(), got, step.routes)
			}
		}
	})
}

func TestEvenPlacementOfDubboProvidersIsWarnedOf(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, s *simulation) {
		for config, warning := range map[string]string{evenConfig: "Java", `{}`: ""} {
			c := s.open(config, s.list())
			c.wantWarning("")
			c.resolver.UpdateState(resolverinfo.Set(resolver.State{Endpoints: s.list()}, resolverinfo.Info{Dubbo: true}))
			c.wantWarning(warning)
		}
	})
}
