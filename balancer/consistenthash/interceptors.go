package consistenthash

import (
	"context"

	"google.golang.org/grpc"

	"github.com/grpchash/grpchash/internal/rpc"
)

// DialOptions returns the interceptors that the "fields", "retryElsewhere" and
// "hedge" settings, [ReportRoute] and [OnMove] need. Nothing else needs them.
//
// Pass them after the options that install other interceptors. They must run
// after one that adds ReportRoute or OnMove or changes the request. An
// interceptor that retries then starts each try at the key's owner; put that one
// after them if retryElsewhere should steer its tries too.
//
// With them, a server-streaming call that has no [WithKey], [WithArguments] or
// [WithBackend] opens when its request is sent, which generated code does at once.
// An error in opening it then comes from SendMsg and RecvMsg instead of from
// NewStream. Until then RecvMsg and Header wait for the request, the context or
// the channel's closing.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(interceptUnary),
		grpc.WithChainStreamInterceptor(interceptStream),
	}
}

func interceptUnary(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn,
	invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if hasRecord(cc, method, opts) {
		return invoke(ctx, method, request, reply, cc, opts...)
	}
	c, opts := newCall(cc, method, opts)
	c.Request = request
	defer c.report()
	if anyConfigHedges.Load() {
		return c.invokeHedged(ctx, reply, invoke, opts)
	}
	return invoke(c.attach(ctx), method, request, reply, cc, opts...)
}

func interceptStream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string,
	newStream grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if hasRecord(cc, method, opts) {
		return newStream(ctx, desc, cc, method, opts...)
	}
	c, opts := newCall(cc, method, opts)
	c.IsStream, c.ClientStreams = true, desc.ClientStreams
	s := &stream{ctx: ctx, call: c}
	s.opened, s.markOpened = context.WithCancel(context.Background())
	s.create = func(more ...grpc.CallOption) (grpc.ClientStream, error) {
		return newStream(c.attach(ctx), desc, cc, method, append(more, opts...)...)
	}

	v := rpc.ValuesFrom(ctx)
	needsNoRequest := v.HasKey || v.HasArgs || v.Probe != nil || v.Aim != nil && v.Aim.Channel == nil
	if desc.ClientStreams || needsNoRequest {
		s.open(nil)
		if s.err != nil {
			return nil, s.err
		}
		return s, nil
	}
	// Opening an abandoned stream fails at once, but it frees a waiting RecvMsg
	// and runs the call's OnFinish options.
	s.stopWaiting = context.AfterFunc(ctx, func() { s.open(nil) })
	return s, nil
}
