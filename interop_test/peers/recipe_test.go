package peers

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	_ "google.golang.org/grpc/xds" // registers outlier_detection_experimental

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	_ "github.com/grpchash/grpchash/resolver/static"
)

// recipeConfig returns the service config exactly as the manual prints it.
func recipeConfig(t testing.TB) string {
	page, err := os.ReadFile("../../docs/failures.md")
	testkit.Must(t, err)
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

func staticTarget(addresses []string) string { return "static:///" + strings.Join(addresses, ",") }

func TestRecipeEjectsABackendThatAnswersErrorsOrIsUnhealthy(t *testing.T) {
	underParent(t, recipeConfig(t), func(t *testing.T, p parentTest) {
		if got := p.callFor(4 * time.Second); len(got.counts) != len(eightServers) {
			t.Fatalf("at first, calls reached %v", got.counts)
		}
		broken, unhealthy := p.servers[0], p.servers[1]
		// gRPC does not retry this code, so only an ejection can keep calls from failing.
		broken.OnCall(func(context.Context) error { return status.Error(codes.Internal, "broken") })
		unhealthy.Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)

		// The recipe ejects only a backend that sees enough calls in one interval.
		for range 50 {
			_, _ = testkit.Call(consistenthash.WithBackend(t.Context(), broken.Addr), p.conn)
		}
		time.Sleep(2 * time.Second)
		if got := p.callFor(4 * time.Second); got.counts[""] > 0 || len(got.counts) != len(eightServers)-2 {
			t.Errorf("calls reached %v", got.counts)
		}
	})
}

func TestRecipesKeepaliveEndsAQuietStreamToAFrozenBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.NewFaulty(t)
		server := network.Serve(t, "a:1", recipeServerKeepalive)
		conn := testkit.Dial(t, staticTarget([]string{server.Addr}), testkit.ServiceConfig(`{}`), network.DialOption(), recipeKeepalive)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		stream, err := testpb.NewTestServiceClient(conn).StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})
		testkit.Must(t, err)
		_, err = stream.Recv()
		testkit.Must(t, err)

		time.Sleep(5 * time.Minute)
		network.Freeze(server.Addr)
		frozen := time.Now()
		_, err = stream.Recv()
		if took := time.Since(frozen); status.Code(err) != codes.Unavailable || took == 0 || took > 15*time.Second {
			t.Errorf("the stream ended after %v with %v", took, err)
		}
	})
}
