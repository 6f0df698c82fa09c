package consistenthash_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/grpchash/grpchash/internal/testkit"
)

// An envelope is a reply that is useless unless its caller has filled it in.
type envelope struct{ into proto.Message }

// An embedding passes for a protobuf message, but is not of that message's type.
type embedding struct{ *testpb.SimpleResponse }

type envelopeCodec struct{}

func init() { encoding.RegisterCodec(envelopeCodec{}) }

func (envelopeCodec) Name() string   { return "envelope" }
func (envelopeCodec) String() string { return "envelope" }

func (envelopeCodec) Marshal(v any) ([]byte, error) { return proto.Marshal(v.(proto.Message)) }

func (envelopeCodec) Unmarshal(data []byte, v any) error {
	switch reply := v.(type) {
	case *envelope:
		return proto.Unmarshal(data, reply.into)
	case func([]byte) error:
		return reply(data)
	default:
		return proto.Unmarshal(data, v.(proto.Message))
	}
}

type envelopeCodecV2 struct{}

func (envelopeCodecV2) Name() string { return "envelope" }

func (envelopeCodecV2) Marshal(v any) (mem.BufferSlice, error) {
	data, err := envelopeCodec{}.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (envelopeCodecV2) Unmarshal(data mem.BufferSlice, v any) error {
	return envelopeCodec{}.Unmarshal(data.Materialize(), v)
}

func TestHedgeWorksWithAnyCodec(t *testing.T) {
	descriptor := new(testpb.SimpleResponse).ProtoReflect().Descriptor()
	inEnvelope := func(m *testpb.SimpleResponse) any { return &envelope{m} }
	for name, tc := range map[string]struct {
		option grpc.CallOption
		reply  func(*testpb.SimpleResponse) any
	}{
		"ForceCodec":         {grpc.ForceCodec(envelopeCodec{}), inEnvelope},
		"ForceCodecV2":       {grpc.ForceCodecV2(envelopeCodecV2{}), inEnvelope},
		"CallCustomCodec":    {grpc.CustomCodecCallOption{Codec: envelopeCodec{}}, inEnvelope},
		"CallContentSubtype": {grpc.CallContentSubtype("envelope"), inEnvelope},
		"no pointer": {grpc.ForceCodec(envelopeCodec{}), func(m *testpb.SimpleResponse) any {
			return func(data []byte) error { return proto.Unmarshal(data, m) }
		}},
		"an embedded message": {grpc.EmptyCallOption{}, func(m *testpb.SimpleResponse) any { return &embedding{m} }},
		"a dynamic message":   {grpc.EmptyCallOption{}, func(*testpb.SimpleResponse) any { return dynamicpb.NewMessage(descriptor) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newHedgedFleet(t, "").connected()
				ctx, order := f.orderOf("key")
				contentTypes := make(chan []string, 2)
				for i, delay := range []time.Duration{time.Hour, time.Millisecond} {
					order[i].OnCall(func(ctx context.Context) error {
						contentTypes <- metadata.ValueFromIncomingContext(ctx, "content-type")
						select {
						case <-time.After(delay):
						case <-ctx.Done():
						}
						return nil
					})
				}
				response := new(testpb.SimpleResponse)
				reply := tc.reply(response)
				testkit.Must(t, f.conn.Invoke(ctx, testpb.TestService_UnaryCall_FullMethodName, &testpb.SimpleRequest{}, reply, tc.option))
				if dynamic, ok := reply.(*dynamicpb.Message); ok {
					proto.Merge(response, dynamic)
				}
				if first, second := <-contentTypes, <-contentTypes; response.GetServerId() != order[1].Addr || !slices.Equal(first, second) {
					t.Errorf("the reply is %v, and the content types are %q and %q; want one from %s", response, first, second, order[1].Addr)
				}
			})
		})
	}
}

// An appendingCodec adds to what its reply holds, as JSON's and vtprotobuf's codecs do.
type appendingCodec struct{}

func init() { encoding.RegisterCodec(appendingCodec{}) }

func (appendingCodec) Name() string                  { return "appending" }
func (appendingCodec) Marshal(v any) ([]byte, error) { return []byte(*v.(*string)), nil }

func (appendingCodec) Unmarshal(data []byte, v any) error {
	*v.(*string) += string(data)
	return nil
}

// newStallingFleet serves every method with the appending codec. Each copy of a call gets
// its number as its reply, but the first gets no status after that.
func newStallingFleet(t *testing.T, later ...grpc.DialOption) *timedFleet {
	f := newHedgedFleet(t, "", later...)
	var copies atomic.Int32
	for _, s := range f.servers {
		s.Kill()
		f.network.Serve(t, s.Addr, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			n := copies.Add(1)
			err := stream.SendMsg(new(fmt.Sprint(n)))
			if n == 1 {
				select {
				case <-time.After(slowTime):
				case <-stream.Context().Done():
				}
			}
			return err
		}))
	}
	return f.connected()
}

func TestWinnersReplyHasNothingOfTheLosers(t *testing.T) {
	for _, before := range []string{"", "copy "} {
		synctest.Test(t, func(t *testing.T) {
			f, reply := newStallingFleet(t), before
			testkit.Must(t, f.conn.Invoke(t.Context(), "/a.B/C", new(""), &reply, grpc.CallContentSubtype("appending")))
			if reply != before+"2" {
				t.Errorf("the reply is %q, want %q", reply, before+"2")
			}
		})
	}
}

func TestHedgeWorksWithACodecThatALaterInterceptorChooses(t *testing.T) {
	for _, option := range []grpc.CallOption{grpc.CallContentSubtype("appending"), grpc.ForceCodec(appendingCodec{})} {
		synctest.Test(t, func(t *testing.T) {
			choose := func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn,
				invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
			) error {
				return invoke(ctx, method, request, reply, cc, append(opts, option)...)
			}
			f, reply := newStallingFleet(t, grpc.WithChainUnaryInterceptor(choose)), ""
			if err := f.conn.Invoke(t.Context(), "/a.B/C", new(""), &reply); err != nil || reply != "2" {
				t.Errorf("with a %T, the reply is %q and the error is %v", option, reply, err)
			}
		})
	}
}
