package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
)

// A kind makes one of the four kinds of call, and checks that body comes back.
type kind struct {
	name string
	call func(ctx context.Context, client testpb.TestServiceClient, payload *testpb.Payload, options ...grpc.CallOption) error
}

var kinds = []kind{{"unary", callUnary}, {"server stream", callServerStream}, {"client stream", callClientStream}, {"both", callBothWays}}

// An outcome is all that a caller learns from a call.
type outcome struct {
	header, trailer metadata.MD
	err             error
}

func (o outcome) server() string { return strings.Join(o.header.Get("served-by"), ",") }

func (k kind) on(ctx context.Context, conn *grpc.ClientConn, options ...grpc.CallOption) outcome {
	return k.carrying(ctx, conn, []byte("hello"), options...)
}

func (k kind) carrying(ctx context.Context, conn *grpc.ClientConn, body []byte, options ...grpc.CallOption) (o outcome) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options = append([]grpc.CallOption{grpc.Header(&o.header), grpc.Trailer(&o.trailer)}, options...)
	o.err = k.call(ctx, testpb.NewTestServiceClient(conn), &testpb.Payload{Body: body}, options...)
	return o
}

func wantPayload(got interface{ GetPayload() *testpb.Payload }, want *testpb.Payload) error {
	if !bytes.Equal(got.GetPayload().GetBody(), want.GetBody()) {
		return fmt.Errorf("the reply has %.20q, want %.20q", got.GetPayload().GetBody(), want.GetBody())
	}
	return nil
}

func callUnary(ctx context.Context, client testpb.TestServiceClient, payload *testpb.Payload, options ...grpc.CallOption) error {
	reply, err := client.UnaryCall(ctx, &testpb.SimpleRequest{Payload: payload}, options...)
	if err != nil {
		return err
	}
	return wantPayload(reply, payload)
}

type replyStream interface {
	Recv() (*testpb.StreamingOutputCallResponse, error)
}

func wantReply(stream replyStream, payload *testpb.Payload) error {
	reply, err := stream.Recv()
	if err != nil {
		return err
	}
	return wantPayload(reply, payload)
}

func wantEnd(stream replyStream) error {
	_, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return nil
	} else if err == nil {
		return errors.New("there is one reply too many")
	}
	return err
}

func callServerStream(ctx context.Context, client testpb.TestServiceClient, payload *testpb.Payload, options ...grpc.CallOption) error {
	stream, err := client.StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{Payload: payload}, options...)
	for i := 0; i < 2 && err == nil; i++ {
		err = wantReply(stream, payload)
	}
	if err != nil {
		return err
	}
	return wantEnd(stream)
}

func callClientStream(ctx context.Context, client testpb.TestServiceClient, payload *testpb.Payload, options ...grpc.CallOption) error {
	stream, err := client.StreamingInputCall(ctx, options...)
	if err != nil {
		return err
	}
	for range 2 {
		_ = stream.Send(&testpb.StreamingInputCallRequest{Payload: payload}) // The status says what went wrong.
	}
	reply, err := stream.CloseAndRecv()
	if size := int(reply.GetAggregatedPayloadSize()); err == nil && size != 2*len(payload.GetBody()) {
		return fmt.Errorf("the server got %d bytes, want %d", size, 2*len(payload.GetBody()))
	}
	return err
}

// callBothWays waits for each reply before its next request.
func callBothWays(ctx context.Context, client testpb.TestServiceClient, payload *testpb.Payload, options ...grpc.CallOption) error {
	stream, err := client.FullDuplexCall(ctx, options...)
	for i := 0; i < 2 && err == nil; i++ {
		_ = stream.Send(&testpb.StreamingOutputCallRequest{Payload: payload}) // The status says what went wrong.
		err = wantReply(stream, payload)
	}
	if err != nil {
		return err
	}
	_ = stream.CloseSend()
	return wantEnd(stream)
}
