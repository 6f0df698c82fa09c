package node

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

// forwardedHeader marks a call that has been forwarded, with a hash of its method. The
// policy's own mark would not prevent a loop, since two lists can name one server differently.
const forwardedHeader = "x-hash-forwarded"

// Forwarding returns the server options that pass a call which the node does not serve to
// the backend that does. Clients that lack the policy then get affinity too, for one more hop.
//
// The function key gives a call's key, from its request or from the metadata in ctx. It runs
// for every method of the server, which [grpc.Method] names, and request is nil for a client
// stream. A call stays if its key is empty, if it has been forwarded once, or if the policy
// sent it here on purpose: aimed, in a shard, failed over, retried, hedged or overflowed. It
// also stays if no other backend can take it.
//
// The next server gets the caller's metadata, but the call comes from this server, with the
// credentials of the node's channel. So authorize calls before they are forwarded: pass
// these options after all that install interceptors. If another interceptor follows them,
// the node logs an error and forwards nothing.
func (n *Node) Forwarding(key func(ctx context.Context, request any) string) []grpc.ServerOption {
	if key == nil {
		logger.Errorf("node %q: the function given to Forwarding is nil, so no call is forwarded", n.id)
		return nil
	}
	f := &forwarder{node: n, key: key}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(f.interceptUnary), grpc.ChainStreamInterceptor(f.interceptStream)}
}

type forwarder struct {
	node *Node
	key  func(ctx context.Context, request any) string
}

func (f *forwarder) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	f.node.pauses.check()
	if wasForwarded(ctx, info.FullMethod) {
		return next(withoutForwardedHeader(ctx), request)
	}
	if h := f.hopFor(ctx, info.FullMethod, request, reflect.ValueOf(next)); h != nil {
		if reply, err := h.relayUnary(request); !errors.Is(err, errNotSent) {
			return reply, err
		}
	}
	return next(ctx, request)
}

func (f *forwarder) interceptStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	f.node.pauses.check()
	ctx := stream.Context()
	if wasForwarded(ctx, info.FullMethod) {
		return next(server, streamWithContext{stream, withoutForwardedHeader(ctx)})
	}
	if info.IsClientStream {
		if h := f.hopFor(ctx, info.FullMethod, nil, reflect.ValueOf(next)); h != nil {
			if err := h.relayClientStream(stream, server != nil, info.IsServerStream); !errors.Is(err, errNotSent) {
				return err
			}
		}
		return next(server, stream)
	}

	awaiting := &awaitedRequest{ServerStream: stream, relay: func(request any) error {
		if h := f.hopFor(ctx, info.FullMethod, request, reflect.ValueOf(next)); h != nil {
			return h.relayServerStream(stream, request)
		}
		return errNotSent
	}}
	err := next(server, awaiting)
	if awaiting.forwarded {
		return awaiting.result
	}
	return err
}

// hopFor returns the hop that a call should take, or nil if it stays.
func (f *forwarder) hopFor(ctx context.Context, method string, request any, next reflect.Value) *hop {
	n := f.node
	s := subject{method: method, key: f.key(ctx, request), shard: rpc.ValuesFrom(ctx).Shard}
	if s.key == "" {
		return nil
	}
	n.awaitListBriefly(ctx)
	p := n.holds.latest()
	var d routing.Decision
	if p.decide(&d, &s) == nil {
		return nil
	}
	n.reportIfNeverListed(p)
	if d.Verdict == routing.Fail || hasMark(ctx, rpc.RoutedToHeader, p.identity()) || hasMark(ctx, rpc.RoutedToHeader, n.id) {
		return nil
	}
	if isAnotherInterceptor(next) {
		n.logOnce("calls are not forwarded, because they would skip an interceptor that may refuse them; " +
			"pass the options of Forwarding to grpc.NewServer after all that install interceptors")
		return nil
	}
	return newHop(ctx, n, &s, p.identity())
}

// awaitListBriefly leaves a call at least half of its time.
func (n *Node) awaitListBriefly(ctx context.Context) {
	if deadline, limited := ctx.Deadline(); limited && n.started.Err() == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	n.awaitList(ctx)
}

// hasMark allows for a proxy that has joined a header's values with commas.
func hasMark(ctx context.Context, header, name string) bool {
	values := metadata.ValueFromIncomingContext(ctx, header)
	return name != "" && slices.ContainsFunc(values, func(value string) bool { return strings.Contains(value, rpc.MarkOf(name)) })
}

func wasForwarded(ctx context.Context, method string) bool {
	return hasMark(ctx, forwardedHeader, method)
}

// withoutForwardedHeader keeps a handler that passes metadata on from marking its own calls.
func withoutForwardedHeader(ctx context.Context) context.Context {
	md, _ := metadata.FromIncomingContext(ctx)
	md.Delete(forwardedHeader)
	return metadata.NewIncomingContext(ctx, md)
}

// isAnotherInterceptor reports whether a handler may be the link to a later interceptor. gRPC
// has no way to ask for the last place in a chain. But a method's handler belongs to its
// service, so any function of gRPC's own counts as a link, whatever a release calls it.
func isAnotherInterceptor(handler reflect.Value) bool {
	name := runtime.FuncForPC(handler.Pointer()).Name()
	return strings.HasPrefix(name, "google.golang.org/grpc.") || strings.HasPrefix(name, "google.golang.org/grpc/internal")
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// An awaitedRequest is a server stream whose request has not been read. Only the handler
// knows the request's type, so the call is forwarded when that reads it. Generated code
// does so first, and returns at the error that it then gets.
type awaitedRequest struct {
	grpc.ServerStream
	relay func(request any) error // nil once the request has been read

	forwarded bool
	result    error
}

var errForwarded = errors.New("node: the call was forwarded, and has been answered")

func (s *awaitedRequest) RecvMsg(request any) error {
	if s.forwarded {
		return errForwarded
	}
	if err := s.ServerStream.RecvMsg(request); err != nil || s.relay == nil {
		return err
	}
	result := s.relay(request)
	s.relay = nil
	if errors.Is(result, errNotSent) {
		return nil
	}
	s.forwarded, s.result = true, result
	return errForwarded
}
