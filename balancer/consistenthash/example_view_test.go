package consistenthash_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"net"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/resolver/attr"
)

// Where do calls with this key go?
func ExampleViewOf() {
	nodes := startNodes(consistenthash.Config{}, "cache-0", "cache-1", "cache-2")
	defer nodes.stop()
	ctx, conn := context.Background(), nodes.conn

	view, err := consistenthash.ViewOf(ctx, conn)
	if err != nil {
		log.Fatal(err)
	}
	view = view.ForMethod("/shop.Cache/Get")
	owners := view.Owners("alice")         // up or down
	backend := view.Route("alice").Backend // one that calls go to now

	fmt.Println(owners, backend)
	// Output: [cache-0] cache-0
}

// An aimed call goes to its backend, whatever its key.
func ExampleWithBackend() {
	nodes := startNodes(consistenthash.Config{}, "cache-0", "cache-1", "cache-2")
	defer nodes.stop()
	ctx := consistenthash.WithKey(context.Background(), "alice")

	ctx = consistenthash.WithBackend(ctx, "cache-1")

	var route consistenthash.Route
	_, err := healthpb.NewHealthClient(nodes.conn).Check(ctx, &healthpb.HealthCheckRequest{}, consistenthash.ReportRoute(&route))
	fmt.Println(route.Backend, route.Reason, err)
	// Output: cache-1 direct <nil>
}

// Calls stay in the client's zone. Each zone has a copy of every key, so the
// backends of a small zone hold more.
func Example_zones() {
	config := consistenthash.Config{Owners: 3, Zone: "east"}

	nodes := startNodes(config, "east-0", "east-1", "east-2", "north-0", "west-0", "west-1")
	defer nodes.stop()
	for name, endpoint := range nodes.members {
		nodes.members[name] = attr.SetZone(endpoint, name[:len(name)-2])
	}
	view := nodes.publish()

	held, read := map[string]int{}, map[string]int{}
	for _, key := range thousandKeys() {
		read[view.Route(key).Backend]++
		for _, owner := range view.Owners(key) {
			held[owner]++
		}
	}
	for _, backend := range view.Backends() {
		fmt.Printf("%s holds %d keys, and this client reads %d there\n", backend.ID, held[backend.ID], read[backend.ID])
	}
	// Output:
	// east-0 holds 329 keys, and this client reads 329 there
	// east-1 holds 345 keys, and this client reads 345 there
	// east-2 holds 326 keys, and this client reads 326 there
	// north-0 holds 1000 keys, and this client reads 0 there
	// west-0 holds 468 keys, and this client reads 0 there
	// west-1 holds 532 keys, and this client reads 0 there
}

// A draining node takes no keyed calls, but can still be reached by name.
func Example_draining() {
	nodes := startNodes(consistenthash.Config{}, "cache-0", "cache-1", "cache-2")
	defer nodes.stop()
	members, publish := nodes.members, nodes.publish
	report := func(ctx context.Context, what string) {
		var route consistenthash.Route
		_, err := healthpb.NewHealthClient(nodes.conn).Check(ctx, &healthpb.HealthCheckRequest{}, consistenthash.ReportRoute(&route))
		fmt.Printf("%s: reached %q, failed %v\n", what, route.Backend, err != nil)
	}
	keyed := consistenthash.WithKey(context.Background(), "alice")
	aimed := consistenthash.WithBackend(context.Background(), "cache-0")
	handOver := func() {
		report(keyed, "keyed, draining")
		report(aimed, "aimed, draining")
	}
	report(keyed, "keyed, before")

	members["cache-0"] = attr.SetStatus(members["cache-0"], attr.Draining)
	publish()
	handOver()
	delete(members, "cache-0")
	publish()

	report(keyed, "keyed, removed")
	report(aimed, "aimed, removed")
	// Output:
	// keyed, before: reached "cache-0", failed false
	// keyed, draining: reached "cache-2", failed false
	// aimed, draining: reached "cache-0", failed false
	// keyed, removed: reached "cache-2", failed false
	// aimed, removed: reached "", failed true
}

// A new node takes its keys a few at a time.
func Example_weightRamp() {
	nodes := startNodes(consistenthash.Config{Replicas: 16}, "cache-0", "cache-1", "cache-2", "cache-3")
	defer nodes.stop()
	members, publish := nodes.members, nodes.publish
	for name, endpoint := range members {
		members[name] = weight.Set(endpoint, weight.EndpointInfo{Weight: 10})
	}
	newcomer := members["cache-3"]
	delete(members, "cache-3")
	before := publish()
	waitUntilWarm := func() {
		after, moved := nodes.view(), map[string]int{}
		for _, key := range thousandKeys() {
			if owner := after.Owners(key)[0]; owner != before.Owners(key)[0] {
				moved[owner]++
			}
		}
		fmt.Println("keys moved to:", moved)
		before = after
	}

	for _, step := range []uint32{1, 2, 4, 7, 10} {
		members["cache-3"] = weight.Set(newcomer, weight.EndpointInfo{Weight: step})
		publish()
		waitUntilWarm()
	}
	// Output:
	// keys moved to: map[cache-3:36]
	// keys moved to: map[cache-3:52]
	// keys moved to: map[cache-3:46]
	// keys moved to: map[cache-3:82]
	// keys moved to: map[cache-3:42]
}

func thousandKeys() (keys []string) {
	for i := range 1000 {
		keys = append(keys, fmt.Sprint("user-", i))
	}
	return keys
}

// namedNodes is some servers, a channel to them, and the channel's resolver.
type namedNodes struct {
	conn     *grpc.ClientConn
	members  map[string]resolver.Endpoint
	resolver *manual.Resolver
	server   *grpc.Server
}

func startNodes(config consistenthash.Config, names ...string) *namedNodes {
	n := &namedNodes{members: map[string]resolver.Endpoint{}, resolver: manual.NewBuilderWithScheme("example"), server: grpc.NewServer()}
	healthpb.RegisterHealthServer(n.server, health.NewServer())
	for _, name := range names {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		go func() { _ = n.server.Serve(listener) }()
		n.members[name] = ringhash.SetHashKey(resolver.Endpoint{Addresses: []resolver.Address{{Addr: listener.Addr().String()}}}, name)
	}
	var err error
	n.conn, err = grpc.NewClient("example:///cache", append(consistenthash.DialOptions(),
		grpc.WithDefaultServiceConfig(config.ServiceConfigJSON()),
		grpc.WithResolvers(n.resolver),
		grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		log.Fatal(err)
	}
	n.publish()
	return n
}

// publish lists the members, and waits until all are connected.
func (n *namedNodes) publish() *consistenthash.View {
	n.resolver.UpdateState(resolver.State{Endpoints: slices.Collect(maps.Values(n.members))})
	for name := range n.members {
		ctx := consistenthash.WithBackend(context.Background(), name)
		if _, err := healthpb.NewHealthClient(n.conn).Check(ctx, &healthpb.HealthCheckRequest{}); err != nil {
			log.Fatal(err)
		}
	}
	return n.view()
}

func (n *namedNodes) view() *consistenthash.View {
	view, err := consistenthash.ViewOf(context.Background(), n.conn)
	if err != nil {
		log.Fatal(err)
	}
	return view
}

func (n *namedNodes) stop() {
	_ = n.conn.Close()
	n.server.Stop()
}
