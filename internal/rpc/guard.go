package rpc

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/status"
)

// A guard keeps a probe from the server that another policy picks for it, and
// notes how far the probe came.
//
// gRPC consults two things between a pick and the wire, and the guard is both. It is
// the probe's credentials, which refuse. An interceptor may replace those, so it is
// also the probe's context, whose deadline has passed for gRPC but not for interceptors.
type guard struct {
	context.Context
	probe *Probe

	// begun says that the probe passed the interceptors, and any xDS route and filters.
	begun atomic.Bool
	// inGRPC is true from then until gRPC has ended the probe.
	inGRPC atomic.Bool
	// refused says that gRPC asked for the credentials, and overdue that it was given the past deadline.
	refused, overdue atomic.Bool
}

func (g *guard) callOptions() []grpc.CallOption {
	return []grpc.CallOption{
		grpc.PerRPCCredentials(g),
		grpc.CallContentSubtype(""), // With none, gRPC asks the codec for its name.
		grpc.ForceCodecV2(guardCodec{encoding.GetCodecV2(proto.Name), g}),
		grpc.OnFinish(func(error) { g.inGRPC.Store(false) }),
	}
}

// metAnotherPolicy reports whether a probe that ended with err had been given a connection.
func (g *guard) metAnotherPolicy(err error) bool {
	return g.refused.Load() || g.overdue.Load() && status.Code(err) == codes.DeadlineExceeded
}

// Deadline implements context.Context.
func (g *guard) Deadline() (time.Time, bool) {
	if !g.inGRPC.Load() {
		return g.Context.Deadline()
	}
	g.overdue.Store(true)
	return time.Unix(0, 0), true
}

// GetRequestMetadata implements credentials.PerRPCCredentials. gRPC does not retry its error.
func (g *guard) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	if ValuesFrom(ctx).Probe != g.probe || info.Method != g.probe.Method {
		return nil, status.Error(codes.Internal, "an interceptor dropped its context or changed its method")
	}
	g.refused.Store(true)
	return nil, errProbeEnded
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (*guard) RequireTransportSecurity() bool { return false }

// A guardCodec tells the guard that gRPC has begun the call. Asking for the codec's
// name is the only callback between the last interceptor and the pick.
type guardCodec struct {
	encoding.CodecV2
	guard *guard
}

func (c guardCodec) Name() string {
	c.guard.begun.Store(true)
	c.guard.inGRPC.Store(true)
	return proto.Name
}
