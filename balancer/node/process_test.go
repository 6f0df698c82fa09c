package node_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/internal/testkit"
	_ "github.com/grpchash/grpchash/resolver/static"
)

// serverVariable holds an address. With it, the test binary is a server there, in a fleet of one.
const serverVariable = "GRPCHASH_NODE_SERVER"

// A holdingServer answers each call with the cause of its key's hold, and then renews that if it has ended.
type holdingServer struct {
	testpb.UnimplementedTestServiceServer
	node *node.Node

	mu    sync.Mutex
	holds map[string]context.Context
}

func (s *holdingServer) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, answer := keyFromHeader(ctx, nil), "new"
	if held := s.holds[key]; held != nil {
		if !isDone(held) {
			return &testpb.SimpleResponse{ServerId: "held"}, nil
		}
		answer = fmt.Sprint(context.Cause(held))
	}
	s.holds[key], _ = s.node.Hold(context.Background(), unaryMethod, key)
	return &testpb.SimpleResponse{ServerId: answer}, nil
}

func runServerProcess() {
	address := os.Getenv(serverVariable)
	conn, err := grpc.NewClient("static:///"+address, grpc.WithDefaultServiceConfig(testkit.ServiceConfig(`{}`)),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		log.Fatal(err)
	}
	s := &holdingServer{node: node.New(conn, address), holds: make(map[string]context.Context)}
	server := grpc.NewServer(s.node.Forwarding(keyFromHeader)...)
	testpb.RegisterTestServiceServer(server, s)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.Serve(listener))
}
