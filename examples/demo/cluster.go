package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/examples/internal/cache"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
)

// A cluster is some cache servers and one client of them all.
type cluster struct {
	conn      *grpc.ClientConn
	resolver  *manual.Resolver // stands in for a file, DNS or a registry
	endpoints []resolver.Endpoint
	servers   map[string]*grpc.Server
}

func newCluster() (*cluster, error) {
	r := manual.NewBuilderWithScheme("demo")
	conn, err := grpc.NewClient("demo:///cache",
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"consistent_hash":{}}]}`),
		grpc.WithResolvers(r),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	conn.Connect()
	return &cluster{conn: conn, resolver: r, servers: make(map[string]*grpc.Server)}, nil
}

// start adds servers, and returns when the client has connected to them.
func (c *cluster) start(ctx context.Context, names ...string) error {
	for _, name := range names {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		server := grpc.NewServer()
		cachepb.RegisterCacheServer(server, cache.NewShard(name))
		go func() { _ = server.Serve(listener) }()
		c.servers[name] = server

		// The name places the server on the ring, so it gets the same keys on any port.
		endpoint := resolver.Endpoint{Addresses: []resolver.Address{{Addr: listener.Addr().String()}}}
		c.endpoints = append(c.endpoints, ringhash.SetHashKey(endpoint, name))
	}
	c.resolver.UpdateState(resolver.State{Endpoints: slices.Clone(c.endpoints)})
	return await(ctx, connectivity.Ready, names...)
}

// kill stops a server without telling the resolver, as a crash would, and
// returns when the client has found out for itself.
func (c *cluster) kill(ctx context.Context, name string) error {
	c.servers[name].Stop()
	return await(ctx, connectivity.TransientFailure, name)
}

func (c *cluster) close() {
	_ = c.conn.Close()
	for _, server := range c.servers {
		server.Stop()
	}
}

// await is here only to make every run count the same. An application just calls.
func await(ctx context.Context, want connectivity.State, names ...string) error {
	for _, name := range names {
		for stateOf(name) != want {
			select {
			case <-time.After(time.Millisecond):
			case <-ctx.Done():
				return fmt.Errorf("waiting for %s to be %v: %w", name, want, ctx.Err())
			}
		}
	}
	return nil
}

func stateOf(name string) connectivity.State {
	for _, channel := range consistenthash.Snapshots() {
		for _, backend := range channel.Backends {
			if backend.ID == name {
				return backend.State
			}
		}
	}
	return connectivity.Idle
}
