package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A source is what a target says. A resolver gives only state, and a running
// client's ringz page gives the rest too.
type source struct {
	state  resolver.State
	config json.RawMessage // the policy's
	target string          // the client's, since an xds one has relative weights
	method string          // whose rule the user asks about; empty for the top level
	client *client
}

// A client is a running channel, as its page shows it.
type client struct {
	fingerprint string
	failed      map[string]bool // by ID: backends that it cannot reach
}

func readSource(target string, timeout time.Duration, warn func(string)) (source, error) {
	if !isPageURL(target) {
		state, err := resolve(target, timeout)
		return source{state: state}, err
	}
	var s source
	channel, method, err := readPage(target, timeout)
	if err == nil {
		s, err = channel.source()
	}
	if err != nil {
		return source{}, fmt.Errorf("ringz: %w", err)
	}
	s.method = method
	channel.passOnWarnings(warn)
	return s, nil
}

func (c pageChannel) source() (source, error) {
	if len(c.Backends) == 0 {
		why := cmp.Or(c.Refusal, c.ResolverError, "its resolver has given none")
		return source{}, fmt.Errorf("the client has no backends: %s", clip(why))
	}
	// This refuses what a newer client may know and this program does not, since a
	// guess would name the wrong owners.
	config, err := lbconfig.Parse(c.Config)
	if err != nil {
		return source{}, fmt.Errorf("the client's config: %w", err)
	}
	if len(config.Warnings) > 0 {
		return source{}, fmt.Errorf("reading its config needs a ringctl as new as the client: %s", config.Warnings[0])
	}
	s := source{config: c.Config, target: string(c.Target), client: &client{c.Fingerprint, make(map[string]bool)}}
	for _, b := range c.Backends {
		endpoint, err := b.endpoint()
		if err != nil {
			return source{}, fmt.Errorf("backend %.80q: %w", b.ID, err)
		}
		s.state.Endpoints = append(s.state.Endpoints, endpoint)
		s.client.failed[string(b.ID)] = b.Down
	}
	return s, nil
}

func (b pageBackend) endpoint() (resolver.Endpoint, error) {
	statuses := []attr.Status{attr.Serving, attr.Joining, attr.Draining, attr.Down}
	i := slices.IndexFunc(statuses, func(s attr.Status) bool { return s.String() == b.Status })
	if i < 0 {
		return resolver.Endpoint{}, fmt.Errorf("its status is %.80q; want one of %v", b.Status, statuses)
	}
	var endpoint resolver.Endpoint
	for _, address := range b.Addresses {
		if address != "" {
			endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: string(address)})
		}
	}
	if b.ID == "" || len(endpoint.Addresses) == 0 && statuses[i] != attr.Down {
		return resolver.Endpoint{}, errors.New("it needs an id and, unless it is marked down, an address")
	}
	endpoint = weight.Set(ringhash.SetHashKey(endpoint, string(b.ID)), weight.EndpointInfo{Weight: b.Weight})
	return attr.SetStatus(attr.SetZone(endpoint, string(b.Zone)), statuses[i]), nil
}

// passOnWarnings tells why the client's list may be stale or its config not as meant.
func (c pageChannel) passOnWarnings(warn func(string)) {
	if c.ResolverError != "" {
		warn("the client's list may be stale, since its resolver is failing: " + clip(c.ResolverError))
	}
	if c.Refusal != "" {
		warn("the client's list is stale, since it refused the latest: " + clip(c.Refusal))
	}
	for _, warning := range c.Warnings[:min(len(c.Warnings), maxWarnings)] {
		warn("the client says: " + clip(warning))
	}
}
