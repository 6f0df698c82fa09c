package membership

import (
	"errors"
	"fmt"
	"regexp"

	"google.golang.org/grpc/resolver"
)

const proxyRemedy = "use grpc.WithNoProxy(), list the backends in NO_PROXY, or reach the proxy through grpc.WithContextDialer"

var errProxy = errors.New("gRPC has replaced the backends' addresses with that of HTTPS_PROXY, so they cannot be told apart; " +
	proxyRemedy)

// checkProxied looks for what gRPC's proxy support did to a list. It replaces
// the address of each backend that HTTPS_PROXY applies to, and drops the
// attributes of all. Two such backends look like one, and keeping one of them
// would send every key to it.
func checkProxied(backends []Backend) (warning string, err error) {
	var proxied, identity string
	for _, b := range backends {
		if len(b.Addresses) == 0 {
			continue
		}
		if address := behindProxy(b.Addresses[0]); address != "" {
			if proxied != "" && proxied != address {
				return "", errProxy
			}
			proxied, identity = address, b.ID
		}
	}
	if proxied == "" || len(backends) == 1 {
		return "", nil
	}
	return fmt.Sprintf("backend %q is reached through HTTPS_PROXY, so gRPC has renamed it %q "+
		"and dropped every backend's name, weight, zone and status; "+
		"this client will not agree with others: %s", proxied, identity, proxyRemedy), nil
}

// gRPC keeps the real address in an attribute whose key is internal, so the
// attributes' text is the only place to see it. A test checks that it still shows.
var proxyAttribute = regexp.MustCompile(`proxyattributes\.Options=\{\S+ (\S+)\}`)

// behindProxy returns the address that a stands for, or "" if a is not a proxy's.
func behindProxy(a resolver.Address) string {
	if a.Attributes == nil {
		return ""
	}
	if match := proxyAttribute.FindStringSubmatch(a.Attributes.String()); match != nil {
		return match[1]
	}
	return ""
}
