package dnspoll

import (
	"fmt"
	"net/netip"
	"slices"
)

// A familyRule says which of a name's addresses are backends.
type familyRule int

const (
	anyFamily familyRule = iota
	ipv4Only
	ipv6Only
)

var familyRules = map[string]familyRule{"ipv4": ipv4Only, "ipv6": ipv6Only}

// keep returns those of a name's addresses that the rule allows. If there is none,
// that is an error, as for a name with no records.
func (r familyRule) keep(name string, ips []netip.Addr) ([]netip.Addr, error) {
	if r == anyFamily {
		return ips, nil
	}
	wanted, other := "ipv4", "IPv6"
	if r == ipv6Only {
		wanted, other = "ipv6", "IPv4"
	}
	ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return ip.Is4() != (r == ipv4Only) })
	if len(ips) == 0 {
		return nil, fmt.Errorf("the target has family=%s, but %s has only %s addresses", wanted, name, other)
	}
	return ips, nil
}
