// Package hostport checks the backend addresses that users type, and decides
// which name TLS verifies for each.
package hostport

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/resolver"
)

// maxLength fits the longest DNS name, a final dot and a port.
const maxLength = 253 + len(".:65535")

// Check reports why address is not host:port. It does not tidy the text,
// because the text is what the ring hashes.
func Check(address string) error {
	if len(address) > maxLength {
		return fmt.Errorf("address %.40q... has %d bytes; the limit is %d", address, len(address), maxLength)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("address %q is not host:port%s", address, hintFor(address))
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || port[0] == '0' {
		return fmt.Errorf("address %q has port %q; want 1 to 65535, with no leading zero", address, port)
	}
	if strings.HasPrefix(address, "[") {
		if ip, err := netip.ParseAddr(host); err != nil || !ip.Is6() || strings.ContainsFunc(ip.Zone(), notInHostName) {
			return fmt.Errorf("address %q has no IPv6 address in its brackets", address)
		}
	} else if host == "" || strings.ContainsFunc(host, notInHostName) {
		return fmt.Errorf("address %+q has host %+q; want an IP address or a name of ASCII letters, digits, '.', '-' and '_'",
			address, host)
	} else if mistyped(host) {
		return fmt.Errorf("address %q has host %q, which is neither an IP address nor a valid name", address, host)
	}
	return nil
}

// hintFor says what is wrong with an address that cannot be split, where that is evident.
func hintFor(address string) string {
	colon := strings.LastIndexByte(address, ':')
	switch {
	case colon < 0:
		return " (it has no port)"
	case isIPv6(strings.Trim(address, "[]")), isIPv6(strings.Trim(address[:colon], "[]")):
		return " (write IPv6 as [::1]:50051)"
	case Check(address[:colon]) == nil:
		return fmt.Sprintf(" (it has %q after its port)", address[colon:])
	}
	return ""
}

func isIPv6(text string) bool {
	ip, err := netip.ParseAddr(text)
	return err == nil && ip.Is6()
}

// mistyped catches slips such as 10.0.0.256 and a..b, which would move keys.
func mistyped(host string) bool {
	if strings.Trim(host, "0123456789.") == "" {
		_, err := netip.ParseAddr(host)
		return err != nil
	}
	labels := strings.Split(strings.TrimSuffix(host, "."), ".")
	return slices.ContainsFunc(labels, func(label string) bool { return label == "" || label[0] == '-' })
}

func notInHostName(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && r != '.' && r != '-' && r != '_'
}

// PerBackendAuthority is embedded in the builder of a resolver whose target
// names no single host, such as a list or a file. Each backend is then
// verified and addressed by its own host, unless the user names an authority.
type PerBackendAuthority struct{}

// noAuthority shows [Endpoint] that the user named none. It is sent only behind
// a proxy, where gRPC drops ServerName, so it spells out the remedy.
const noAuthority = "use-WithAuthority-behind-a-proxy.invalid"

// OverrideAuthority implements [resolver.AuthorityOverrider].
func (PerBackendAuthority) OverrideAuthority(resolver.Target) string { return noAuthority }

// Endpoint returns the endpoint at address, for a builder that embeds
// [PerBackendAuthority] and was given opts.
func Endpoint(address string, opts resolver.BuildOptions) resolver.Endpoint {
	a := resolver.Address{Addr: address}
	// A ServerName here would override the one in the user's TLS config.
	if opts.Authority == noAuthority {
		a.ServerName = address
	}
	return resolver.Endpoint{Addresses: []resolver.Address{a}}
}
