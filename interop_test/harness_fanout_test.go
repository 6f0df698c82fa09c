package interop

import (
	"context"
	"fmt"
	"testing"

	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/fanout"
)

// Fan-out has its own tests. These helpers are for where it meets statuses, shards and parent policies.

const threeOwners = `{"owners":3}`

func sameKey(key string) string { return key }

func mustNotCall(t *testing.T) func(context.Context, string) error {
	return func(_ context.Context, backend string) error {
		t.Errorf("%q was called", backend)
		return nil
	}
}

// reach makes a call that, unlike testkit.Call, has no deadline of its own.
func (c *client) reach(ctx context.Context) (server string, err error) {
	response, err := testpb.NewTestServiceClient(c).UnaryCall(ctx, &testpb.SimpleRequest{})
	return response.GetServerId(), err
}

func (c *client) write(ctx context.Context, need int, keys ...string) error {
	return fanout.Write(ctx, c.ClientConn, unaryMethod, need, keys, sameKey, func(ctx context.Context, _ string, _ []string) error {
		_, err := c.reach(ctx)
		return err
	})
}

// read returns the servers that answered in time.
func (c *client) read(ctx context.Context, need int, keys ...string) ([]string, error) {
	return fanout.Read(ctx, c.ClientConn, unaryMethod, need, keys, sameKey, func(ctx context.Context, _ string, _ []string) (string, error) {
		return c.reach(ctx)
	})
}

func (c *client) writeAndRead(ctx context.Context, need int, keys ...string) []error {
	_, err := c.read(ctx, need, keys...)
	return []error{c.write(ctx, need, keys...), err}
}

// warm returns c once it has made the connections that it makes by itself.
func (s *simulation) warm(c *client) *client {
	c.view()
	s.settle()
	return c
}

// newChannel returns a channel that has not been used yet.
func (s *simulation) newChannel(policyConfig, methodFields string, list []resolver.Endpoint) *client {
	const format = `{"loadBalancingConfig":[{"consistent_hash":%s}],"methodConfig":[{"name":[{}]%s}]}`
	return dialWith(s.t, fmt.Sprintf(format, policyConfig, methodFields), list, s.DialOption())
}
