package peers

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
)

// logicalDNSCluster names the server by its IP address, for which gRPC sends no query.
func logicalDNSCluster(name string, server *testkit.Server) cluster {
	const format = `{"name":%q,"type":"LOGICAL_DNS","load_balancing_policy":%s,"load_assignment":{"cluster_name":%[1]q,
		"endpoints":[{"lb_endpoints":[{"endpoint":{"address":{"socket_address":{"address":"%[3]s","port_value":%d}}}}]}]}}`
	address := netip.MustParseAddrPort(server.Addr)
	return cluster{name: name, resource: fmt.Sprintf(format, name, customPolicy(`{}`), address.Addr(), address.Port())}
}

func aggregateCluster(name, policy, leaf string) cluster {
	const format = `{"name":%q,"load_balancing_policy":%s,"cluster_type":{"name":"envoy.clusters.aggregate","typed_config":{
		"@type":"type.googleapis.com/envoy.extensions.clusters.aggregate.v3.ClusterConfig","clusters":[%q]}}}`
	return cluster{name: name, resource: fmt.Sprintf(format, name, policy, leaf)}
}

func TestXDSLogicalDNSClusterIsLoggedAsAnError(t *testing.T) {
	m := startMesh(t)
	m.serve(logicalDNSCluster("cache", testkit.StartServer(t)))
	m.awaitReady(1)
	warnings := strings.Join(m.instances()[0].Warnings, " ")
	if logged := m.timesLogged("LOGICAL_DNS"); logged != 1 || !strings.Contains(warnings, "all keys go to one server") {
		t.Errorf("it was logged %d times, and the snapshot's warnings are %q", logged, warnings)
	}
}

func TestXDSClusterOfOneEndpointIsNotTakenForLogicalDNS(t *testing.T) {
	m := startMesh(t)
	m.serve(clusterUnder("cache", customPolicy(`{}`), localityOf(testkit.StartServer(t))))
	m.awaitReady(1)
	if warnings := m.instances()[0].Warnings; len(warnings) > 0 {
		t.Errorf("the snapshot's warnings are %q", warnings)
	}
}

func TestXDSAggregateClusterUsesItsOwnPolicy(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 3)
	m.serve(aggregateCluster("all", customPolicy(`{}`), "leaf"),
		clusterUnder("leaf", customPolicy(`{"keyHash":"xxhash"}`), localityOf(servers...)))
	m.awaitRoutes("the owners under the aggregate's config", defaultOwner(t, servers...))
}

func TestXDSWeightsOfOneAndThreeGiveHalfThePointsOfAnotherTarget(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 2)
	m.serve(clusterUnder("cache", customPolicy(`{}`), namedLocality(servers, 1, 3)))
	halved, err := ring.New([]ring.Member{{ID: "cache-0", Weight: 1}, {ID: "cache-1", Weight: 3}}, ring.DefaultReplicas/2)
	testkit.Must(t, err)
	addressOf := map[string]string{"cache-0": servers[0].Addr, "cache-1": servers[1].Addr}
	m.awaitRoutes("the owners among 80 and 240 points", func(key string) string { return addressOf[halved.Owner(key)] })
}
