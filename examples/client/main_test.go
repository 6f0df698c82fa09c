package main

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/examples/internal/cache"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	"github.com/grpchash/grpchash/examples/internal/exampletest"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/ringmodel"
	"github.com/grpchash/grpchash/internal/testkit/zktest"
	"github.com/grpchash/grpchash/resolver/zookeeper"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

// startShard starts a cache server that is named by its address.
func startShard(t *testing.T) (address string, healthServer *health.Server) {
	t.Helper()
	listener := testkit.Listen(t, "127.0.0.1:0")
	address, healthServer = listener.Addr().String(), health.NewServer()
	server := grpc.NewServer()
	cachepb.RegisterCacheServer(server, cache.NewShard(address))
	healthpb.RegisterHealthServer(server, healthServer)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return address, healthServer
}

// startClient allows for a busy machine, where a slow connection would
// otherwise divert or fail a read.
func startClient(t *testing.T, target string, args ...string) *exampletest.Process {
	t.Helper()
	return exampletest.Start(t, append([]string{
		"-target", target, "-http", "127.0.0.1:0", "-interval", "1ms", "-timeout", "30s", "-config", `{"connectGrace":"30s"}`,
	}, args...)...)
}

// wantReadsOnOwners reads each key twice, and compares the total with the ring.
func wantReadsOnOwners(t *testing.T, target string, addresses ...string) {
	t.Helper()
	weights := make(map[string]int)
	for _, address := range addresses {
		weights[address] = 1
	}
	r := ringmodel.New(weights, ring.DefaultReplicas)
	reads := make(map[string]int)
	for _, key := range testkit.Keys(50) {
		reads[r.Owner(key)] += 2
	}
	want := "hits=50 misses=50 failed=0"
	for _, address := range slices.Sorted(maps.Keys(weights)) {
		want += fmt.Sprintf(" %s=%d", address, reads[address])
	}

	client := startClient(t, target, "-keys", "50", "-reads", "100")
	client.WantExit(0)
	if got := client.Await(`total (.*)\n`); got != want {
		t.Errorf("the total is %q, want %q", got, want)
	}
}

func TestFileTarget(t *testing.T) {
	a, _ := startShard(t)
	b, _ := startShard(t)
	t.Chdir(t.TempDir())
	testkit.Must(t, os.WriteFile("backends", []byte(a+"\n"+b+"\n"), 0o600))
	wantReadsOnOwners(t, "file:backends", a, b)
}

func TestDNSPollTarget(t *testing.T) {
	a, _ := startShard(t)
	wantReadsOnOwners(t, "dnspoll:///"+a, a) // an IP address needs no query
}

func TestZooKeeperTarget(t *testing.T) {
	target := "zookeeper://" + zktest.Start(t).Addr + "/example.Cache"
	a, _ := startShard(t)
	b, _ := startShard(t)
	for _, address := range []string{a, b} {
		registration, err := zookeeper.Register(t.Context(), target, zookeeper.Provider{Address: address})
		testkit.Must(t, err)
		defer registration.Close()
	}
	wantReadsOnOwners(t, target, a, b)
}

func TestUnhealthyServerIsPassedOver(t *testing.T) {
	a, _ := startShard(t)
	b, healthOfB := startShard(t)
	healthOfB.Shutdown()
	wantReadsOnOwners(t, "static:///"+a+","+b, a)
}

func TestPagesAreServedUntilTerminated(t *testing.T) {
	address, _ := startShard(t)
	client := startClient(t, "static:///"+address)
	client.Await(`reads hits=\d+ misses=[1-9]`)

	for page, want := range map[string]string{
		"metrics": `grpc_lb_consistent_hash_picks_total{backend="` + address + `",reason="owner"`,
		"ringz":   "static:///" + address,
	} {
		if got := get(t, client.Await(page+`=(\S+)`)); !strings.Contains(got, want) {
			t.Errorf("the %s page lacks %q:\n%s", page, want, got)
		}
	}
	client.Terminate()
	client.WantExit(0)
	client.Await(`total hits=\d+ misses=\d+ failed=0`)
}

func get(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	testkit.Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return string(page)
}

func TestClientExplainsFailure(t *testing.T) {
	address, healthServer := startShard(t)
	healthServer.Shutdown()
	for _, test := range []struct {
		name    string
		args    []string
		status  int
		message string
	}{
		{"no server is up", []string{"-reads", "2"}, 1, `backends are down(?s:.*)client: 2 of 2 reads failed`},
		{"bad config", []string{"-config", `{"replicas":1}`}, 1, "replicas"},
		{"empty config", []string{"-config", ""}, 1, "-config is not JSON"},
		{"misspelt field", []string{"-reads", "1", "-config", `{"replica":4}`}, 1, `warning=.*replica`},
		{"no keys", []string{"-keys", "0"}, 1, "must be positive"},
		{"port in use", []string{"-http", address}, 1, "choose another address with -http"},
		{"stray argument", []string{"alice"}, 2, `unexpected argument "alice"`},
	} {
		t.Run(test.name, func(t *testing.T) {
			client := startClient(t, "static:///"+address, test.args...)
			client.WantExit(test.status)
			client.Await(test.message)
		})
	}
}
