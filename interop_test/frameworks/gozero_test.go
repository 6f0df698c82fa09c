package frameworks

import (
	"strings"
	"testing"

	"github.com/zeromicro/go-zero/core/conf"
	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/zrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	_ "github.com/grpchash/grpchash/resolver/static"
)

func init() { balancer.Register(consistenthash.NewBuilder("grpchash")) }

const (
	goZeroTarget = "dnspoll:///cart.example:50051"
	goZeroConfig = `
Cart:
  Target: dnspoll:///cart.example:50051
  BalancerName: grpchash
`
)

type appConfig struct{ Cart zrpc.RpcClientConf }

// loadGoZeroConfig reads the manual's config with another target, and more lines.
func loadGoZeroConfig(t *testing.T, servers []*testkit.Server, more string) (c appConfig) {
	logx.Disable()
	text := strings.Replace(goZeroConfig, goZeroTarget, "static:///"+strings.Join(testkit.Addrs(servers), ","), 1)
	testkit.Must(t, conf.LoadFromYamlBytes([]byte(text+"  Timeout: 30000\n"+more), &c))
	return c
}

func closedWithTest(t *testing.T, conn *grpc.ClientConn) *grpc.ClientConn {
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func dialGoZero(t *testing.T, c appConfig) *grpc.ClientConn {
	return closedWithTest(t, zrpc.MustNewClient(c.Cart).Conn())
}

func TestGoZeroClientsAgreeOnEveryKey(t *testing.T) {
	servers := testkit.StartServers(t, fleetSize)
	c := loadGoZeroConfig(t, servers, "")
	expectOwners(t, consistenthash.Config{}, servers, dialGoZero(t, c), dialGoZero(t, c))
}

func TestGoZeroTakesAConfigAsADialOption(t *testing.T) {
	servers := testkit.StartServers(t, fleetSize)
	c := loadGoZeroConfig(t, servers, "")
	client := zrpc.MustNewClient(c.Cart, zrpc.WithDialOption(
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"grpchash":{"placement":"even"}}]}`)))
	expectOwners(t, consistenthash.Config{Placement: "even"}, servers, closedWithTest(t, client.Conn()))
}

// Endpoints wins over Target, and is resolved by go-zero.
func TestGoZerosOwnResolverMakesClientsDisagree(t *testing.T) {
	servers := testkit.StartServers(t, fleetSize)
	c := loadGoZeroConfig(t, servers, `  Endpoints: ["`+strings.Join(testkit.Addrs(servers), `", "`)+`"]`)
	expectDisagreement(t, 32, dialGoZero(t, c), dialGoZero(t, c))
}
