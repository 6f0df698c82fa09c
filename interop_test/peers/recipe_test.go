package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	_ "google.golang.org/grpc/xds" // registers outlier_detection_experimental

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	_ "github.com/grpchash/grpchash/resolver/static"
)

// recipeConfig returns the service config exactly as the manual prints it.
func recipeConfig(t testing.TB) string {
	page, err := os.ReadFile("../../docs/failures.md")
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("```json([^`]*outlier_detection[^`]*)```").FindSubmatch(page)
	if block == nil {
		t.Fatal("docs/failures.md has no recipe")
	}
	return string(block[1])
}

var (
	recipeKeepalive       = grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second})
	recipeServerKeepalive = grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second})
)

// A valve forwards TCP to a server until it is silenced. From then on it still
// accepts and reads, but passes nothing on, like a process that has hung.
type valve struct {
	addr   string
	silent atomic.Bool
}

func startValve(t testing.TB, server *testkit.Server) *valve {
	listener := testkit.Listen(t, "127.0.0.1:0")
	v := &valve{addr: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server.Addr)
			if err != nil {
				client.Close()
				continue
			}
			go v.forward(client, upstream)
			go v.forward(upstream, client)
		}
	}()
	return v
}

func (v *valve) forward(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
		if v.silent.Load() {
			return len(p), nil
		}
		return to.Write(p)
	}), from)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func staticTarget(addresses []string) string { return "static:///" + strings.Join(addresses, ",") }

func TestRecipeRoutesRoundASilentOrUnhealthyBackend(t *testing.T) {
	servers := testkit.StartServers(t, 5, recipeServerKeepalive)
	v := startValve(t, servers[0])
	// Keepalive is left out, so that only outlier detection can notice.
	conn := testkit.Dial(t, staticTarget(append(testkit.Addrs(servers[1:]), v.addr)), recipeConfig(t), consistenthash.DialOptions()...)

	// reachesAllBut calls with many keys at once, as the ejection rule needs.
	reachesAllBut := func(skipped int) func() error {
		return func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			keys, answers := testkit.Keys(200), make(chan string)
			for _, key := range keys {
				go func() { server, _ := testkit.Call(testkit.WithArgs(ctx, key), conn); answers <- server }()
			}
			reached := map[string]bool{}
			for range keys {
				reached[<-answers] = true
			}
			if reached[""] {
				return errors.New("some calls fail")
			}
			for i, s := range servers {
				if reached[s.Addr] == (i < skipped) {
					return fmt.Errorf("server %d was reached: %v", i, reached[s.Addr])
				}
			}
			return nil
		}
	}
	testkit.Eventually(t, "all five serving", reachesAllBut(0))
	v.silent.Store(true)
	testkit.Eventually(t, "the silent backend's ejection", reachesAllBut(1))
	servers[1].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	testkit.Eventually(t, "the unhealthy backend's keys to move", reachesAllBut(2))
}
