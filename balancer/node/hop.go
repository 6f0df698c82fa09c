package node

import (
	"context"
	"errors"
	"io"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/traffic"
)

// errNotSent says that no other server has run a call, so this one should.
var errNotSent = errors.New("node: the call was not sent")

// acceptEncodingHeader describes one connection, but gRPC shows it as metadata.
const acceptEncodingHeader = "grpc-accept-encoding"

// A hop passes one call to another server. The call goes by its key, so the policy fails
// it over as it would a client's, and gRPC sends it again if a stopping server refuses it.
type hop struct {
	node     *Node
	method   string
	incoming context.Context
	outgoing context.Context
	forward  *rpc.Forward
	codec    *codec
	reached  peer.Peer // set when a call that was sent has ended

	replyType protoreflect.MessageType // nil if replies are passed on encoded
}

func newHop(ctx context.Context, n *Node, s *subject, self string) *hop {
	md, _ := metadata.FromIncomingContext(ctx)
	h := &hop{
		node:     n,
		method:   s.method,
		incoming: ctx,
		forward:  &rpc.Forward{Target: n.conn.Target(), Method: s.method, Self: self},
		codec:    newCodec(ctx, md),
	}
	md.Delete(acceptEncodingHeader)
	md = metadata.Join(md, metadata.Pairs(forwardedHeader, rpc.MarkOf(s.method)))
	values := rpc.Values{Key: s.key, HasKey: true, Shard: s.shard, Forward: h.forward}
	h.outgoing = values.Attach(metadata.NewOutgoingContext(ctx, md))
	return h
}

func (h *hop) options(more ...grpc.CallOption) []grpc.CallOption {
	return append(more,
		grpc.ForceCodecV2(h.codec), grpc.CallContentSubtype(h.codec.Name()),
		grpc.UseCompressor(h.compressor()),
		// The limits of the caller and of the two servers still hold.
		grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.MaxCallSendMsgSize(math.MaxInt32),
		grpc.WaitForReady(false), grpc.Peer(&h.reached))
}

// compressor returns the caller's, because a server's MaxSendMsgSize applies after compression. An
// encoded reply would keep the hop's compression, while an interceptor may announce another, so it has none.
func (h *hop) compressor() string {
	transport, known := grpc.ServerTransportStreamFromContext(h.incoming).(interface{ RecvCompress() string })
	if !known || h.replyType == nil || encoding.GetCompressor(transport.RecvCompress()) == nil {
		return encoding.Identity
	}
	return transport.RecvCompress()
}

func (h *hop) newReply() any {
	if h.replyType == nil {
		return new(encoded)
	}
	return h.replyType.New().Interface()
}

// wasSent is for a call with one request, once that call has ended.
func (h *hop) wasSent() bool {
	if err := h.codec.failure.Load(); err != nil {
		h.reportCodec(*err)
		return false
	}
	return h.reached.Addr != nil && !h.forward.Returned()
}

func (h *hop) reportCodec(err error) {
	h.node.logOnce("calls to %s, and maybe others, are not forwarded, because the server's codec cannot encode a request: %v", h.method, err)
}

// setTrailer leaves out the status's details. gRPC adds those of the status that it sends
// in the end, and old ones would contradict an interceptor that has replaced the error.
func (h *hop) setTrailer(trailer metadata.MD, err error) {
	if s, isStatus := status.FromError(err); isStatus && len(s.Proto().GetDetails()) > 0 {
		trailer.Delete("grpc-status-details-bin")
	}
	_ = grpc.SetTrailer(h.incoming, trailer) // It fails only if the caller has gone.
}

// notSent has the call served here, unless its caller has gone.
func (h *hop) notSent() error {
	if err := h.incoming.Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	return errNotSent
}

func (h *hop) relayUnary(request any) (any, error) {
	var header, trailer metadata.MD
	h.replyType = h.codec.replyType(typesOf(h.method).ifRequestIs(request))
	reply := h.newReply()
	err := h.node.conn.Invoke(h.outgoing, h.method, request, reply, h.options(grpc.Header(&header), grpc.Trailer(&trailer))...)
	if err != nil && !h.wasSent() {
		return nil, h.notSent()
	}
	h.node.count(traffic.CallForwarded, 1)
	header.Delete(acceptEncodingHeader)
	_ = grpc.SetHeader(h.incoming, header) // It fails only if an interceptor has sent one, or the caller has gone.
	h.setTrailer(trailer, err)
	if err != nil {
		return nil, err
	}
	return forCaller(reply, h.forward)
}

func (h *hop) relayServerStream(caller grpc.ServerStream, request any) error {
	h.replyType = h.codec.replyType(typesOf(h.method).ifRequestIs(request))
	ctx, cancel := context.WithCancel(h.outgoing)
	defer cancel()
	server, err := h.node.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, h.method, h.options()...)
	if err != nil {
		return h.notSent()
	}
	if err := server.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		if !h.wasSent() {
			return h.notSent()
		}
		return err
	}
	_ = server.CloseSend() // Any failure shows in the status.
	header, _ := server.Header()
	if header == nil && !h.wasSent() {
		return h.notSent()
	}
	h.node.count(traffic.CallForwarded, 1)
	return h.relayReplies(caller, server, header, true)
}

// relayClientStream is told whether the method is registered with the server, and has many replies.
func (h *hop) relayClientStream(caller grpc.ServerStream, isRegistered, manyReplies bool) error {
	var types *messageTypes
	if isRegistered {
		types = typesOf(h.method)
	}
	if types != nil {
		// Once a request has been read, it would be too late to serve the call here.
		if _, err := h.codec.encodeAsServer(sampleOf(types.request)); err != nil {
			h.reportCodec(err)
			return errNotSent
		}
	}
	h.replyType = h.codec.replyType(types)
	nextRequest := requestReader(caller, types)
	if nextRequest == nil {
		h.node.logOnce("client streams of %s, and maybe others, are not forwarded: an interceptor wraps the stream and may check "+
			"its messages, but their type is not in protobuf's registry", h.method)
		return errNotSent
	}
	ctx, cancel := context.WithCancel(h.outgoing)
	defer cancel()
	server, err := h.node.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: manyReplies}, h.method, h.options()...)
	if err != nil {
		return h.notSent()
	}
	h.forward.Commit() // The handler could not read the requests that are about to be passed on.
	h.node.count(traffic.CallForwarded, 1)

	// If the other server ends the call first, this goroutine ends as the interceptor returns.
	failure := make(chan func() error, 1)
	go func() {
		defer func() {
			if value := recover(); value != nil {
				// An interceptor that recovers can do so only on the handler's goroutine.
				failure <- func() error { panic(value) }
				cancel()
			}
		}()
		if err := relayRequests(nextRequest, server); err != nil {
			failure <- func() error { return err }
			cancel()
		}
	}()
	header, _ := server.Header()
	err = h.relayReplies(caller, server, header, manyReplies)
	select {
	case fail := <-failure:
		return fail()
	default:
		return err
	}
}

func relayRequests(next func() (any, error), server grpc.ClientStream) error {
	for {
		request, err := next()
		if errors.Is(err, io.EOF) {
			return server.CloseSend()
		} else if err != nil {
			return err
		}
		if err := server.SendMsg(request); errors.Is(err, io.EOF) {
			return nil // The server has ended the call, and its status says why.
		} else if err != nil {
			return err
		}
	}
}

// relayReplies sends no header if the server sent none, since a caller retries only such a call.
func (h *hop) relayReplies(caller grpc.ServerStream, server grpc.ClientStream, header metadata.MD, many bool) error {
	if header != nil {
		header.Delete(acceptEncodingHeader)
		_ = grpc.SendHeader(h.incoming, header) // It fails only if an interceptor has sent one, or the caller has gone.
	}
	for {
		reply := h.newReply()
		err := server.RecvMsg(reply)
		if err != nil || !many {
			h.setTrailer(server.Trailer(), err)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if reply, err = forCaller(reply, h.forward); err == nil {
			err = caller.SendMsg(reply)
		}
		if err != nil || !many {
			return err
		}
	}
}
