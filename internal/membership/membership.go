// Package membership turns a resolver's endpoints into ring members. The
// policy and ringctl share it so that they always see the same ring.
package membership

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

// maxWarnings keeps a list that is wrong throughout from flooding the log.
const maxWarnings = 10

// A Backend is an endpoint with its place on the ring.
type Backend struct {
	ring.Member
	Addresses []resolver.Address
	// AddressSet is equal for endpoints that gRPC regards as the same server.
	AddressSet string

	Zone         string
	Status       attr.Status
	CallMetadata metadata.MD // for the calls to this backend alone; may be secret
}

// FromEndpoints returns the backends in ascending order of identity, which is
// the order of the ring's members, and then those that are joining.
// Endpoints with no address are left out,
// unless they are down and named. Of those that share an identity or a set of
// addresses, the first in order of identity, status, addresses, descending
// weight and zone is kept, so that the result does not depend on the order of
// the list.
func FromEndpoints(endpoints []resolver.Endpoint) (backends []Backend, warnings []string, err error) {
	if len(endpoints) > ring.MaxMembers {
		return nil, nil, fmt.Errorf("%d backends; the limit is %d", len(endpoints), ring.MaxMembers)
	}
	candidates := make([]Backend, 0, len(endpoints))
	for _, endpoint := range endpoints {
		if b, ok := fromEndpoint(endpoint); ok {
			candidates = append(candidates, b)
		}
	}
	if n := len(endpoints) - len(candidates); n > 0 {
		warnings = append(warnings, fmt.Sprintf("endpoints with no address are ignored (%d)", n))
	}
	proxyWarning, err := checkProxied(candidates)
	if err != nil {
		return nil, nil, err
	} else if proxyWarning != "" {
		warnings = append(warnings, proxyWarning)
	}
	slices.SortFunc(candidates, func(a, b Backend) int {
		if order := strings.Compare(a.ID, b.ID); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.Status, b.Status), strings.Compare(a.AddressSet, b.AddressSet),
			cmp.Compare(b.Weight, a.Weight), strings.Compare(a.Zone, b.Zone))
	})

	backends = candidates[:0]
	byAddressSet := make(map[string]int, len(candidates))
	for _, b := range candidates {
		rival, taken := byAddressSet[b.AddressSet]
		// The address of a backend that is down may have passed to another.
		hasServer := b.Status != attr.Down
		taken = taken && hasServer
		if last := len(backends) - 1; !taken && last >= 0 && backends[last].ID == b.ID {
			rival, taken = last, true
		}
		if !taken {
			if hasServer {
				byAddressSet[b.AddressSet] = len(backends)
			}
			backends = append(backends, b)
		} else if kept := backends[rival]; len(warnings) < maxWarnings && kept.describe() != b.describe() {
			warnings = append(warnings, fmt.Sprintf("backend %s is ignored as a duplicate of %s", b.describe(), kept.describe()))
		}
	}
	return joiningLast(backends), warnings, nil
}

func joiningLast(backends []Backend) []Backend {
	isJoining := func(b Backend) bool { return b.Status == attr.Joining }
	var joining []Backend
	for _, b := range backends {
		if isJoining(b) {
			joining = append(joining, b)
		}
	}
	return append(slices.DeleteFunc(backends, isJoining), joining...)
}

// Places returns the members of backends as routing knows them.
func Places(backends []Backend) []routing.Member {
	members := make([]routing.Member, len(backends))
	for i, b := range backends {
		members[i] = routing.Member{ID: b.ID, Weight: b.Weight, Zone: b.Zone, Status: b.Status}
	}
	return members
}

func fromEndpoint(endpoint resolver.Endpoint) (Backend, bool) {
	b := Backend{
		Member:       ring.Member{ID: ringhash.HashKey(endpoint), Weight: weightOf(endpoint)},
		Addresses:    endpoint.Addresses,
		Zone:         attr.ZoneOf(endpoint),
		Status:       attr.StatusOf(endpoint),
		CallMetadata: resolverinfo.CallMetadata(endpoint),
	}
	if blank := func(a resolver.Address) bool { return a.Addr == "" }; slices.ContainsFunc(b.Addresses, blank) {
		b.Addresses = slices.DeleteFunc(slices.Clone(b.Addresses), blank)
	}
	if len(b.Addresses) == 0 {
		return b, b.Status == attr.Down && b.ID != ""
	}
	b.ID = cmp.Or(b.ID, b.Addresses[0].Addr)
	texts := b.AddressTexts()
	for i, text := range texts {
		if strings.ContainsAny(text, ` "`) {
			texts[i] = strconv.Quote(text)
		}
	}
	b.AddressSet = strings.Join(texts, " ")
	return b, true
}

func weightOf(endpoint resolver.Endpoint) int {
	return int(min(max(uint64(weight.FromEndpoint(endpoint).Weight), 1), math.MaxInt))
}

// AddressTexts returns the backend's addresses in ascending order.
func (b Backend) AddressTexts() []string {
	texts := make([]string, len(b.Addresses))
	for i, a := range b.Addresses {
		texts[i] = a.Addr
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

func (b Backend) describe() string {
	details := fmt.Sprintf("at %q, weight %d", b.AddressSet, b.Weight)
	if b.Zone != "" {
		details += fmt.Sprintf(", zone %q", b.Zone)
	}
	if b.Status != attr.Serving {
		details += ", " + b.Status.String()
	}
	return fmt.Sprintf("%q (%s)", b.ID, details)
}
