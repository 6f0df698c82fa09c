package consistenthash

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/choice"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/rpc"
)

// anyConfigHedges says that some config in the process has had a hedge. An interceptor
// cannot see its channel's config, and until then it need not prepare a call for one.
var anyConfigHedges atomic.Bool

// A hedgedCall is a unary call of which the policy may ask for a second copy. The first
// copy runs on the caller's goroutine, and writes to the caller's reply and options as
// any call does. If the second wins, its results replace those once both have ended.
type hedgedCall struct {
	rpc.Hedge
	first       *call
	cancelFirst context.CancelCauseFunc
	second      *secondCopy // nil unless one was started
}

// A secondCopy has results of its own. They may be read once ended is closed.
type secondCopy struct {
	call     *call
	cancel   context.CancelFunc
	answered atomic.Bool
	ended    chan struct{}

	reply           *spareReply
	header, trailer metadata.MD
	peer            peer.Peer
	err             error
	panicked        any // what an interceptor or codec panicked with
}

func (c *call) invokeHedged(ctx context.Context, reply any, invoke grpc.UnaryInvoker, opts []grpc.CallOption) (err error) {
	// OnFinish must hear of the call once, and not of a copy that lost.
	opts, onFinish := takeOnFinish(opts)
	defer func() {
		for _, finish := range onFinish {
			finish(err)
		}
	}()

	firstCtx, cancelFirst := context.WithCancelCause(ctx)
	defer cancelFirst(nil)
	h := &hedgedCall{first: c, cancelFirst: cancelFirst}
	kind := kindOf(reply) // Later, the first copy may be writing to it.
	h.SendCopy = func() { h.startSecond(ctx, newSpareReply(kind, opts), invoke, opts) }
	c.Hedge = &h.Hedge
	defer h.endSecond() // in case the first copy panics

	err = invoke(c.attach(firstCtx), c.Method, c.Request, reply, c.conn, opts...)
	if !h.Close() {
		return err
	}
	return h.settle(err, reply, opts)
}

func (h *hedgedCall) startSecond(ctx context.Context, reply *spareReply, invoke grpc.UnaryInvoker, opts []grpc.CallOption) {
	first := h.first
	s := &secondCopy{reply: reply, ended: make(chan struct{}), call: &call{conn: first.conn, Record: rpc.Record{
		Target: first.Target, Method: first.Method, Request: first.Request, Observed: true, Hedge: &h.Hedge, IsSecondCopy: true,
	}}}
	ctx, s.cancel = context.WithCancel(ctx)
	h.second = s
	opts = slices.Concat(slices.DeleteFunc(slices.Clone(opts), writesToCaller), reply.options(),
		[]grpc.CallOption{grpc.Header(&s.header), grpc.Trailer(&s.trailer), grpc.Peer(&s.peer)})
	go func() {
		defer close(s.ended)
		defer func() {
			if s.panicked = recover(); s.panicked != nil {
				h.cancelFirst(nil)
			}
		}()
		s.err = invoke(s.call.attach(ctx), first.Method, first.Request, reply.value, first.conn, opts...)
		// A copy that reached no server has no answer, whatever its code.
		if s.err == nil || status.Code(s.err) != codes.Unavailable && s.call.LastSent() != nil {
			s.answered.Store(true)
			h.cancelFirst(choice.ErrOvertaken)
		} else {
			h.NoteCopyFailed()
		}
	}()
}

// settle takes the first copy's error, waits for the second copy, and returns the call's error.
func (h *hedgedCall) settle(firstErr error, reply any, opts []grpc.CallOption) error {
	s := h.second
	firstWon := firstErr == nil || status.Code(firstErr) != codes.Unavailable && !s.answered.Load()
	if firstWon {
		s.cancel()
	}
	<-s.ended
	if s.panicked != nil {
		panic(s.panicked) // Here the caller's own recovery can see it.
	}

	sent := s.call.LastSent()
	// Where both were unavailable, a server's word is worth more than the policy's.
	takesSecond := !firstWon && (s.answered.Load() || sent != nil && h.first.LastSent() == nil)
	if sent != nil {
		code := status.Code(s.err)
		policy.CountHedge(sent, takesSecond && code != codes.Unavailable && code != codes.Canceled && code != codes.DeadlineExceeded)
	}
	if !takesSecond {
		return firstErr
	}
	s.call.routes, h.first.routes = h.first.routes, nil
	s.call.report()
	return s.giveResults(reply, opts)
}

// endSecond returns when nothing uses the caller's request any more.
func (h *hedgedCall) endSecond() {
	if h.Close() {
		h.second.cancel()
		<-h.second.ended
	}
}

func (s *secondCopy) giveResults(reply any, opts []grpc.CallOption) error {
	for _, opt := range opts {
		switch o := opt.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = s.header
		case grpc.TrailerCallOption:
			*o.TrailerAddr = s.trailer
		case grpc.PeerCallOption:
			*o.PeerAddr = s.peer
		}
	}
	if s.err != nil {
		return s.err
	}
	return s.reply.copyTo(reply)
}

func writesToCaller(opt grpc.CallOption) bool {
	switch opt.(type) {
	case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption:
		return true
	default:
		return false
	}
}

func takeOnFinish(opts []grpc.CallOption) (others []grpc.CallOption, onFinish []func(error)) {
	for _, opt := range opts {
		if o, ok := opt.(grpc.OnFinishCallOption); ok {
			onFinish = append(onFinish, o.OnFinish)
		}
	}
	if onFinish == nil {
		return opts, nil
	}
	return slices.DeleteFunc(slices.Clone(opts), func(opt grpc.CallOption) bool {
		_, ok := opt.(grpc.OnFinishCallOption)
		return ok
	}), onFinish
}
