package testkit

import (
	"context"
	"errors"
	"io"

	testpb "google.golang.org/grpc/interop/grpc_testing"
)

type service struct {
	testpb.UnimplementedTestServiceServer
	server *Server
}

func (s service) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	if err := s.server.runHook(ctx); err != nil {
		return nil, err
	}
	return &testpb.SimpleResponse{ServerId: s.server.Addr}, nil
}

func (s service) CacheableUnaryCall(ctx context.Context, request *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return s.UnaryCall(ctx, request)
}

// StreamingOutputCall answers once, then stays open until the client leaves.
func (s service) StreamingOutputCall(_ *testpb.StreamingOutputCallRequest, stream testpb.TestService_StreamingOutputCallServer) error {
	if err := s.server.runHook(stream.Context()); err != nil {
		return err
	}
	if err := stream.Send(s.signedResponse()); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

// FullDuplexCall answers each message, until the client stops sending.
func (s service) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	if err := s.server.runHook(stream.Context()); err != nil {
		return err
	}
	for {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.Send(s.signedResponse()); err != nil {
			return err
		}
	}
}

func (s service) signedResponse() *testpb.StreamingOutputCallResponse {
	return &testpb.StreamingOutputCallResponse{Payload: &testpb.Payload{Body: []byte(s.server.Addr)}}
}
