package testkit

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
)

// ServiceConfig returns a service config that selects consistent_hash with
// the given JSON config.
func ServiceConfig(config string) string {
	return fmt.Sprintf(`{"loadBalancingConfig":[{"consistent_hash":%s}]}`, config)
}

// Dial opens a plaintext channel that reconnects quickly, until the test ends.
func Dial(t testing.TB, target, serviceConfig string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(serviceConfig),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
	}, options...)...)
	if err != nil {
		t.Fatalf("grpc.NewClient(%q): %v", target, err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// WithArgs returns ctx with args in the policy's default header.
func WithArgs(ctx context.Context, args ...string) context.Context {
	for _, arg := range args {
		ctx = metadata.AppendToOutgoingContext(ctx, "x-hash-arg", arg)
	}
	return ctx
}

// Call makes one unary call and returns the address of the server that
// answered. It gives up after [Patience].
func Call(ctx context.Context, conn *grpc.ClientConn, options ...grpc.CallOption) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	response, err := testpb.NewTestServiceClient(conn).UnaryCall(ctx, &testpb.SimpleRequest{}, options...)
	return response.GetServerId(), err
}

// Keys returns n distinct keys, the same ones each time.
func Keys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("user-%d", i)
	}
	return keys
}

// Routes calls once with each key, and maps it to the server that answered.
func Routes(ctx context.Context, conn *grpc.ClientConn, keys []string) (map[string]string, error) {
	routes := make(map[string]string, len(keys))
	for _, key := range keys {
		server, err := Call(WithArgs(ctx, key), conn)
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", key, err)
		}
		routes[key] = server
	}
	return routes, nil
}
