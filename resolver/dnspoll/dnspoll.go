// Package dnspoll resolves backends from DNS, and asks again at an interval:
//
//	dnspoll:///cache.example:50051                 A and AAAA records
//	dnspoll:///_grpc._tcp.cache.example            SRV records
//	dnspoll:///cache.example?identity=label        SRV records too: there is no port
//	dnspoll://10.0.0.53/cache.example:50051?interval=2s
//
// Importing the package registers the scheme. It works with any policy. The
// interval is 5s unless set, and at least 100ms. With no server in the target,
// the system's servers and search domains apply. Queries go over TCP, since
// some servers give only a part of their records over UDP, and over UDP where
// TCP is refused or silent. With transport=tcp or transport=udp, that one is used.
//
// Each A or AAAA record is a backend, placed on the ring by its address. A
// machine that has both is thus two backends, unless family=ipv4 or family=ipv6
// chooses one.
//
// Each SRV record of the lowest priority number is a backend, placed by its host
// name, so that it keeps its keys when its address changes. A host with several
// ports is placed as host:port. With identity=hostport every host is, and with
// identity=label the first label stands for the host name. SRV weights are
// ignored.
//
// If any query of a lookup fails, or the name has no records, the last good
// list keeps serving.
//
// TLS verifies the host in the target, less any _service._proto labels:
// cache.example in each case above.
package dnspoll

import (
	"fmt"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/watch"
)

// Scheme is the scheme of this resolver's targets.
const Scheme = "dnspoll"

const (
	// minLookupGap limits the lookups that failing connections can ask for.
	minLookupGap = time.Second
	// lookupTimeout bounds the lookup of one name. It leaves time to get past
	// two silent servers at the system's usual five seconds each.
	lookupTimeout = 15 * time.Second
)

func init() { resolver.Register(NewBuilder()) }

// NewBuilder returns the resolver for use with grpc.WithResolvers.
func NewBuilder() resolver.Builder { return builder{timeout: lookupTimeout} }

type builder struct{ timeout time.Duration }

func (builder) Scheme() string { return Scheme }

func (b builder) Build(t resolver.Target, cc resolver.ClientConn, _ resolver.BuildOptions) (resolver.Resolver, error) {
	target, err := parseTarget(t)
	if err != nil {
		return nil, fmt.Errorf("dnspoll: %w; the form is dnspoll://[server]/host:port?interval=5s, "+
			"or dnspoll://[server]/name for SRV", err)
	}
	f := newFinder(target, b.timeout)
	return watch.StartResolver(t, cc, Scheme, watch.DefaultMaxRetryDelay, watch.Poll(target.interval, minLookupGap, f.lookup)), nil
}

// OverrideAuthority implements [resolver.AuthorityOverrider]. It never takes a
// name from an SRV answer: whoever forged the answer would choose the name
// that TLS verifies.
func (builder) OverrideAuthority(t resolver.Target) string {
	target, err := parseTarget(t)
	if err != nil {
		return t.Endpoint() // Build reports the error.
	}
	return target.authority
}
