package testkit

import (
	"fmt"

	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"
)

// EndpointAt returns one backend with the given addresses.
func EndpointAt(addresses ...string) resolver.Endpoint {
	var endpoint resolver.Endpoint
	for _, address := range addresses {
		endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: address})
	}
	return endpoint
}

// NamedAt is EndpointAt with an identity of its own.
func NamedAt(name string, addresses ...string) resolver.Endpoint {
	return ringhash.SetHashKey(EndpointAt(addresses...), name)
}

// EndpointsOf knows each server by its address.
func EndpointsOf(servers ...*Server) []resolver.Endpoint {
	var endpoints []resolver.Endpoint
	for _, s := range servers {
		endpoints = append(endpoints, EndpointAt(s.Addr))
	}
	return endpoints
}

// NamedEndpoints gives the servers the same ring whatever their ports.
func NamedEndpoints(servers ...*Server) []resolver.Endpoint {
	var endpoints []resolver.Endpoint
	for i, s := range servers {
		endpoints = append(endpoints, NamedAt(fmt.Sprintf("cache-%d", i), s.Addr))
	}
	return endpoints
}
