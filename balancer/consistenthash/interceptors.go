package consistenthash

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// DialOptions returns the interceptors that the "fields" and "retryElsewhere"
// settings, [ReportRoute] and [OnMove] need. Nothing else needs them.
//
// With them, a server-streaming call that has no [WithKey] or [WithArguments]
// opens when its request is sent, which generated code does at once. An error in
// opening it then comes from SendMsg and RecvMsg instead of from NewStream,
// and until then RecvMsg and Header wait for the request or for the context.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(interceptUnary),
		grpc.WithChainStreamInterceptor(interceptStream),
	}
}

func interceptUnary(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c, opts := newCall(method, opts)
	c.request = request
	defer c.report()
	return invoke(c.attach(ctx), method, request, reply, cc, opts...)
}

func interceptStream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, newStream grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	c, opts := newCall(method, opts)
	c.clientStreams, c.keepsFieldKey = desc.ClientStreams, true
	s := &stream{ctx: ctx, call: c, opened: make(chan struct{})}
	s.create = func(more ...grpc.CallOption) (grpc.ClientStream, error) {
		return newStream(c.attach(ctx), desc, cc, method, append(more, opts...)...)
	}

	if h := hintsFrom(ctx); desc.ClientStreams || h.hasKey || h.hasArgs {
		if s.open(nil); s.err != nil {
			return nil, s.err
		}
		return s, nil
	}
	// Opening an abandoned stream fails at once, but it frees a waiting RecvMsg
	// and runs the call's OnFinish options.
	s.stopWaiting = context.AfterFunc(ctx, func() { s.open(nil) })
	return s, nil
}

// A stream can put off opening until its request is known, because gRPC picks a
// backend as it opens a stream.
type stream struct {
	ctx         context.Context
	call        *call
	create      func(...grpc.CallOption) (grpc.ClientStream, error)
	stopWaiting func() bool // nil if opening was not put off

	once   sync.Once
	opened chan struct{} // closed when inner or err is set
	inner  grpc.ClientStream
	err    error
}

func (s *stream) open(request any) {
	s.once.Do(func() {
		defer close(s.opened)
		defer s.call.report()
		s.call.request = request
		if s.call.onMove == nil {
			s.inner, s.err = s.create()
			return
		}
		s.call.repicked = make(chan struct{}, 1)
		watch, endWatch := context.WithCancel(s.ctx)
		if s.inner, s.err = s.create(grpc.OnFinish(func(error) { endWatch() })); s.err != nil {
			endWatch()
			return
		}
		go s.call.watchForMove(watch.Done())
	})
}

func (s *stream) openToSend(request any) {
	if s.stopWaiting != nil {
		s.stopWaiting()
		s.open(request)
	}
}

// ifOpen returns the real stream, or nil if there is none yet.
func (s *stream) ifOpen() grpc.ClientStream {
	select {
	case <-s.opened:
		if s.err == nil {
			return s.inner
		}
	default:
	}
	return nil
}

func (s *stream) SendMsg(m any) error {
	if s.openToSend(m); s.err != nil {
		return s.err
	}
	return s.inner.SendMsg(m)
}

func (s *stream) CloseSend() error {
	if s.openToSend(nil); s.err != nil {
		return nil // As in gRPC, RecvMsg gives the error.
	}
	return s.inner.CloseSend()
}

func (s *stream) RecvMsg(m any) error {
	if <-s.opened; s.err != nil {
		return s.err
	}
	defer s.call.report()
	return s.inner.RecvMsg(m)
}

func (s *stream) Header() (metadata.MD, error) {
	if <-s.opened; s.err != nil {
		return nil, s.err
	}
	defer s.call.report()
	return s.inner.Header()
}

func (s *stream) Trailer() metadata.MD {
	if inner := s.ifOpen(); inner != nil {
		return inner.Trailer()
	}
	return nil
}

func (s *stream) Context() context.Context {
	if inner := s.ifOpen(); inner != nil {
		return inner.Context()
	}
	return s.ctx
}
