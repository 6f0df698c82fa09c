package interop

import (
	"os/exec"
	"strings"
	"testing"
)

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	const module = "github.com/grpchash/grpchash/"
	for pkg, banned := range map[string][]string{
		"balancer/ring":           {"google.golang.org/grpc"},
		"balancer/consistenthash": {"prometheus", "zookeeper", "k8s.io", "kong", "grpc/xds", "testkit"},
		"balancer/node":           {"prometheus", "zookeeper", "k8s.io", "kong", "grpc/xds", "testkit"},
		"balancer/fanout":         {"prometheus", "zookeeper", "k8s.io", "kong", "grpc/xds", "testkit"},
		"resolver/...":            {"consistenthash", "prometheus", "kong", "testkit"},
	} {
		out, err := exec.Command("go", "list", "-deps", module+pkg).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		for _, name := range banned {
			if strings.Contains(string(out), name) {
				t.Errorf("%s links %s", pkg, name)
			}
		}
	}
}
