package peers

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	clusterpb "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointpb "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerpb "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoverypb "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/xds"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// A mesh is a control plane on loopback, and one channel that it configures.
type mesh struct {
	t         *testing.T
	name      string
	conn      *grpc.ClientConn
	snapshots cache.SnapshotCache
	version   int
	filters   string                 // HTTP filters before the router, each with a comma after it
	rejection atomic.Pointer[string] // why the client last refused a resource
}

var meshCount atomic.Int64

const meshNode = "client"

func startMesh(t *testing.T, options ...grpc.DialOption) *mesh {
	return startMeshWith(t, "", options...)
}

// startMeshWith takes further fields for the bootstrap file, each followed by a comma.
func startMeshWith(t *testing.T, bootstrapFields string, options ...grpc.DialOption) *mesh {
	m := &mesh{t: t, name: fmt.Sprint("service-", meshCount.Add(1)), snapshots: cache.NewSnapshotCache(false, cache.IDHash{}, nil)}
	callbacks := server.CallbackFuncs{StreamRequestFunc: func(_ int64, request *discoverypb.DiscoveryRequest) error {
		if detail := request.GetErrorDetail(); detail != nil {
			m.rejection.Store(new(detail.GetMessage()))
		}
		return nil
	}}
	listener, controlPlane := testkit.Listen(t, "127.0.0.1:0"), grpc.NewServer()
	discoverypb.RegisterAggregatedDiscoveryServiceServer(controlPlane, server.NewServer(t.Context(), m.snapshots, callbacks))
	go func() { _ = controlPlane.Serve(listener) }()
	t.Cleanup(controlPlane.Stop)

	const bootstrap = `{%s"xds_servers":[{"server_uri":"passthrough:///%s","channel_creds":[{"type":"insecure"}]}],"node":{"id":%q}}`
	builder, err := xds.NewXDSResolverWithConfigForTesting(fmt.Appendf(nil, bootstrap, bootstrapFields, listener.Addr(), meshNode))
	testkit.Must(t, err)
	m.conn = testkit.Dial(t, "xds:///"+m.name, `{}`, append(options, grpc.WithResolvers(builder))...)
	return m
}

// A cluster is what the control plane says of one, in protobuf's JSON.
type cluster struct {
	name, resource string
	localities     []locality
	dropPercent    int // of its calls, as in an overload
}

type locality struct {
	priority  int
	endpoints []endpoint
}

type endpoint struct {
	address, hashKey string
	weight           int
}

func localityOf(servers ...*testkit.Server) (l locality) {
	for _, s := range servers {
		l.endpoints = append(l.endpoints, endpoint{address: s.Addr, weight: 1})
	}
	return l
}

func (l locality) atPriority(priority int) locality {
	l.priority = priority
	return l
}

func customPolicy(config string) string {
	return `{"policies":[{"typed_extension_config":{"name":"custom","typed_config":{
		"@type":"type.googleapis.com/xds.type.v3.TypedStruct",
		"type_url":"type.googleapis.com/consistent_hash","value":` + config + `}}}]}`
}

func underWRRLocality(policy string) string {
	return `{"policies":[{"typed_extension_config":{"name":"localities","typed_config":{
		"@type":"type.googleapis.com/envoy.extensions.load_balancing_policies.wrr_locality.v3.WrrLocality",
		"endpoint_picking_policy":` + policy + `}}}]}`
}

// edsCluster takes the cluster's fields that choose its policy.
func edsCluster(name, fields string, localities ...locality) cluster {
	const format = `{"name":%q,"type":"EDS","eds_cluster_config":{"eds_config":{"ads":{}}},%s}`
	return cluster{name: name, resource: fmt.Sprintf(format, name, fields), localities: localities}
}

func clusterUnder(name, policy string, localities ...locality) cluster {
	return edsCluster(name, `"load_balancing_policy":`+policy, localities...)
}

func (c cluster) assignment() string {
	var localities []string
	for i, l := range c.localities {
		var endpoints []string
		for _, e := range l.endpoints {
			const format = `{"endpoint":{"address":{"socket_address":{"address":"%s","port_value":%d}}},
				"load_balancing_weight":%d,"metadata":{"filter_metadata":{"envoy.lb":{"hash_key":%q}}}}`
			address := netip.MustParseAddrPort(e.address)
			endpoints = append(endpoints, fmt.Sprintf(format, address.Addr(), address.Port(), e.weight, e.hashKey))
		}
		const format = `{"locality":{"zone":"%s-%d"},"priority":%d,"load_balancing_weight":%d,"lb_endpoints":[%s]}`
		localities = append(localities, fmt.Sprintf(format, c.name, i, l.priority, len(endpoints), strings.Join(endpoints, ",")))
	}
	policy := ""
	if c.dropPercent > 0 {
		policy = fmt.Sprintf(`,"policy":{"drop_overloads":[{"category":"overload","drop_percentage":{"numerator":%d}}]}`, c.dropPercent)
	}
	return fmt.Sprintf(`{"cluster_name":%q,"endpoints":[%s]%s}`, c.name, strings.Join(localities, ","), policy)
}

// routeTo sends the methods with a prefix to a cluster.
func routeTo(prefix, cluster string) string {
	const format = `{"match":{"prefix":%q},"route":{"cluster":%q,"hash_policy":[{"header":{"header_name":"x-hash-arg"}}]}}`
	return fmt.Sprintf(format, prefix, cluster)
}

// serve sends every method to the first of the clusters.
func (m *mesh) serve(clusters ...cluster) {
	m.serveRoutes([]string{routeTo("/", clusters[0].name)}, clusters...)
}

func (m *mesh) serveRoutes(routes []string, clusters ...cluster) {
	const listener = `{"name":%q,"api_listener":{"api_listener":{
		"@type":"type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
		"http_filters":[%s{"name":"router",
			"typed_config":{"@type":"type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"}}],
		"route_config":{"name":"routes","virtual_hosts":[{"name":"all","domains":["*"],"routes":[%s]}]}}}}`
	resources := map[resource.Type][]types.Resource{}
	add := func(kind resource.Type, message proto.Message, text string) {
		testkit.Must(m.t, protojson.Unmarshal([]byte(text), message))
		resources[kind] = append(resources[kind], message)
	}
	add(resource.ListenerType, new(listenerpb.Listener), fmt.Sprintf(listener, m.name, m.filters, strings.Join(routes, ",")))
	for _, c := range clusters {
		add(resource.ClusterType, new(clusterpb.Cluster), c.resource)
		add(resource.EndpointType, new(endpointpb.ClusterLoadAssignment), c.assignment())
	}
	m.version++
	snapshot, err := cache.NewSnapshot(strconv.Itoa(m.version), resources)
	testkit.Must(m.t, err)
	testkit.Must(m.t, m.snapshots.SetSnapshot(m.t.Context(), meshNode, snapshot))
	m.conn.Connect()
}

// instances describes each instance of the policy that the channel runs.
func (m *mesh) instances() []consistenthash.Snapshot {
	return slices.DeleteFunc(consistenthash.Snapshots(), func(s consistenthash.Snapshot) bool { return s.Target != m.conn.Target() })
}

// awaitReady waits until the instances have so many ready backends between them.
func (m *mesh) awaitReady(want int) {
	m.t.Helper()
	testkit.Eventually(m.t, fmt.Sprint(want, " ready backends"), func() error {
		ready := 0
		for _, s := range m.instances() {
			for _, b := range s.Backends {
				if b.State == connectivity.Ready {
					ready++
				}
			}
		}
		if ready != want {
			return fmt.Errorf("%d are ready; the client's last rejection is %q", ready, m.lastRejection())
		}
		return nil
	})
}

func (m *mesh) lastRejection() string {
	if why := m.rejection.Load(); why != nil {
		return *why
	}
	return ""
}

var meshKeys = testkit.Keys(100)

func (m *mesh) routes() map[string]string {
	m.t.Helper()
	routes, err := testkit.Routes(m.t.Context(), m.conn, meshKeys)
	testkit.Must(m.t, err)
	return routes
}

// awaitRoutes waits until each key's calls reach the server that want gives.
func (m *mesh) awaitRoutes(what string, want func(key string) string) {
	m.t.Helper()
	testkit.Eventually(m.t, what, func() error {
		for _, key := range meshKeys {
			got, err := testkit.Call(testkit.WithArgs(m.t.Context(), key), m.conn)
			if got != want(key) {
				return fmt.Errorf("key %q reached %q, want %s; the error is %w", key, got, want(key), err)
			}
		}
		return nil
	})
}

func (m *mesh) viewOf(method string) (*consistenthash.View, error) {
	ctx, cancel := context.WithTimeout(m.t.Context(), testkit.Patience)
	defer cancel()
	return consistenthash.ViewOfMethod(ctx, m.conn, method)
}

var loggedErrors = testkit.KeepErrors()

// timesLogged counts the channel's errors that have the given text.
func (m *mesh) timesLogged(text string) (count int) {
	for _, line := range loggedErrors.Of(m.conn.Target()) {
		if strings.Contains(line, text) {
			count++
		}
	}
	return count
}
