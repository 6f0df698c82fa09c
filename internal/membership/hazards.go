package membership

import (
	"net/netip"

	"google.golang.org/grpc/experimental/balancer/hostname"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/internal/routing"
)

// These name no backend and no count, so that each is logged once while it holds.
const (
	bothFamiliesHazard = "there are several owners, and unnamed backends at both IPv4 and IPv6 addresses; " +
		"a machine that has both counts as two backends, and can hold two copies of a key; " +
		"list one family (dnspoll takes ?family=ipv4 or ?family=ipv6), or name each machine, as SRV records do"
	logicalDNSHazard = "the xDS cluster is of type LOGICAL_DNS, which gRPC makes one backend whatever its addresses, " +
		"so all keys go to one server; use an EDS cluster, or the dnspoll resolver"
)

// Hazards warns of a list whose backends are probably not one for each server.
// Calls succeed with such a list, so nothing else would show it.
func Hazards(endpoints []resolver.Endpoint, layout *routing.Layout) (warnings []string) {
	if layout.MostOwners > 1 && hasUnnamedOfBothFamilies(endpoints) {
		warnings = append(warnings, bothFamiliesHazard)
	}
	if layout.Default.XDS && isLogicalDNS(endpoints) {
		warnings = append(warnings, logicalDNSHazard)
	}
	return warnings
}

// An endpoint with several addresses is not counted, since its resolver knows
// which addresses belong together.
func hasUnnamedOfBothFamilies(endpoints []resolver.Endpoint) bool {
	var v4, v6 bool
	for _, e := range endpoints {
		if len(e.Addresses) != 1 || ringhash.HashKey(e) != "" {
			continue
		}
		if address, err := netip.ParseAddrPort(e.Addresses[0].Addr); err == nil {
			isV4 := address.Addr().Unmap().Is4()
			v4, v6 = v4 || isV4, v6 || !isV4
		}
	}
	return v4 && v6
}

// gRPC does not tell a policy its cluster's type. But it gives every endpoint of an
// EDS cluster a weight, and the one endpoint of a DNS cluster a host name and no weight.
func isLogicalDNS(endpoints []resolver.Endpoint) bool {
	return len(endpoints) == 1 && hostname.FromEndpoint(endpoints[0]) != "" && weight.FromEndpoint(endpoints[0]).Weight == 0
}
