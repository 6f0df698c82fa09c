package interop

import (
	"encoding/hex"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/protobuf/proto"

	"github.com/grpchash/grpchash/internal/testkit"
)

// pythonsServers returns the server that grpcio's ring_hash reaches with each key.
func pythonsServers(t *testing.T, addresses, keys []string) (servers []string) {
	t.Helper()
	// It keeps the list's order, where grpc-go sorts.
	target := "ipv4:" + strings.Join(slices.Sorted(slices.Values(addresses)), ",")
	python := exec.CommandContext(t.Context(), "python3", "testdata/ring_hash_client.py", target)
	python.Env = append(os.Environ(), "GRPC_EXPERIMENTAL_RING_HASH_SET_REQUEST_HASH_KEY=true")
	python.Stdin, python.Stderr = strings.NewReader(strings.Join(keys, "\n")+"\n"), t.Output()
	out, err := python.Output()
	testkit.Must(t, err)
	for line := range strings.FieldsSeq(string(out)) {
		message, err := hex.DecodeString(line)
		testkit.Must(t, err)
		var response testpb.SimpleResponse
		testkit.Must(t, proto.Unmarshal(message, &response))
		servers = append(servers, response.GetServerId())
	}
	if len(servers) != len(keys) {
		t.Fatalf("Python printed %d responses for %d keys", len(servers), len(keys))
	}
	return servers
}

func TestPythonsRingHashChoosesTheSameServers(t *testing.T) {
	if exec.Command("python3", "-c", "import grpc").Run() != nil {
		testkit.Missing(t, "Python's grpcio", "pip install grpcio==1.86.1, for the python3 on PATH")
	}
	servers := testkit.StartServers(t, 7)
	c := dial(t, `{"placement":"ring_hash","requestHashHeader":"x-hash-arg","silenceTimeout":"0s"}`, testkit.EndpointsOf(servers...))
	keys := append(testkit.Keys(300), "", "tenant,user", "a,b,c", servers[0].Addr+"_0", servers[1].Addr+"_146")
	wantAgreement := func() {
		t.Helper()
		for i, want := range pythonsServers(t, testkit.Addrs(servers), keys) {
			if got := c.mustCall(testkit.WithArgs(t.Context(), strings.Split(keys[i], ",")...)); got != want {
				t.Errorf("key %q reached %s, and from Python %s", keys[i], got, want)
			}
		}
	}
	wantAgreement()
	servers[0].Kill()
	c.awaitReady(len(servers) - 1)
	wantAgreement()
}
