package node

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// requestReader returns a function that reads a client stream's next request, or nil if
// the requests cannot be read without the handler. The types may be nil.
func requestReader(stream grpc.ServerStream, types *messageTypes) func() (any, error) {
	if types != nil {
		return func() (any, error) {
			request := types.request.New().Interface()
			return request, stream.RecvMsg(request)
		}
	}
	if r := newWireReader(stream); r != nil {
		return r.next
	}
	return nil
}

// A wireReader reads messages of an unknown type, which no codec could be asked to decode.
type wireReader struct {
	transport  transportStream
	compressor encoding.Compressor // nil if the caller uses none
	limit      int64               // the server's MaxRecvMsgSize
}

// transportStream is the part of gRPC's own grpc.ServerTransportStream that reads.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// newWireReader returns nil unless the stream is gRPC's own. Reading from under an
// interceptor's wrapper would pass on messages that it might have refused.
func newWireReader(stream grpc.ServerStream) *wireReader {
	value := reflect.Indirect(reflect.ValueOf(stream))
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != "google.golang.org/grpc" {
		return nil
	}
	limit := value.FieldByName("maxReceiveMessageSize")
	transport, canRead := grpc.ServerTransportStreamFromContext(stream.Context()).(transportStream)
	if !limit.CanInt() || !canRead {
		return nil
	}
	r := &wireReader{transport: transport, limit: min(limit.Int(), math.MaxInt32)}
	if name := transport.RecvCompress(); name != "" && name != encoding.Identity {
		if r.compressor = encoding.GetCompressor(name); r.compressor == nil {
			return nil
		}
	}
	return r
}

// next reads a flag that says whether the message is compressed, its length, and the message.
func (r *wireReader) next() (any, error) {
	var header [5]byte
	if err := r.transport.ReadMessageHeader(header[:]); err != nil {
		return nil, err
	}
	length := int64(binary.BigEndian.Uint32(header[1:]))
	if length > r.limit {
		return nil, r.tooLarge()
	}
	buffers, err := r.transport.Read(int(length))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, status.Error(codes.Internal, "node: the stream ended in the middle of a message")
	} else if err != nil {
		return nil, err
	}
	defer buffers.Free()
	switch flag := header[0]; {
	case flag == 0:
		return &encoded{buffers.Materialize()}, nil
	case flag == 1 && r.compressor != nil:
		return r.decompress(buffers.Materialize())
	default:
		return nil, status.Errorf(codes.Internal, "node: a message has the compression flag %d, which its stream does not allow", flag)
	}
}

func (r *wireReader) decompress(data []byte) (any, error) {
	plain, err := r.compressor.Decompress(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(plain, r.limit+1))
	}
	if err != nil {
		return nil, status.Errorf(codes.Internal, "node: cannot decompress a message: %v", err)
	}
	if int64(len(data)) > r.limit {
		return nil, r.tooLarge()
	}
	return &encoded{data}, nil
}

func (r *wireReader) tooLarge() error {
	return status.Errorf(codes.ResourceExhausted, "node: received a message larger than the server's limit of %d bytes", r.limit)
}
