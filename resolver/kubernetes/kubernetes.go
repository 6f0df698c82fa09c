// Package kubernetes resolves a Service to its ready pods, by watching its
// EndpointSlices:
//
//	kubernetes:///cart.shop:grpc   the port named grpc of Service cart in namespace shop
//	kubernetes:///cart.shop:50051  the pods' port 50051: the targetPort, not the Service's port
//	kubernetes:///cart:grpc        in the namespace of this pod or of the kubeconfig's context
//	kubernetes:///cart.shop        the Service's only TCP port
//
// The forms of github.com/sercand/kuberesolver work too, such as
// kubernetes://shop/cart:50051 and kubernetes://cart.shop:50051.
//
// Importing the package registers the scheme. It works with any policy. A
// pod's name is its identity on the ring, so a StatefulSet's pod keeps its keys
// when it returns at another address. A terminating pod gets no new calls.
// Each pod's zone is passed on. While the API server fails, the last list stays
// in use.
//
// With ?hold=2m after the target, a pod that is terminating or not ready keeps
// its place on consistent_hash's ring, as draining or down, and a missing pod
// keeps it for two minutes. A StatefulSet's keys then have no second owner during
// a restart, except in a client that starts while the pod is missing.
//
// A label on the Service gives a pod the status joining or draining, or says that
// it is removed, so that data can be handed over while a StatefulSet is scaled:
//
//	kubectl label service cart status.grpchash/cart-6=joining
//
// The cluster is the one in $KUBECONFIG or ~/.kube/config, and otherwise the
// one that the program runs in. The program needs permission to list and watch
// endpointslices.discovery.k8s.io in the Service's namespace; rbac.yaml in this
// package's directory grants it.
//
// TLS verifies every pod against the name in the target, without the port. That
// name may go on with .svc or .svc.cluster.local, to match a certificate. To
// verify another, use grpc.WithAuthority or set ServerName in the TLS config.
package kubernetes

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/resolver"
	"k8s.io/client-go/rest"

	"github.com/grpchash/grpchash/internal/watch"
)

// Scheme is the scheme of this resolver's targets.
const Scheme = "kubernetes"

func init() { resolver.Register(NewBuilder()) }

// An Option changes how a builder from [NewBuilder] works.
type Option func(*builder)

// WithConfig gives the API server and credentials to use, in place of the
// kubeconfig or the pod's own. Targets must then name their namespace, because
// config has none. Its Timeout and content types are not used.
func WithConfig(config *rest.Config) Option {
	return func(b *builder) { b.config = config }
}

// NewBuilder returns the resolver for use with grpc.WithResolvers.
func NewBuilder(options ...Option) resolver.Builder {
	b := builder{accountDir: podAccountDir, watchTime: 30 * time.Second, answerTime: 15 * time.Second}
	for _, option := range options {
		option(&b)
	}
	return b
}

type builder struct {
	config *rest.Config // nil to find one in the environment
	// accountDir holds the files of the pod's service account.
	accountDir string
	// watchTime is the least time for which one watch is requested; jitter adds up to as much again.
	watchTime time.Duration
	// answerTime is how long the API server has to list, or to end a watch that is due.
	answerTime time.Duration
}

func (builder) Scheme() string { return Scheme }

func (b builder) Build(target resolver.Target, cc resolver.ClientConn, _ resolver.BuildOptions) (resolver.Resolver, error) {
	service, err := parseTarget(target)
	if err == nil && service.namespace == "" && b.config != nil {
		err = errors.New("with WithConfig the target must name a namespace")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; the form is kubernetes:///service.namespace:port", Scheme, err)
	}
	s := &source{builder: b, service: service, turn: make(chan struct{}, 1), roster: &roster{port: service.port, hold: service.hold}}
	return watch.StartResolver(target, cc, Scheme, watch.DefaultMaxRetryDelay, s.run), nil
}

// OverrideAuthority leaves out the port, since a port's name is not valid in an authority.
func (builder) OverrideAuthority(target resolver.Target) string {
	// Build reports a bad target, and no call is then sent.
	service, _ := parseTarget(target)
	return service.host
}
