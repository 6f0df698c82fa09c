package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/routing"
)

const (
	viewOfPrefix = "consistenthash.ViewOf: "
	// maxProbes allows for injected faults. If a tenth of all calls are aborted, one search in 100,000 fails.
	maxProbes = 5
	// maxDelayedProbes is more than one, since a busy machine can delay a probe that nothing intercepts.
	maxDelayedProbes = 2
)

// ErrAnotherPolicy is the error of a probe that another policy gave a connection.
var ErrAnotherPolicy = status.Error(codes.FailedPrecondition, viewOfPrefix+
	`"consistent_hash" is not the policy in use: the channel's service config, or a parent policy, gives its calls to another policy`)

// An InterceptedError is the error of a probe that an interceptor, or an xDS route, filter or
// cluster, ended or delayed on its way to the policy. It says nothing of the channel's policy.
type InterceptedError struct {
	status  *status.Status
	delayed bool
}

func (e *InterceptedError) Error() string { return e.status.String() }

// GRPCStatus makes it a status error.
func (e *InterceptedError) GRPCStatus() *status.Status { return e.status }

// FindInstance returns the ID of the policy instance that picks for a method of
// conn. With no method, it waits for the resolver whatever the service config says.
// If patience is not zero, it gives up on a probe that is intercepted for that long.
func FindInstance(ctx context.Context, conn *grpc.ClientConn, fullMethod string, patience time.Duration) (uint64, error) {
	for probes := 1; ; probes++ {
		id, err := probeFor(ctx, conn, fullMethod, patience)
		e, intercepted := errors.AsType[*InterceptedError](err)
		if !intercepted || probes == maxProbes || e.delayed && probes >= maxDelayedProbes {
			return id, err
		}
	}
}

// probeFor sends a probe that is routed, and waits for ready, as a call of the method would.
func probeFor(ctx context.Context, conn *grpc.ClientConn, fullMethod string, patience time.Duration) (uint64, error) {
	// A probe shows in users' metrics as a failed call, so it has the real name only where routes need it.
	name := ProbeMethod
	if fullMethod != "" && routing.IsXDS(conn.Target()) {
		name = fullMethod
	}
	send := func(opts ...grpc.CallOption) (uint64, error) {
		return sendProbe(ctx, conn, &Probe{Target: conn.Target(), Method: name}, patience, opts...)
	}
	if fullMethod == "" {
		return send(grpc.WaitForReady(true))
	}
	if waits := conn.GetMethodConfig(fullMethod).WaitForReady; waits != nil {
		return send(grpc.WaitForReady(*waits))
	}
	id, err := send()
	// A channel has no service config until its resolver has answered or failed.
	if waits := conn.GetMethodConfig(fullMethod).WaitForReady; status.Code(err) == codes.Unavailable && waits != nil && *waits {
		return send(grpc.WaitForReady(true))
	}
	return id, err
}

// probing is the context key that marks a probe of one channel.
type probing struct{ conn *grpc.ClientConn }

// sendProbe returns the ID of the instance that answered the probe.
func sendProbe(ctx context.Context, conn *grpc.ClientConn, probe *Probe, patience time.Duration, opts ...grpc.CallOption) (uint64, error) {
	if ctx.Value(probing{conn}) != nil {
		return 0, status.Error(codes.FailedPrecondition, viewOfPrefix+"an interceptor called it for its own call to "+probe.Method)
	}
	values := *ValuesFrom(ctx)
	values.Probe = probe
	callCtx, cancel := context.WithCancel(context.WithValue(values.Attach(ctx), probing{conn}, true))
	defer cancel()
	g := &guard{Context: callCtx, probe: probe}
	if patience > 0 {
		defer time.AfterFunc(patience, func() {
			if !g.begun.Load() {
				cancel()
			}
		}).Stop()
	}

	// It is a server stream because interceptors that retry refuse client streams.
	stream, err := conn.NewStream(g, &grpc.StreamDesc{ServerStreams: true}, probe.Method, append(g.callOptions(), opts...)...)
	if err == nil && !g.begun.Load() {
		// An interceptor has put off opening the stream.
		_ = stream.CloseSend()
		_, err = stream.Header()
	}
	if id := probe.Found(); id != 0 {
		return id, nil
	}
	// A stream that is open was given a connection, and the guard could not stop it.
	if err == nil && g.inGRPC.Load() && ValuesFrom(stream.Context()).Probe == probe {
		return 0, ErrAnotherPolicy
	}
	return 0, whyNotFound(ctx, conn, g, err)
}

// whyNotFound returns the error for a probe that no instance answered. It names a cause only if the way the probe ended proves it.
func whyNotFound(ctx context.Context, conn *grpc.ClientConn, g *guard, err error) error {
	code, cause := status.Code(err), status.Convert(err).Message()
	if code == codes.OK || code == codes.Unknown {
		code, cause = codes.FailedPrecondition, cmp.Or(cause, "it gave no error")
	}
	switch {
	case conn.GetState() == connectivity.Shutdown:
		return status.Error(codes.Canceled, viewOfPrefix+"the channel is closed")
	case g.metAnotherPolicy(err):
		return ErrAnotherPolicy
	case ctx.Err() != nil:
		const causes = "the resolver may have given no list yet, another policy may have no backend ready, or the probe was delayed: "
		return status.Error(status.FromContextError(ctx.Err()).Code(), viewOfPrefix+causes+cause)
	}

	if code == codes.Unavailable && routing.IsXDS(conn.Target()) && g.probe.Method == ProbeMethod {
		cause += "; on an xds target routes go by method, so use ViewOfMethod"
	}
	message := fmt.Sprintf("%sits probe, a call to %s, ended before it met the policy", viewOfPrefix, g.probe.Method)
	// A ready channel refuses only some calls, as an xDS cluster does that drops a share of them.
	dropped := code == codes.Unavailable && conn.GetState() == connectivity.Ready
	if delayed := g.Err() != nil; delayed || dropped || !g.begun.Load() {
		message += ", as when an interceptor, a route or an injected fault stops it: "
		return &InterceptedError{status: status.New(code, message+cause), delayed: delayed}
	}
	return status.Error(code, message+": "+cause)
}
