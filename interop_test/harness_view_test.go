package interop

import (
	"context"

	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

const (
	unaryMethod  = testpb.TestService_UnaryCall_FullMethodName
	streamMethod = testpb.TestService_StreamingOutputCall_FullMethodName
)

func (c *client) view() *consistenthash.View {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), testkit.Patience)
	defer cancel()
	view, err := consistenthash.ViewOf(ctx, c.ClientConn)
	testkit.Must(c.t, err)
	return view
}
