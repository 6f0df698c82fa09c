package zookeeper

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// DialOptions returns interceptors that send the group and version in a
// channel's target with each call, as the headers tri-service-group and
// tri-service-version. Dubbo providers choose an implementation by them.
//
// A header that the caller has set is left alone. None is added for a list or
// for *, or on a channel with another scheme.
func DialOptions() []grpc.DialOption {
	var h headerAdder
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any,
			cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return invoke(h.add(ctx, cc.Target()), method, request, reply, cc, options...)
		}),
		grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn,
			method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			return open(h.add(ctx, cc.Target()), desc, cc, method, options...)
		}),
	}
}

// A headerAdder remembers the last target, so that calls do not parse it again.
type headerAdder struct{ last atomic.Pointer[targetHeaders] }

type targetHeaders struct{ target, group, version string }

func (h *headerAdder) add(ctx context.Context, targetText string) context.Context {
	headers := h.last.Load()
	if headers == nil || headers.target != targetText {
		// The resolver reports a bad target. Here it just has no headers.
		t, _ := parseTarget(targetText)
		headers = &targetHeaders{target: targetText}
		headers.group, _ = t.group.single()
		headers.version, _ = t.version.single()
		h.last.Store(headers)
	}
	ctx = withDefaultHeader(ctx, "tri-service-group", headers.group)
	return withDefaultHeader(ctx, "tri-service-version", headers.version)
}

func withDefaultHeader(ctx context.Context, name, value string) context.Context {
	if value == "" || len(metadata.ValueFromOutgoingContext(ctx, name)) > 0 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, name, value)
}
