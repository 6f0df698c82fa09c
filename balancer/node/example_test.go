package node_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/grpchash/grpchash/balancer/node"
	_ "github.com/grpchash/grpchash/resolver/static"
)

// fleetOfOne returns a listener, and the address and target of a fleet that has only it.
func fleetOfOne() (listener net.Listener, address, target string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	return listener, listener.Addr().String(), "static:///" + listener.Addr().String()
}

func dialFleet(target string) *grpc.ClientConn {
	conn, err := grpc.NewClient(target, grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"consistent_hash":{}}]}`),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	return conn
}

func authorize(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	return next(ctx, request)
}

// A server starts and stops in this order.
func Example() {
	listener, address, target := fleetOfOne()
	stopping, stop := context.WithCancel(context.Background()) // as from signal.NotifyContext

	conn := dialFleet(target) // the target and config that clients use
	defer conn.Close()
	self := node.New(conn, address)

	options := []grpc.ServerOption{grpc.ChainUnaryInterceptor(authorize)}
	server := grpc.NewServer(append(options, self.Forwarding(func(_ context.Context, request any) string {
		if r, ok := request.(interface{ GetUser() string }); ok {
			return r.GetUser()
		}
		return "" // A call with no key stays here.
	})...)...)

	context.AfterFunc(stopping, func() {
		self.Close()
		defer time.AfterFunc(10*time.Second, server.Stop).Stop()
		server.GracefulStop()
	})
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() {
		reply, err := healthpb.NewHealthClient(conn).Check(stopping, new(healthpb.HealthCheckRequest), grpc.WaitForReady(true))
		fmt.Println(reply.GetStatus(), err)
		stop()
	}()
	if err := server.Serve(listener); err != nil {
		log.Print(err)
	}
	// Output: SERVING <nil>
}

// A server keeps a user's cart in memory for as long as it holds that user.
func ExampleNode_Hold() {
	listener, address, target := fleetOfOne()
	defer listener.Close()
	conn := dialFleet(target)
	defer conn.Close()
	self := node.New(conn, address)

	type cart struct {
		held    context.Context
		release context.CancelFunc
		items   []string
	}
	var carts sync.Map
	load := func(user string) []string {
		fmt.Println("loading", user)
		return []string{"tea"}
	}
	itemsOf := func(user string) []string {
		if known, ok := carts.Load(user); ok && known.(*cart).held.Err() == nil {
			return known.(*cart).items
		}
		// Take the hold first, so that it covers the whole time since the load.
		held, release := self.Hold(context.Background(), "/shop.Carts/Get", user)
		c := &cart{held: held, release: release, items: load(user)}
		if replaced, ok := carts.Swap(user, c); ok {
			replaced.(*cart).release()
		}
		context.AfterFunc(held, func() { carts.CompareAndDelete(user, c) })
		return c.items
	}

	fmt.Println(itemsOf("alice"))
	fmt.Println(itemsOf("alice"))
	self.Close()
	fmt.Println(itemsOf("alice"))
	// Output:
	// loading alice
	// [tea]
	// [tea]
	// loading alice
	// [tea]
}

// Every server goes through all keys, and works on its own.
func ExampleNode_Hold_periodicJob() {
	listener, address, target := fleetOfOne()
	defer listener.Close()
	conn := dialFleet(target)
	defer conn.Close()
	self := node.New(conn, address)
	defer self.Close()
	ctx := context.Background()
	allUsers := func() []string { return []string{"alice", "bob"} }
	expireCart := func(_ context.Context, user string) { fmt.Println("expiring the cart of", user) }

	for _, user := range allUsers() {
		held, release := self.Hold(ctx, "/shop.Carts/Get", user)
		if held.Err() == nil {
			expireCart(held, user) // It is cancelled if the key moves.
		}
		release()
	}
	// Output:
	// expiring the cart of alice
	// expiring the cart of bob
}
