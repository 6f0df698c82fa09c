package node_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/grpchash/grpchash/internal/testkit"
)

type jsonCodec struct{ name string }

func (c jsonCodec) Name() string                           { return c.name }
func (jsonCodec) Marshal(message any) ([]byte, error)      { return json.Marshal(message) }
func (jsonCodec) Unmarshal(data []byte, message any) error { return json.Unmarshal(data, message) }

func init() { encoding.RegisterCodec(jsonCodec{"json"}) }

// codecs are the ways in which a client and a server can come to use JSON.
var codecs = map[string]struct {
	server []grpc.ServerOption
	call   grpc.CallOption
}{
	"registered":           {nil, grpc.CallContentSubtype("json")},
	"forced":               {[]grpc.ServerOption{grpc.ForceServerCodec(jsonCodec{"private"})}, grpc.ForceCodec(jsonCodec{"private"})},
	"forced, and nameless": {[]grpc.ServerOption{grpc.ForceServerCodec(jsonCodec{"private"})}, grpc.ForceCodec(jsonCodec{})},
}

var compressors = []string{encoding.Identity, gzip.Name}

func TestGeneratedMessagesPassUnderAnyCodecAndCompressor(t *testing.T) {
	for name, codec := range codecs {
		simulate(t, func(t *testing.T, f *fleet) {
			f.before = codec.server
			f.dialOptions = []grpc.DialOption{grpc.WithDefaultCallOptions(grpc.UseCompressor(gzip.Name), grpc.CallContentSubtype("proto"))}
			f.start(2)
			ctx, conn := withUser(t.Context(), f.keyOrdered(1)), f.servers[0].direct()
			for _, k := range kinds {
				for _, compressor := range compressors {
					if o := k.on(ctx, conn, codec.call, grpc.UseCompressor(compressor)); o.err != nil || o.server() != "node-1" {
						t.Errorf("%s, %s, %s: served by %q with error %v", k.name, name, compressor, o.server(), o.err)
					}
				}
			}
		})
	}
}

func TestMessagesOfAnySizeThatTheServersAllowPass(t *testing.T) {
	const size = 4<<20 + 1 // gRPC's default limit, and a byte
	f := &fleet{t: t, config: patient, key: keyFromHeader, before: []grpc.ServerOption{grpc.MaxRecvMsgSize(2 * size)}}
	f.start(2)
	ctx, conn := withUser(testkit.Within(t, testkit.Patience), f.keyOrdered(1)), f.servers[0].direct()
	for _, k := range kinds {
		for _, body := range [][]byte{nil, bytes.Repeat([]byte{7}, size)} {
			if o := k.carrying(ctx, conn, body, grpc.MaxCallRecvMsgSize(2*size)); o.err != nil || o.server() != "node-1" {
				t.Errorf("%s of %d bytes: served by %q with error %v", k.name, len(body), o.server(), o.err)
			}
		}
	}
}

func TestReplyThatFitsTheServersLimitOnlyWhenCompressedPasses(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.before = []grpc.ServerOption{grpc.MaxSendMsgSize(1000)}
		f.start(2)
		ctx, conn := withUser(t.Context(), f.keyOrdered(1)), f.servers[0].direct()
		for _, k := range kinds {
			if o := k.carrying(ctx, conn, make([]byte, 5000), grpc.UseCompressor(gzip.Name)); o.err != nil || o.server() != "node-1" {
				t.Errorf("%s: served by %q with error %v", k.name, o.server(), o.err)
			}
		}
	})
}

func TestFieldsThatTheFirstServerDoesNotKnowPass(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.start(2)
		payload := new(testpb.Payload)
		payload.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "from a later release"))
		client := testpb.NewTestServiceClient(f.servers[0].direct())
		reply, err := client.UnaryCall(withUser(t.Context(), f.keyOrdered(1)), &testpb.SimpleRequest{Payload: payload})
		if !proto.Equal(reply, &testpb.SimpleResponse{ServerId: "node-1", Payload: payload}) {
			t.Errorf("got %v with error %v", reply, err)
		}
	})
}

// The service test.Notes has no generated code. Each method joins its requests, and signs that.

type note struct{ Text string }

type signedNote struct{ Text, Server string }

var noteStreams = []grpc.StreamDesc{
	{StreamName: "Out", ServerStreams: true},
	{StreamName: "In", ClientStreams: true},
	{StreamName: "Both", ServerStreams: true, ClientStreams: true},
}

func registerNotes(s *server) {
	service := grpc.ServiceDesc{ServiceName: "test.Notes", HandlerType: (*any)(nil), Streams: slices.Clone(noteStreams)}
	service.Methods = []grpc.MethodDesc{{MethodName: "One",
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			var request note
			if err := decode(&request); err != nil {
				return nil, err
			}
			return intercept(ctx, &request, &grpc.UnaryServerInfo{FullMethod: "/test.Notes/One"}, func(context.Context, any) (any, error) {
				return &signedNote{request.Text, s.name}, nil
			})
		}}}
	for i := range service.Streams {
		service.Streams[i].Handler = func(_ any, stream grpc.ServerStream) error {
			for text := ""; ; {
				var request note
				if err := stream.RecvMsg(&request); errors.Is(err, io.EOF) {
					return stream.SendMsg(&signedNote{text, s.name})
				} else if err != nil {
					return err
				}
				text += request.Text
			}
		}
	}
	s.grpc.RegisterService(&service, s)
}

func callNotes(ctx context.Context, conn *grpc.ClientConn, desc grpc.StreamDesc, text string, opts ...grpc.CallOption,
) (signedNote, error) {
	var reply signedNote
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &desc, "/test.Notes/"+desc.StreamName, opts...)
	if err != nil {
		return reply, err
	}
	if desc.ClientStreams {
		_ = stream.SendMsg(&note{text[:1]}) // The status says what went wrong.
		text = text[1:]
	}
	_ = stream.SendMsg(&note{text})
	_ = stream.CloseSend()
	err = stream.RecvMsg(&reply)
	return reply, err
}

func TestMessagesThatAreNotProtobufPassWithinTheServersLimit(t *testing.T) {
	for name, codec := range codecs {
		simulate(t, func(t *testing.T, f *fleet) {
			f.before, f.registerOthers = append(slices.Clone(codec.server), grpc.MaxRecvMsgSize(1000)), registerNotes
			f.start(2)
			ctx, conn := withUser(t.Context(), f.keyOrdered(1)), f.servers[0].direct()
			for _, desc := range append(noteStreams, grpc.StreamDesc{StreamName: "One"}) {
				for _, compressor := range compressors {
					reply, err := callNotes(ctx, conn, desc, "hello", codec.call, grpc.UseCompressor(compressor))
					if reply != (signedNote{"hello", "node-1"}) {
						t.Errorf("%s, %s, %s: got %v with error %v", desc.StreamName, name, compressor, reply, err)
					}
					_, err = callNotes(ctx, conn, desc, strings.Repeat("x", 2000), codec.call, grpc.UseCompressor(compressor))
					if status.Code(err) != codes.ResourceExhausted || desc.ClientStreams && !strings.Contains(err.Error(), "node: ") {
						t.Errorf("%s, %s, %s: a message over the limit gave %v", desc.StreamName, name, compressor, err)
					}
				}
			}
		})
	}
}

func TestClientStreamStaysIfForwardingWouldHideItsMessagesFromAnInterceptor(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		var checked string
		f.registerOthers = registerNotes
		f.before = []grpc.ServerOption{checkRequests(func(request any) error { checked += request.(*note).Text; return nil })}
		f.start(2)
		ctx := withUser(t.Context(), f.keyOrdered(1))
		reply, err := callNotes(ctx, f.servers[0].direct(), noteStreams[1], "hello", grpc.CallContentSubtype("json"))
		if reply != (signedNote{"hello", "node-0"}) || checked != "hello" {
			t.Errorf("got %v with error %v, and the interceptor saw %q", reply, err, checked)
		}
		wantLoggedOnce(t, f.servers[0], "/test.Notes/In", "wraps the stream")
	})
}

// A replyCodec can encode only replies, and takes that for granted.
type replyCodec struct{ jsonCodec }

func (replyCodec) Marshal(message any) ([]byte, error) { return json.Marshal(message.(*signedNote)) }

func TestCallStaysIfTheServersCodecCannotEncodeItsRequest(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.before, f.registerOthers = []grpc.ServerOption{grpc.ForceServerCodec(replyCodec{})}, registerNotes
		f.start(2)
		ctx := withUser(t.Context(), f.keyOrdered(1))
		for _, desc := range []grpc.StreamDesc{{StreamName: "One"}, noteStreams[0]} {
			reply, err := callNotes(ctx, f.servers[0].direct(), desc, "hello", grpc.CallContentSubtype("json"))
			if reply != (signedNote{"hello", "node-0"}) {
				t.Errorf("%s: got %v with error %v", desc.StreamName, reply, err)
			}
		}
		wantLoggedOnce(t, f.servers[0], "/test.Notes/One", "cannot encode", "note")
	})
}

// A oneWayCodec refuses to encode the test service's requests.
type oneWayCodec struct{ jsonCodec }

func (oneWayCodec) Marshal(message any) ([]byte, error) {
	if strings.HasSuffix(string(proto.MessageName(message.(proto.Message))), "Request") {
		return nil, errors.New("that is a request")
	}
	return json.Marshal(message)
}

func TestEveryKindOfCallStaysIfItsGeneratedRequestCannotBeEncoded(t *testing.T) {
	for _, k := range kinds {
		simulate(t, func(t *testing.T, f *fleet) {
			f.before = []grpc.ServerOption{grpc.ForceServerCodec(oneWayCodec{})}
			f.start(2)
			o := k.on(withUser(t.Context(), f.keyOrdered(1)), f.servers[0].direct(), grpc.CallContentSubtype("json"))
			if o.err != nil || o.server() != "node-0" {
				t.Errorf("%s: served by %q with error %v", k.name, o.server(), o.err)
			}
			wantLoggedOnce(t, f.servers[0], "cannot encode", "that is a request")
		})
	}
}

// The method test.Names/Echo takes and gives a namePart, whose fields are required.
type namePart = descriptorpb.UninterpretedOption_NamePart

func init() {
	part := new("." + string(proto.MessageName(new(namePart))))
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("names.proto"), Package: new("test"), Dependency: []string{"google/protobuf/descriptor.proto"},
		Service: []*descriptorpb.ServiceDescriptorProto{{
			Name:   new("Names"),
			Method: []*descriptorpb.MethodDescriptorProto{{Name: new("Echo"), InputType: part, OutputType: part}},
		}},
	}, protoregistry.GlobalFiles)
	if err == nil {
		err = protoregistry.GlobalFiles.RegisterFile(file)
	}
	if err != nil {
		panic(err)
	}
}

// A strictStream takes only replies of its method's type.
type strictStream struct{ grpc.ServerStream }

func (s strictStream) SendMsg(reply any) error {
	if _, isUsual := reply.(*namePart); !isUsual {
		return status.Errorf(codes.Internal, "the interceptor saw a %T", reply)
	}
	return s.ServerStream.SendMsg(reply)
}

func TestMessagesWithRequiredFieldsPassAsTheirOwnTypes(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		echo := grpc.StreamDesc{StreamName: "Echo", ClientStreams: true, Handler: func(s any, stream grpc.ServerStream) error {
			var part namePart
			if err := stream.RecvMsg(&part); err != nil {
				return err
			}
			part.NamePart = &s.(*server).name
			return stream.SendMsg(&part)
		}}
		f.registerOthers = func(s *server) {
			s.grpc.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Names", HandlerType: (*any)(nil), Streams: []grpc.StreamDesc{echo}}, s)
		}
		f.before = []grpc.ServerOption{grpc.StreamInterceptor(
			func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				return next(server, strictStream{stream})
			})}
		f.start(2)
		stream, err := f.servers[0].direct().NewStream(withUser(t.Context(), f.keyOrdered(1)), &echo, "/test.Names/Echo")
		testkit.Must(t, err)
		part := &namePart{NamePart: new("caller"), IsExtension: new(true)}
		testkit.Must(t, stream.SendMsg(part))
		if err := stream.RecvMsg(part); err != nil || part.GetNamePart() != "node-1" {
			t.Errorf("got %v with error %v", part, err)
		}
	})
}
