package dnspoll

import (
	"context"
	"fmt"
	"maps"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	_ "github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
)

var keys = testkit.Keys(100)

// A fleet is servers that DNS knows as 127.0.0.1, 127.0.0.2 and so on, all at
// port 7. Its dialer finds their real ports, since some systems have only one
// loopback address to listen at.
type fleet struct {
	ips     []string
	servers map[string]*testkit.Server // by ip:7
	closed  atomic.Int64               // client connections
}

func startFleet(t *testing.T, n int) *fleet {
	f := &fleet{servers: map[string]*testkit.Server{}}
	for i, server := range testkit.StartServers(t, n) {
		f.ips = append(f.ips, fmt.Sprint("127.0.0.", i+1))
		f.servers[f.ips[i]+":7"] = server
	}
	return f
}

func (f *fleet) server(i int) *testkit.Server { return f.servers[f.ips[i]+":7"] }

func (f *fleet) dial(t *testing.T, target string, options ...grpc.DialOption) *grpc.ClientConn {
	return f.dialWith(t, target, `{"connectGrace":"20s"}`, options...)
}

func (f *fleet) dialWith(t *testing.T, target, config string, options ...grpc.DialOption) *grpc.ClientConn {
	dialer := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", f.servers[address].Addr)
		if err != nil {
			return nil, err
		}
		return countedConn{conn, &f.closed}, nil
	})
	return testkit.Dial(t, target, testkit.ServiceConfig(config), append(options, dialer)...)
}

type countedConn struct {
	net.Conn
	closed *atomic.Int64
}

func (c countedConn) Close() error {
	c.closed.Add(1)
	return c.Conn.Close()
}

// routesOver returns where keys belong when servers have these identities.
func routesOver(t *testing.T, servers map[string]*testkit.Server) map[string]string {
	var members []ring.Member
	for id := range servers {
		members = append(members, ring.Member{ID: id})
	}
	r, err := ring.New(members, ring.DefaultReplicas)
	testkit.Must(t, err)
	routes := map[string]string{}
	for _, key := range keys {
		routes[key] = servers[r.Owner(key)].Addr
	}
	return routes
}

func (f *fleet) routesOver(t *testing.T, ips []string) map[string]string {
	servers := map[string]*testkit.Server{}
	for _, ip := range ips {
		servers[ip+":7"] = f.servers[ip+":7"]
	}
	return routesOver(t, servers)
}

func checkRoutes(t *testing.T, conn *grpc.ClientConn, want map[string]string) error {
	got, err := testkit.Routes(t.Context(), conn, keys)
	if err == nil && !maps.Equal(got, want) {
		err = fmt.Errorf("routes are %v; want %v", got, want)
	}
	return err
}

func awaitRoutes(t *testing.T, conn *grpc.ClientConn, want map[string]string) {
	t.Helper()
	testkit.Eventually(t, "the expected routes", func() error { return checkRoutes(t, conn, want) })
}
