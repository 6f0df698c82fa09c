package main

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/examples/internal/cache"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	"github.com/grpchash/grpchash/examples/internal/exampletest"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/zktest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func startServer(t *testing.T, args ...string) (p *exampletest.Process, address string) {
	t.Helper()
	p = exampletest.Start(t, append(args, "-listen", "127.0.0.1:0")...)
	return p, p.Await(`serving address=(\S+)\n`)
}

func dial(t *testing.T, address string) *grpc.ClientConn {
	t.Helper()
	return testkit.Dial(t, "passthrough:///"+address, "{}")
}

func TestServerKeepsWhatItIsGiven(t *testing.T) {
	server, address := startServer(t, "-name", "cache-7")
	client := cachepb.NewCacheClient(dial(t, address))
	for _, hit := range []bool{false, true} {
		got, err := cache.ReadThrough(t.Context(), client, "alice")
		if want := (cache.Read{Server: "cache-7", Hit: hit}); err != nil || got != want {
			t.Fatalf("ReadThrough = %+v, %v; want %+v", got, err, want)
		}
	}
	server.Terminate()
	server.WantExit(0)
}

// watchHealth opens a stream, which holds up a graceful stop until ctx ends,
// and returns a function that checks the stream's next message.
func watchHealth(ctx context.Context, t *testing.T, address string) func(healthpb.HealthCheckResponse_ServingStatus) {
	t.Helper()
	stream, err := healthpb.NewHealthClient(dial(t, address)).Watch(ctx, &healthpb.HealthCheckRequest{})
	testkit.Must(t, err)
	return func(want healthpb.HealthCheckResponse_ServingStatus) {
		t.Helper()
		if got, err := stream.Recv(); err != nil || got.GetStatus() != want {
			t.Fatalf("health is %v, %v; want %v", got, err, want)
		}
	}
}

func TestStoppingServerSaysSoOnOpenStreams(t *testing.T) {
	server, address := startServer(t, "-drain", "1h")
	ctx, endStream := context.WithTimeout(t.Context(), testkit.Patience)
	defer endStream()
	wantHealth := watchHealth(ctx, t, address)
	wantHealth(healthpb.HealthCheckResponse_SERVING)

	server.Terminate()
	wantHealth(healthpb.HealthCheckResponse_NOT_SERVING)
	endStream()
	server.WantExit(0)
}

func TestOpenStreamCannotOutlastDrain(t *testing.T) {
	server, address := startServer(t, "-drain", "10ms")
	watchHealth(t.Context(), t, address)(healthpb.HealthCheckResponse_SERVING)
	server.Terminate()
	server.WantExit(0)
}

func TestServerJoinsAndLeavesZooKeeper(t *testing.T) {
	target := "zookeeper://" + zktest.Start(t).Addr + "/example.Cache?version=1.0.0"
	leaving, leavingAddress := startServer(t, "-register", target)
	advertised := testkit.StartServer(t).Addr
	startServer(t, "-register", target, "-advertise", advertised)

	testkit.Dial(t, target, consistenthash.Config{}.ServiceConfigJSON()).Connect()
	awaitBackends(t, leavingAddress, advertised)
	leaving.Terminate()
	leaving.WantExit(0)
	awaitBackends(t, advertised)
}

func awaitBackends(t *testing.T, want ...string) {
	t.Helper()
	slices.Sort(want)
	testkit.Eventually(t, "the list of backends", func() error {
		var got []string
		for _, channel := range consistenthash.Snapshots() {
			for _, backend := range channel.Backends {
				got = append(got, backend.ID)
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

func TestServerExplainsBadFlags(t *testing.T) {
	for _, test := range []struct {
		name    string
		args    []string
		status  int
		message string
	}{
		{"port in use", []string{"-listen", testkit.Listen(t, "127.0.0.1:0").Addr().String()}, 1, "server: listen tcp"},
		{"bad target", []string{"-listen", "127.0.0.1:0", "-register", "example.Cache"}, 1, "the form is zookeeper://"},
		{"stray argument", []string{"-listen", "127.0.0.1:0", "50051"}, 2, `unexpected argument "50051"`},
	} {
		t.Run(test.name, func(t *testing.T) {
			server := exampletest.Start(t, test.args...)
			server.WantExit(test.status)
			server.Await(test.message)
		})
	}
}
