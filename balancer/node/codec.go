package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grpchash/grpchash/internal/rpc"
)

// A hop must carry messages under whichever codec the server uses, and gRPC does not say
// which that is. It does encode with it on request, as a grpc.PreparedMsg, and it sends a
// PreparedMsg without any codec. So a request is encoded again by the server's own codec.
// A reply is decoded if it is protobuf, so that the server's interceptors see its usual
// type, and is otherwise passed on as bytes.

// An encoded is a message as it is on the wire.
type encoded struct{ data []byte }

// A codec is the codec of one hop.
type codec struct {
	incoming context.Context
	subtype  string
	failure  atomic.Pointer[error] // of encoding a request
}

func newCodec(incoming context.Context, md metadata.MD) *codec {
	c := &codec{incoming: incoming}
	const prefix = "application/grpc+"
	if types := md.Get("content-type"); len(types) > 0 && len(types[0]) > len(prefix) {
		c.subtype = types[0][len(prefix):]
	}
	return c
}

// Name returns the caller's content subtype, by which the next server chooses its codec.
func (c *codec) Name() string { return c.subtype }

func (c *codec) Marshal(message any) (mem.BufferSlice, error) {
	if m, ok := message.(*encoded); ok {
		return mem.BufferSlice{mem.SliceBuffer(m.data)}, nil
	}
	data, err := c.encodeAsServer(message)
	if err != nil {
		c.failure.Store(&err)
		return nil, err
	}
	return mem.BufferSlice{mem.SliceBuffer(data)}, nil
}

func (*codec) Unmarshal(data mem.BufferSlice, message any) error {
	switch m := message.(type) {
	case *encoded:
		m.data = data.Materialize()
		return nil
	case proto.Message:
		return proto.Unmarshal(data.Materialize(), m)
	default:
		return fmt.Errorf("node: cannot decode a forwarded call's reply into a %T", message)
	}
}

// encodeAsServer encodes a message with the codec that the server has for the incoming call.
func (c *codec) encodeAsServer(message any) (data []byte, err error) {
	defer func() {
		// A codec may decode types that it cannot encode, and need not check for them.
		if value := recover(); value != nil {
			err = fmt.Errorf("it panicked on a %T: %v", message, value)
		}
	}()
	var prepared grpc.PreparedMsg
	if err := prepared.Encode(streamWithContext{ctx: c.incoming}, message); err != nil {
		return nil, err
	}
	// The PreparedMsg itself cannot be sent on, since it may be compressed in a way that is not known here.
	buffers := reflect.ValueOf(&prepared).Elem().FieldByName("encodedData")
	if !buffers.IsValid() || buffers.Type() != reflect.TypeFor[mem.BufferSlice]() || buffers.Len() != 1 ||
		buffers.Index(0).Elem().Kind() != reflect.Slice {
		return nil, errors.New("this version of grpc-go is not supported")
	}
	return buffers.Index(0).Elem().Bytes(), nil
}

// sampleField is a field that no message declares. Only protobuf's binary form keeps it as it is.
var sampleField = protowire.AppendVarint(protowire.AppendTag(nil, protowire.LastReservedNumber, protowire.VarintType), 1)

// sampleOf returns an empty message to try a codec on. It is of another type if this one has required fields.
func sampleOf(messageType protoreflect.MessageType) proto.Message {
	if sample := messageType.New().Interface(); proto.CheckInitialized(sample) == nil {
		return sample
	}
	return new(emptypb.Empty)
}

// replyType returns the type to decode replies into, or nil if they must stay encoded. The types may be nil.
func (c *codec) replyType(types *messageTypes) protoreflect.MessageType {
	if types == nil {
		return nil
	}
	sample := sampleOf(types.reply)
	sample.ProtoReflect().SetUnknown(sampleField)
	if data, err := c.encodeAsServer(sample); err != nil || !bytes.Equal(data, sampleField) {
		return nil
	}
	return types.reply
}

// forCaller returns a reply as the server can send it.
func forCaller(reply any, forward *rpc.Forward) (any, error) {
	if _, isEncoded := reply.(*encoded); !isEncoded {
		return reply, nil
	}
	prepared := new(grpc.PreparedMsg)
	if err := prepared.Encode(streamWithContext{ctx: forward.Context()}, reply); err != nil {
		return nil, err
	}
	return prepared, nil
}

// messageTypes are the generated types of a method's messages.
type messageTypes struct{ request, reply protoreflect.MessageType }

// typesOf returns nil if protobuf's registry lacks the method.
func typesOf(fullMethod string) *messageTypes {
	name := strings.ReplaceAll(strings.TrimPrefix(fullMethod, "/"), "/", ".")
	descriptor, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	method, ok := descriptor.(protoreflect.MethodDescriptor)
	if !ok {
		return nil
	}
	request, _ := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	reply, _ := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
	if request == nil || reply == nil {
		return nil
	}
	return &messageTypes{request: request, reply: reply}
}

// ifRequestIs returns t, or nil if the request shows that the server has types of its own.
func (t *messageTypes) ifRequestIs(request any) *messageTypes {
	if t == nil || reflect.TypeOf(request) != reflect.TypeOf(t.request.Zero().Interface()) {
		return nil
	}
	return t
}
