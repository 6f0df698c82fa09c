package interop

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestNewViewIsThatOfAChannelThatHasConnected(t *testing.T) {
	for _, text := range []string{
		`{}`,
		`{"placement":"even","keyHash":"xxhash","failover":"none"}`,
		`{"owners":3,"zone":"b","methods":[{"name":"` + unaryMethod + `","owners":2}]}`,
	} {
		runSimulated(t, text, 7, func(t *testing.T, s *simulation) {
			s.setZones("abc")
			s.statuses[s.ids[0]], s.statuses[s.ids[1]], s.statuses[s.ids[2]] = attr.Draining, attr.Down, attr.Joining
			var config consistenthash.Config
			testkit.Must(t, json.Unmarshal([]byte(text), &config))
			made, err := consistenthash.NewView(config, s.list())
			testkit.Must(t, err)
			if s.settle(); s.connections() != 0 || isOutdated(made) || made.Partial() {
				t.Errorf("%d connections; outdated = %v, partial = %v", s.connections(), isOutdated(made), made.Partial())
			}

			answers := func(view *consistenthash.View) []any {
				all := []any{view.Backends()}
				for _, view := range []*consistenthash.View{view, view.ForMethod(unaryMethod), view.ForShard("tenant", 4)} {
					for _, key := range sampleKeys {
						all = append(all, view.Route(key), view.Owners(key), view.NextOwners(key), slices.Collect(view.Order(key)), view.Err(key))
					}
				}
				return all
			}
			got, want := answers(made), answers(s.open(text, s.list()).view())
			for i := range want {
				if !reflect.DeepEqual(got[i], want[i]) {
					t.Fatalf("NewView says %v where the channel says %v", got[i], want[i])
				}
			}
		})
	}
}

func TestNewViewRefusesWhatAChannelWould(t *testing.T) {
	one := []resolver.Endpoint{testkit.EndpointAt("a:1")}
	_, badConfig := consistenthash.NewView(consistenthash.Config{Failover: "sometimes"}, one)
	wantError(t, badConfig, codes.Unknown, "failover", "sometimes")
	_, tooHeavy := consistenthash.NewView(consistenthash.Config{}, []resolver.Endpoint{weighted(one[0], 1<<30)})
	wantError(t, tooHeavy, codes.Unknown, "weight", "limit")
}

func TestZeroViewHasNoBackends(t *testing.T) {
	var zero consistenthash.View
	for _, view := range []*consistenthash.View{&zero, zero.ForMethod(unaryMethod), zero.ForShard("tenant", 2)} {
		wantError(t, view.Err("key"), codes.Unavailable, "no backends")
		named := slices.Concat(view.Owners("key"), view.NextOwners("key"), slices.Collect(view.Order("key")))
		if len(named)+len(view.Backends()) > 0 || view.Route("key").Backend+view.Reroute("key", []string{"a"}).Backend != "" {
			t.Errorf("it has the backends %v and %v, and the route %+v", named, view.Backends(), view.Route("key"))
		}
		if view.Partial() || view.Changing() || isOutdated(view) {
			t.Error("it is partial, changing or outdated")
		}
		if parts := maps.Collect(view.Split([]string{"key"})); !reflect.DeepEqual(parts, map[string][]int{"": {0}}) {
			t.Errorf("it splits a key into %v", parts)
		}
		if id, _ := consistenthash.BackendFromContext(view.Aim(t.Context(), "a")); id != "a" {
			t.Errorf("it aims at %q", id)
		}
	}
}

func TestSplitGroupsKeysByTheirRoutes(t *testing.T) {
	list := []resolver.Endpoint{testkit.EndpointAt("a:1"), attr.SetStatus(testkit.EndpointAt("b:1"), attr.Down), testkit.EndpointAt("c:1"), testkit.EndpointAt("d:1")}
	for _, config := range []consistenthash.Config{{}, {Failover: "none"}, {Owners: 2}} {
		view, err := consistenthash.NewView(config, list)
		testkit.Must(t, err)
		for _, keys := range [][]string{nil, {"key", "key"}, sampleKeys} {
			got, want := map[string][]int{}, map[string][]int{}
			for backend, indices := range view.Split(keys) {
				got[backend] = indices
				clear(append(indices, 1)[len(indices):]) // It must not spill into the next group.
			}
			for i, key := range keys {
				backend := view.Route(key).Backend
				want[backend] = append(want[backend], i)
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%+v: got %v, want %v", config, got, want)
			}
		}
	}
}
