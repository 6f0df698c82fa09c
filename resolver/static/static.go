// Package static resolves a fixed list of backends written in the target:
//
//	static:///10.0.0.1:50051,[2001:db8::1]:50051,cache.example:50051
//
// Importing the package registers the scheme. It works with any policy.
//
// Spaces around an address and empty entries are ignored. An address is
// otherwise hashed as written, so every client must spell it the same way.
//
// TLS verifies each backend against its own host. To verify all against one
// name, use grpc.WithAuthority or set ServerName in the TLS config.
package static

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/hostport"
)

// Scheme is the scheme of this resolver's targets.
const Scheme = "static"

func init() { resolver.Register(NewBuilder()) }

// NewBuilder returns the resolver for use with grpc.WithResolvers.
func NewBuilder() resolver.Builder { return builder{} }

type builder struct{ hostport.PerBackendAuthority }

func (builder) Scheme() string { return Scheme }

func (builder) Build(target resolver.Target, cc resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	addresses, err := parseTarget(target)
	if err != nil {
		return nil, fmt.Errorf("static: %w; the form is static:///host:port,host:port", err)
	}
	var state resolver.State
	for _, address := range addresses {
		endpoint := hostport.Endpoint(address, opts)
		state.Endpoints = append(state.Endpoints, endpoint)
		// Policies built on balancer/base read only Addresses.
		state.Addresses = append(state.Addresses, endpoint.Addresses...)
	}
	// A policy that refuses the list tells callers why, and there is no other to offer.
	_ = cc.UpdateState(state)
	return fixedList{}, nil
}

func parseTarget(target resolver.Target) ([]string, error) {
	switch u := target.URL; {
	case u.Host != "" || u.User != nil:
		return nil, errors.New("the target needs three slashes before its first address")
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the target takes nothing after '?' or '#'")
	}
	var addresses []string
	for entry := range strings.SplitSeq(target.Endpoint(), ",") {
		address := strings.TrimSpace(entry)
		if address == "" {
			continue
		}
		if err := hostport.Check(address); err != nil {
			return nil, err
		}
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		return nil, errors.New("the target lists no address")
	}
	return addresses, nil
}

type fixedList struct{}

func (fixedList) ResolveNow(resolver.ResolveNowOptions) {}
func (fixedList) Close()                                {}
