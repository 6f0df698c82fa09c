package kubernetes

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	_ "github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestMain(m *testing.M) {
	// No test may reach a cluster that this machine has access to.
	os.Setenv("KUBECONFIG", os.DevNull)
	os.Unsetenv("KUBERNETES_SERVICE_HOST")
	os.Unsetenv("KUBERNETES_MASTER")
	goleak.VerifyTestMain(m)
}

// slice returns a slice of a Service in namespace shop, with the port grpc=50051.
// The Service's name is the slice's name up to its last hyphen.
func slice(name string, endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	family := discoveryv1.AddressTypeIPv4
	if len(endpoints) > 0 && strings.Contains(endpoints[0].Addresses[0], ":") {
		family = discoveryv1.AddressTypeIPv6
	}
	return &discoveryv1.EndpointSlice{
		TypeMeta: metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
		ObjectMeta: metav1.ObjectMeta{
			Name:      name,
			Namespace: "shop",
			Labels:    map[string]string{discoveryv1.LabelServiceName: name[:strings.LastIndex(name, "-")]},
		},
		AddressType: family,
		Ports:       []discoveryv1.EndpointPort{{Name: new("grpc"), Port: new(int32(50051))}},
		Endpoints:   endpoints,
	}
}

// pod returns an endpoint with no conditions, which means ready.
func pod(name, ip string) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{
		Addresses: []string{ip},
		TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: "shop", Name: name, UID: types.UID("first-" + name)},
	}
}

func replacement(name, ip string) discoveryv1.Endpoint {
	e := pod(name, ip)
	e.TargetRef.UID = types.UID("second-" + name)
	return e
}

func unready(e discoveryv1.Endpoint) discoveryv1.Endpoint {
	e.Conditions.Ready, e.Conditions.Serving = new(false), new(false)
	return e
}

// terminating leaves the pod ready, as publishNotReadyAddresses does.
func terminating(e discoveryv1.Endpoint) discoveryv1.Endpoint {
	e.Conditions.Terminating = new(true)
	return e
}

// stopping is a pod that is terminating, with the conditions that Kubernetes gives it.
func stopping(e discoveryv1.Endpoint, serving bool) discoveryv1.Endpoint {
	e.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: &serving, Terminating: new(true)}
	return e
}

func servingUnset(e discoveryv1.Endpoint) discoveryv1.Endpoint {
	e.Conditions.Serving = nil
	return e
}

func inZone(zone string, e discoveryv1.Endpoint) discoveryv1.Endpoint {
	e.Zone = &zone
	return e
}

// describe gives endpoints in a form such as "a 192.0.2.1:50051 zone=east; b down".
func describe(endpoints []resolver.Endpoint) string {
	var lines []string
	for _, endpoint := range endpoints {
		line := []string{ringhash.HashKey(endpoint)}
		for _, address := range endpoint.Addresses {
			line = append(line, address.Addr)
		}
		if zone := attr.ZoneOf(endpoint); zone != "" {
			line = append(line, "zone="+zone)
		}
		if status := attr.StatusOf(endpoint); status != attr.Serving {
			line = append(line, status.String())
		}
		lines = append(lines, strings.Join(line, " "))
	}
	return strings.Join(lines, "; ")
}

// awaitList waits until the last list that cc got is want, as [describe] gives it.
func awaitList(t *testing.T, cc *watchtest.Recorder, want string) {
	t.Helper()
	cc.AwaitLast(t, "the list "+want, func(last resolver.State) bool { return describe(last.Endpoints) == want })
}

func awaitAtLeast(t *testing.T, want int32, what string, count *atomic.Int32) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(want, " ", what), func() error {
		if got := count.Load(); got < want {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
}

// A podNetwork maps documentation addresses to servers on loopback, since the
// API server refuses loopback addresses in a slice.
type podNetwork struct{ servers sync.Map }

// start serves in place of port 50051 at ip.
func (n *podNetwork) start(t *testing.T, ip string, options ...grpc.ServerOption) *testkit.Server {
	t.Helper()
	server := testkit.StartServer(t, options...)
	n.servers.Store(net.JoinHostPort(ip, "50051"), server.Addr)
	return server
}

// dial opens a channel with no failover, so that only the resolver's list decides who gets a key.
func (n *podNetwork) dial(t *testing.T, target string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	return n.dialWith(t, target, `{"failover":"none"}`, options...)
}

// dialWith opens a channel that can reach only the servers from start.
func (n *podNetwork) dialWith(t *testing.T, target, config string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	dialer := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		loopback, ok := n.servers.Load(address)
		if !ok {
			return nil, fmt.Errorf("no test server stands for %s", address)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", loopback.(string))
	})
	return testkit.Dial(t, target, testkit.ServiceConfig(config), append(options, dialer)...)
}

// awaitServers waits until the servers, and no others, share the keys, and returns the routes.
func awaitServers(t *testing.T, conn *grpc.ClientConn, servers ...*testkit.Server) (routes map[string]string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint("calls reaching ", testkit.Addrs(servers)), func() (err error) {
		if routes, err = testkit.Routes(t.Context(), conn, testkit.Keys(100)); err != nil {
			return err
		}
		shares := map[string]int{}
		for _, server := range routes {
			shares[server]++
		}
		for _, s := range servers {
			if shares[s.Addr] == 0 || len(shares) != len(servers) {
				return fmt.Errorf("keys per server: %v", shares)
			}
		}
		return nil
	})
	// The list may have changed partway through that pass, so only the next shows all of it.
	routes, err := testkit.Routes(t.Context(), conn, testkit.Keys(100))
	testkit.Must(t, err)
	return routes
}

// awaitError waits until calls fail with an error that has all the parts.
func awaitError(t *testing.T, conn *grpc.ClientConn, parts ...string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("an error with %q", parts), func() error {
		_, err := testkit.Call(t.Context(), conn)
		return testkit.ContainsAll(fmt.Sprint(err), parts...)
	})
}
