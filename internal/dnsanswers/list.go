// Package dnsanswers keeps the faults of DNS servers from reaching a ring. Plain gRPC
// looks a name up only when a connection fails, so it seldom meets them. A client
// that looks up again and again meets every one.
package dnsanswers

import (
	"errors"
	"slices"

	"google.golang.org/grpc/resolver"
)

// mostMisses is how many partial answers in a row must lack a backend before it leaves.
const mostMisses = 10

// errEmpty names the causes, since grpc-go's dns resolver reports them all alike.
var errEmpty = errors.New("dns: the lookup gave no addresses: the name does not exist or has none, or the server refused")

// A List turns the answers of grpc-go's dns resolver into lists of backends. The zero
// List is ready to use. It is not for concurrent use.
type List struct {
	subsets SubsetDetector
	listed  []listing
}

type listing struct {
	endpoint resolver.Endpoint
	misses   int // how many of the latest answers lacked it
}

// Update returns the backends to use after an answer, and whether the server seems to
// give only a part of its records. If so, a backend that is missing from the answer
// stays for a while, provided that takesCalls is true of its address.
//
// An empty answer after one that was not is an error, and the last list still holds.
func (l *List) Update(answer []resolver.Endpoint, takesCalls func(address string) bool) (_ []resolver.Endpoint, partial bool, _ error) {
	if len(answer) == 0 && len(l.listed) > 0 {
		return nil, false, errEmpty
	}
	var addresses []string
	var listed []listing
	answered := make(map[string]bool, len(answer))
	for _, endpoint := range answer {
		addresses = append(addresses, addressOf(endpoint))
		listed = append(listed, listing{endpoint: endpoint})
		answered[addressOf(endpoint)] = true
	}
	partial = l.subsets.Observe(addresses)

	backends := slices.Clone(answer)
	for _, old := range l.listed {
		old.misses++
		if address := addressOf(old.endpoint); partial && !answered[address] && old.misses < mostMisses && takesCalls(address) {
			listed = append(listed, old)
			backends = append(backends, old.endpoint)
		}
	}
	l.listed = listed
	return backends, partial, nil
}

// addressOf returns the one address that the dns resolver gives an endpoint.
func addressOf(endpoint resolver.Endpoint) string {
	if len(endpoint.Addresses) == 0 {
		return ""
	}
	return endpoint.Addresses[0].Addr
}
