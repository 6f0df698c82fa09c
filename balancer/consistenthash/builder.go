// Package consistenthash is a grpc-go load-balancing policy that sends calls
// with the same key to the same backend, from every client. By default it builds
// Apache Dubbo's ring and picks the backend that Dubbo's Java client would.
//
// Importing the package registers the policy. Select it in the service config:
//
//	{"loadBalancingConfig":[{"consistent_hash":{}}]}
//
// With that config a call's key is the first value of its "x-hash-arg" header,
// or what [WithKey] gives. Calls go to the key's owner or, while the owner is
// down, to the next backend on the ring. Calls with no key are spread over the
// ready backends. [Config] lists what can be changed, and [ViewOf] tells a
// program where keys go without making calls.
//
// Ownership is an affinity, not a lock: while clients see different members or
// different failures, two backends can serve one key.
package consistenthash

import (
	"encoding/json"
	"fmt"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/serviceconfig"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/policy"
)

// Name is the name under which importing this package registers the policy.
const Name = "consistent_hash"

func init() { balancer.Register(NewBuilder(Name)) }

// NewBuilder returns the policy under another name, to pass to
// [balancer.Register] in an init function. That is needed when another package,
// such as go-zero's zrpc, also registers [Name]: the last one silently wins.
func NewBuilder(name string) balancer.Builder { return builder{name: name} }

type builder struct{ name string }

func (b builder) Name() string { return b.name }

func (b builder) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return policy.New(b.name, cc, opts)
}

func (b builder) ParseConfig(text json.RawMessage) (serviceconfig.LoadBalancingConfig, error) {
	config, err := lbconfig.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.name, err)
	}
	if config.HasHedge() {
		anyConfigHedges.Store(true)
	}
	return config, nil
}
