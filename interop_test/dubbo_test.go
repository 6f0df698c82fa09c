package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/vectors"
)

// A "-bin" header, because some of the arguments are not ASCII.
func dubboConfig(c vectors.Case) string {
	return fmt.Sprintf(`{"header":"args-bin","hash.nodes":%d,"hash.arguments":%q,"onMissingKey":"hash"}`, c.HashNodes, c.HashArguments)
}

func withDubboArgs(ctx context.Context, args []string) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.MD{"args-bin": args})
}

func TestEveryDubboPickInAnyOrder(t *testing.T) {
	random, checked := rand.New(rand.NewPCG(3, 3)), 0
	var servers []*testkit.Server
	for _, c := range vectors.Load(t).Cases {
		servers = append(servers, testkit.StartServers(t, max(len(c.Addresses)-len(servers), 0))...)
		t.Run(c.Name, func(t *testing.T) {
			standIn := map[string]string{}
			var endpoints []resolver.Endpoint
			for _, i := range random.Perm(len(c.Addresses)) {
				standIn[c.Addresses[i]] = servers[i].Addr
				endpoints = append(endpoints, testkit.EndpointAt(c.Addresses[i]))
			}
			client := dial(t, dubboConfig(c), endpoints, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", standIn[address])
			}))
			for _, pick := range c.Picks {
				if got := client.mustCall(withDubboArgs(t.Context(), pick.Args)); got != standIn[pick.Address] {
					t.Errorf("%q did not reach %s", pick.Args, pick.Address)
				}
			}
		})
		checked += len(c.Picks)
	}
	if checked != 3420 {
		t.Errorf("checked %d picks, want 3420", checked)
	}
}

func TestDubboPoints(t *testing.T) {
	want := vectors.Load(t).Points
	r, err := ring.New([]ring.Member{{ID: want.Address}}, want.HashNodes)
	testkit.Must(t, err)
	var got []uint32
	for point := range r.Points(0) {
		got = append(got, point)
	}
	if len(got) != 160 || !slices.Equal(got, want.Points) {
		t.Errorf("points = %v\nwant %v", got, want.Points)
	}
}
