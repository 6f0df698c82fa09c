package noharm

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// A key is how a contender spells one of a scene's keys.
type key struct {
	text string
	home string // its first owner, in the first list
}

// keysFor spells the scene's keys so that a contender gives them the owners that the default
// placement would, in each of the scene's lists. Every server then gets the same calls from
// each contender that hashes, and any difference is the policies' own.
func keysFor(t *testing.T, s *scene, c contender) (keys []key) {
	defaultOwners := ownersUnder(t, s, consistenthash.Config{})
	theirOwners := defaultOwners
	if c.placement != nil {
		theirOwners = ownersUnder(t, s, *c.placement)
	}
	for _, original := range testkit.Keys(sceneKeys) {
		want, text := defaultOwners(original), original
		for n := 0; !slices.Equal(theirOwners(text), want); n++ {
			if n == 100_000 {
				t.Fatalf("no key has the owners %v", want)
			}
			text = fmt.Sprint(original, "/", n)
		}
		keys = append(keys, key{text: text, home: want[0]})
	}
	return keys
}

// ownersUnder returns a function that gives a key's first owner in each of the scene's lists.
func ownersUnder(t *testing.T, s *scene, config consistenthash.Config) func(key string) []string {
	var views []*consistenthash.View
	for _, list := range s.lists {
		view, err := consistenthash.NewView(config, endpointsAt(list))
		testkit.Must(t, err)
		views = append(views, view)
	}
	return func(key string) (owners []string) {
		for _, view := range views {
			owners = append(owners, view.Owners(key)[0])
		}
		return owners
	}
}

func endpointsAt(addresses []string) (endpoints []resolver.Endpoint) {
	for _, address := range addresses {
		endpoints = append(endpoints, testkit.EndpointAt(address))
	}
	return endpoints
}
