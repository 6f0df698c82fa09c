package frameworks

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// fleetSize is above what either framework's resolvers keep.
const fleetSize = 40

var keys = testkit.Keys(1000)

// routes calls once with each key, and maps it to the server that answered.
func routes(t *testing.T, conn *grpc.ClientConn) map[string]string {
	t.Helper()
	servers := make(map[string]string, len(keys))
	for _, key := range keys {
		server, err := testkit.Call(consistenthash.WithKey(t.Context(), key), conn)
		testkit.Must(t, err)
		servers[key] = server
	}
	return servers
}

func differences(a, b map[string]string) (count int) {
	for key := range a {
		if a[key] != b[key] {
			count++
		}
	}
	return count
}

// owners is where the keys belong under config, among all the servers.
func owners(t *testing.T, config consistenthash.Config, endpoints []resolver.Endpoint) map[string]string {
	t.Helper()
	view, err := consistenthash.NewView(config, endpoints)
	testkit.Must(t, err)
	servers := make(map[string]string, len(keys))
	for _, key := range keys {
		servers[key] = view.Owners(key)[0]
	}
	return servers
}

// awaitReady waits until a channel has the policy, and so many backends that are all ready.
func awaitReady(t *testing.T, conn *grpc.ClientConn, backends int) {
	t.Helper()
	testkit.Eventually(t, "the backends' connections", func() error {
		view, err := consistenthash.ViewOf(testkit.Within(t, testkit.Patience), conn)
		if err != nil {
			return err
		}
		if all := view.Backends(); len(all) != backends || slices.ContainsFunc(all, isNotReady) {
			return fmt.Errorf("the backends are %v", all)
		}
		return nil
	})
}

func isNotReady(b consistenthash.Backend) bool { return !b.Ready }

// expectOwners checks that every client sends every key to its owner among all the servers.
func expectOwners(t *testing.T, config consistenthash.Config, servers []*testkit.Server, clients ...*grpc.ClientConn) {
	t.Helper()
	want := owners(t, config, testkit.EndpointsOf(servers...))
	for i, conn := range clients {
		awaitReady(t, conn, len(servers))
		if wrong := differences(want, routes(t, conn)); wrong > 0 {
			t.Errorf("client %d sent %d of %d keys past their owners", i, wrong, len(keys))
		}
	}
}

// expectDisagreement takes two clients that each know a random subset of the fleet.
func expectDisagreement(t *testing.T, subset int, first, second *grpc.ClientConn) {
	t.Helper()
	awaitReady(t, first, subset)
	awaitReady(t, second, subset)
	differing := differences(routes(t, first), routes(t, second))
	t.Logf("the clients disagree on %d of %d keys", differing, len(keys))
	if differing == 0 {
		t.Error("the clients agree, so the framework no longer needs this recipe")
	}
}

func TestManualsCodeIsTheCodeThatIsTested(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		testkit.Must(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	tested := read("gozero_test.go") + read("kratos_test.go")
	blocks := regexp.MustCompile("```(?:go|yaml) (.*?) ```").FindAllStringSubmatch(read("../../docs/frameworks.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("the page has no code")
	}
	for _, block := range blocks {
		if !strings.Contains(tested, block[1]) {
			t.Errorf("no test has the code %s", block[1])
		}
	}
}
