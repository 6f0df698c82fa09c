package consistenthash

import (
	"cmp"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A replyKind is what it takes to make another reply like the caller's.
type replyKind struct {
	goType  reflect.Type             // nil for a nil reply
	message protoreflect.MessageType // nil unless it is a protobuf message
	// before is a shallow copy of what any other pointer held when the call began.
	before reflect.Value
}

func kindOf(reply any) replyKind {
	kind := replyKind{goType: reflect.TypeOf(reply)}
	if message, ok := reply.(proto.Message); ok {
		kind.message = message.ProtoReflect().Type()
	} else if pointer := reflect.ValueOf(reply); pointer.Kind() == reflect.Pointer && !pointer.IsNil() {
		kind.before = reflect.New(kind.goType.Elem()).Elem()
		kind.before.Set(pointer.Elem())
	}
	return kind
}

// A spareReply takes the answer to a hedge. For a protobuf message, or a reply that was
// empty, that is decoded into a new one of its type. Any other reply may hold things that
// its codec needs and that cannot be copied, so the answer's bytes are kept, and decoded
// into the caller's reply if the hedge wins.
type spareReply struct {
	value  any           // for gRPC and later interceptors
	codec  *keepingCodec // nil unless the bytes are kept
	before reflect.Value // as in [replyKind]
}

func newSpareReply(kind replyKind, opts []grpc.CallOption) *spareReply {
	if kind.message != nil {
		// A struct that embeds a message passes for one, but is of another type.
		if message := kind.message.New().Interface(); reflect.TypeOf(message) == kind.goType {
			return &spareReply{value: message}
		}
	}
	spare := &spareReply{before: kind.before}
	if !kind.before.IsValid() || !kind.before.IsZero() {
		spare.codec = codecOf(opts)
	}
	if kind.goType != nil && kind.goType.Kind() == reflect.Pointer {
		spare.value = reflect.New(kind.goType.Elem()).Interface()
	}
	return spare
}

func (r *spareReply) options() []grpc.CallOption {
	if r.codec == nil {
		return nil
	}
	return []grpc.CallOption{grpc.ForceCodec(r.codec)}
}

func (r *spareReply) copyTo(reply any) error {
	message, isMessage := r.value.(proto.Message)
	switch {
	case r.codec == nil && isMessage:
		proto.Reset(reply.(proto.Message))
		proto.Merge(reply.(proto.Message), message)
	case r.codec != nil && r.codec.received:
		// The first copy may have had its message but no status, and some codecs add to what they find.
		if r.before.IsValid() {
			reflect.ValueOf(reply).Elem().Set(r.before)
		}
		if err := r.codec.real.Unmarshal(r.codec.kept, reply); err != nil {
			return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
		}
	case r.value != nil && !reflect.ValueOf(reply).IsNil():
		// The reply was empty, or a later interceptor gave the answer itself or forced another codec.
		reflect.ValueOf(reply).Elem().Set(reflect.ValueOf(r.value).Elem())
	}
	return nil
}

// A keepingCodec encodes as a call's real codec does, but only keeps what it is to decode.
type keepingCodec struct {
	real bytesCodec
	name string // "" leaves the content type as the call's other options have it

	kept     []byte
	received bool
}

type bytesCodec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

func (c *keepingCodec) Name() string                  { return c.name }
func (c *keepingCodec) Marshal(v any) ([]byte, error) { return c.real.Marshal(v) }

func (c *keepingCodec) Unmarshal(data []byte, _ any) error {
	c.kept, c.received = data, true
	return nil
}

// codecOf wraps the codec that gRPC chooses for a call with these options. It returns nil if there is none.
func codecOf(opts []grpc.CallOption) *keepingCodec {
	var forced *keepingCodec
	var subtype string
	for _, opt := range opts {
		switch o := opt.(type) {
		case grpc.ForceCodecV2CallOption:
			forced = &keepingCodec{real: codecV2{o.CodecV2}, name: o.CodecV2.Name()}
		case grpc.ForceCodecCallOption:
			forced = &keepingCodec{real: o.Codec, name: o.Codec.Name()}
		case grpc.CustomCodecCallOption:
			forced = &keepingCodec{real: o.Codec}
		case grpc.ContentSubtypeCallOption:
			subtype = o.ContentSubtype
		}
	}
	if forced != nil {
		return forced
	}
	registered := cmp.Or(subtype, "proto")
	if codec := encoding.GetCodec(registered); codec != nil {
		return &keepingCodec{real: codec}
	}
	if codec := encoding.GetCodecV2(registered); codec != nil {
		return &keepingCodec{real: codecV2{codec}}
	}
	return nil
}

// A codecV2 makes a [bytesCodec] of gRPC's newer kind of codec.
type codecV2 struct{ codec encoding.CodecV2 }

func (c codecV2) Marshal(v any) ([]byte, error) {
	data, err := c.codec.Marshal(v)
	if err != nil {
		return nil, err
	}
	defer data.Free()
	return data.Materialize(), nil
}

func (c codecV2) Unmarshal(data []byte, v any) error {
	return c.codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(data)}, v)
}
