package fanout_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A cacheClient stands in for generated code in the examples. Each method makes
// a real call, then works on the data of the server that it reached.
type cacheClient struct {
	conn      *grpc.ClientConn
	resolver  *manual.Resolver
	endpoints []resolver.Endpoint
	servers   map[string]*grpc.Server

	mu   sync.Mutex
	data map[string]map[string]string // by server, then key
}

func startCache(config consistenthash.Config, size int) *cacheClient {
	c := &cacheClient{resolver: manual.NewBuilderWithScheme("example"), servers: map[string]*grpc.Server{}, data: map[string]map[string]string{}}
	config.ConnectGrace = time.Minute // so that a slow machine does not move keys
	var err error
	c.conn, err = grpc.NewClient("example:///cache", append(consistenthash.DialOptions(),
		grpc.WithDefaultServiceConfig(config.ServiceConfigJSON()),
		grpc.WithResolvers(c.resolver),
		grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		log.Fatal(err)
	}
	c.growTo(size, attr.Serving)
	return c
}

func (c *cacheClient) growTo(size int, status attr.Status) {
	for len(c.servers) < size {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		name, server := fmt.Sprint("cache-", len(c.servers)), grpc.NewServer()
		healthpb.RegisterHealthServer(server, health.NewServer())
		go func() { _ = server.Serve(listener) }()
		c.servers[name], c.data[name] = server, map[string]string{}
		c.endpoints = append(c.endpoints, attr.SetStatus(testkit.NamedAt(name, listener.Addr().String()), status))
	}
	c.resolver.UpdateState(resolver.State{Endpoints: slices.Clone(c.endpoints)})
}

func (c *cacheClient) finishJoins() {
	for i, endpoint := range c.endpoints {
		c.endpoints[i] = attr.SetStatus(endpoint, attr.Serving)
	}
	c.resolver.UpdateState(resolver.State{Endpoints: slices.Clone(c.endpoints)})
}

func (c *cacheClient) stop() {
	_ = c.conn.Close()
	for _, server := range c.servers {
		server.Stop()
	}
}

func (c *cacheClient) fill(keys []string) {
	for _, key := range keys {
		put := func(ctx context.Context, _ string) error { return c.Put(ctx, key, fmt.Sprint(len(key))) }
		if err := fanout.ToOwners(context.Background(), c.conn, "/shop.Cache/Put", key, put); err != nil {
			log.Fatal(err)
		}
	}
}

func (c *cacheClient) holders(key string) (names []string) {
	for name, values := range c.data {
		if _, ok := values[key]; ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (c *cacheClient) call(ctx context.Context, work func(stored map[string]string)) error {
	var route consistenthash.Route
	if _, err := healthpb.NewHealthClient(c.conn).Check(ctx, &healthpb.HealthCheckRequest{}, consistenthash.ReportRoute(&route)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	work(c.data[route.Backend])
	return nil
}

func (c *cacheClient) Get(ctx context.Context, key string) (string, error) {
	found, err := c.GetMany(ctx, []string{key})
	return found[key], err
}

func (c *cacheClient) GetMany(ctx context.Context, keys []string) (map[string]string, error) {
	found := map[string]string{}
	return found, c.call(ctx, func(stored map[string]string) { copyKeys(found, stored, keys) })
}

func (c *cacheClient) Put(ctx context.Context, key, value string) error {
	return c.call(ctx, func(stored map[string]string) { stored[key] = value })
}

func (c *cacheClient) PutMany(ctx context.Context, keys []string, values map[string]string) error {
	return c.call(ctx, func(stored map[string]string) { copyKeys(stored, values, keys) })
}

func (c *cacheClient) Delete(ctx context.Context, key string) error {
	return c.call(ctx, func(stored map[string]string) { delete(stored, key) })
}

func copyKeys(to, from map[string]string, keys []string) {
	for _, key := range keys {
		to[key] = from[key]
	}
}
