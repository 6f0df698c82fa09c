// Package membership turns a resolver's endpoints into ring members. The
// policy and ringctl share it so that they always see the same ring.
package membership

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/limit"
)

// maxWarnings keeps a list that is wrong throughout from flooding the log.
const maxWarnings = 10

// A Backend is an endpoint with its place on the ring.
type Backend struct {
	ring.Member
	Addresses []resolver.Address
	// AddressSet is equal for endpoints that gRPC regards as the same server.
	AddressSet string
}

// FromEndpoints returns the backends in ascending order of identity, which is
// the order of the ring's members. Endpoints with no address are left out. Of
// those that share an identity or a set of addresses, the first in order of
// identity, addresses and descending weight is kept, so that the result does
// not depend on the order of the list.
func FromEndpoints(endpoints []resolver.Endpoint) (backends []Backend, warnings []string, err error) {
	if len(endpoints) > limit.MaxMembers {
		return nil, nil, fmt.Errorf("%d backends; the limit is %d", len(endpoints), limit.MaxMembers)
	}
	candidates := make([]Backend, 0, len(endpoints))
	for _, endpoint := range endpoints {
		if b, ok := fromEndpoint(endpoint); ok {
			if w := weight.FromEndpoint(endpoint).Weight; w > limit.MaxWeight {
				return nil, nil, fmt.Errorf("backend %q has weight %d; the limit is %d", b.ID, w, limit.MaxWeight)
			}
			candidates = append(candidates, b)
		}
	}
	if n := len(endpoints) - len(candidates); n > 0 {
		warnings = append(warnings, fmt.Sprintf("endpoints with no address are ignored (%d)", n))
	}
	slices.SortFunc(candidates, func(a, b Backend) int {
		if order := strings.Compare(a.ID, b.ID); order != 0 {
			return order
		}
		return cmp.Or(strings.Compare(a.AddressSet, b.AddressSet), cmp.Compare(b.Weight, a.Weight))
	})

	backends = candidates[:0]
	byAddressSet := make(map[string]int, len(candidates))
	for _, b := range candidates {
		rival, taken := byAddressSet[b.AddressSet]
		if taken && behindProxy(backends[rival], b) {
			return nil, nil, errProxy
		}
		if last := len(backends) - 1; !taken && last >= 0 && backends[last].ID == b.ID {
			rival, taken = last, true
		}
		if !taken {
			byAddressSet[b.AddressSet] = len(backends)
			backends = append(backends, b)
		} else if kept := backends[rival]; len(warnings) < maxWarnings && (kept.Member != b.Member || kept.AddressSet != b.AddressSet) {
			warnings = append(warnings, fmt.Sprintf("backend %s is ignored as a duplicate of %s", b.describe(), kept.describe()))
		}
	}
	return backends, warnings, nil
}

var errProxy = errors.New("gRPC has replaced the backends' addresses with that of HTTPS_PROXY, so they cannot be told apart; " +
	"use grpc.WithNoProxy(), list them in NO_PROXY, or reach the proxy through grpc.WithContextDialer")

// behindProxy judges two backends with the same addresses. gRPC's proxy support
// drops names and weights and hides the real address in an attribute that only
// it can read. Keeping one of them would send every key to the first listed.
func behindProxy(a, b Backend) bool {
	return cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy")) != "" &&
		!a.Addresses[0].Attributes.Equal(b.Addresses[0].Attributes)
}

// Members returns the ring members of backends.
func Members(backends []Backend) []ring.Member {
	members := make([]ring.Member, len(backends))
	for i, b := range backends {
		members[i] = b.Member
	}
	return members
}

func fromEndpoint(endpoint resolver.Endpoint) (Backend, bool) {
	addresses := endpoint.Addresses
	if blank := func(a resolver.Address) bool { return a.Addr == "" }; slices.ContainsFunc(addresses, blank) {
		addresses = slices.DeleteFunc(slices.Clone(addresses), blank)
	}
	if len(addresses) == 0 {
		return Backend{}, false
	}
	return Backend{
		Member: ring.Member{
			ID:     cmp.Or(ringhash.HashKey(endpoint), addresses[0].Addr),
			Weight: int(max(weight.FromEndpoint(endpoint).Weight, 1)),
		},
		Addresses:  addresses,
		AddressSet: addressSet(addresses),
	}, true
}

func addressSet(addresses []resolver.Address) string {
	if len(addresses) == 1 {
		return addresses[0].Addr
	}
	texts := make([]string, len(addresses))
	for i, a := range addresses {
		texts[i] = a.Addr
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), " ")
}

func (b Backend) describe() string {
	return fmt.Sprintf("%q (at %q, weight %d)", b.ID, b.AddressSet, b.Weight)
}
