package peers

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	etcdresolver "go.etcd.io/etcd/client/v3/naming/resolver"
	"go.uber.org/goleak"
	"google.golang.org/grpc"

	_ "github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	_ "github.com/grpchash/grpchash/resolver/static"
)

func TestEtcdResolverRoutesLikeAStaticList(t *testing.T) {
	running := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, running) })
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{testkit.StartEtcd(t)}})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = client.Close() })

	t.Run("without metadata", func(t *testing.T) {
		testJoinsAndLeaves(t, client, "plain", nil)
	})
	t.Run("with metadata", func(t *testing.T) {
		testJoinsAndLeaves(t, client, "tagged", map[string]string{"zone": "a"})
	})
}

func testJoinsAndLeaves(t *testing.T, client *clientv3.Client, service string, metadata map[string]string) {
	registry, err := endpoints.NewManager(client, service)
	testkit.Must(t, err)
	join := func(s *testkit.Server) {
		t.Helper()
		endpoint := endpoints.Endpoint{Addr: s.Addr, Metadata: metadata}
		testkit.Must(t, registry.AddEndpoint(t.Context(), service+"/"+s.Addr, endpoint))
	}
	servers := testkit.StartServers(t, 4)
	for _, s := range servers[:3] {
		join(s)
	}
	builder, err := etcdresolver.NewBuilder(client)
	testkit.Must(t, err)
	conn := testkit.Dial(t, "etcd:///"+service, testkit.ServiceConfig("{}"), grpc.WithResolvers(builder))
	awaitRoutesOfStaticList(t, conn, servers[:3])

	join(servers[3])
	awaitRoutesOfStaticList(t, conn, servers)

	// The server stays up, so only the resolver can take its keys away.
	testkit.Must(t, registry.DeleteEndpoint(t.Context(), service+"/"+servers[0].Addr))
	awaitRoutesOfStaticList(t, conn, servers[1:])

	// Each of the three static lists made one connection.
	if got := servers[1].Connections() - 3; got != 1 {
		t.Errorf("a server that stayed got %d connections from the etcd channel, want 1", got)
	}
}

func awaitRoutesOfStaticList(t *testing.T, conn *grpc.ClientConn, servers []*testkit.Server) {
	t.Helper()
	keys := testkit.Keys(100)
	// Without failover, a slow connection cannot change the expected routes.
	static := testkit.Dial(t, "static:///"+strings.Join(testkit.Addrs(servers), ","), testkit.ServiceConfig(`{"failover":"none"}`))
	want, err := testkit.Routes(t.Context(), static, keys)
	testkit.Must(t, err)
	testkit.Eventually(t, "routing like a static list", func() error {
		got, err := testkit.Routes(t.Context(), conn, keys)
		if err == nil && !maps.Equal(got, want) {
			return fmt.Errorf("routes are %v, want %v", got, want)
		}
		return err
	})
}
