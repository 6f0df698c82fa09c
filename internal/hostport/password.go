package hostport

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// CheckPlaintextPassword refuses to send a password without TLS to any of the
// host:port addresses, unless it is a loopback IP address or localhost.
//
// A resolver that has a password, and neither WithTLS nor
// WithPlaintextCredentials, calls it for the target's servers when it is built.
// It calls it again for any address that it learns later, before it dials.
func CheckPlaintextPassword(addresses ...string) error {
	for _, address := range addresses {
		if !isLoopback(address) {
			return fmt.Errorf("the password would travel in the clear to %q; "+
				"encrypt the connection with WithTLS, or accept the risk with WithPlaintextCredentials()", address)
		}
	}
	return nil
}

func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}
