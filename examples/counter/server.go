package main

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/examples/internal/counterpb"
	_ "github.com/grpchash/grpchash/resolver/file"
)

const (
	consistentHash = `{"loadBalancingConfig":[{"consistent_hash":{}}]}`
	roundRobin     = `{"loadBalancingConfig":[{"round_robin":{}}]}`
)

func dial(target, serviceConfig string) (*grpc.ClientConn, error) {
	return grpc.NewClient(target, grpc.WithDefaultServiceConfig(serviceConfig), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// serve runs one server of the fleet at target, until ctx ends.
func serve(ctx context.Context, address, target string, storage counterpb.StorageClient) error {
	fleet, err := dial(target, consistentHash)
	if err != nil {
		return err
	}
	defer fleet.Close()
	self := node.New(fleet, address)
	defer self.Close()
	server := grpc.NewServer(self.Forwarding(userOf)...)

	counterpb.RegisterCounterServer(server, &counter{node: self, address: address, storage: storage, users: make(map[string]*user)})
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() {
		self.Close() // Other servers are about to stand in for this one.
		defer time.AfterFunc(10*time.Second, server.Stop).Stop()
		server.GracefulStop()
	})
	return server.Serve(listener)
}

func userOf(_ context.Context, request any) string {
	user, _ := request.(*counterpb.User)
	return user.GetName()
}
