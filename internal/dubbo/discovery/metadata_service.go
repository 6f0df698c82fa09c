package discovery

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/internal/hostport"
)

const (
	metadataMethod         = "/org.apache.dubbo.metadata.MetadataServiceV2/GetMetadataInfo"
	metadataServiceVersion = "2.0.0"
	// maxMetadataSize is twice the largest message that Dubbo sends by default.
	maxMetadataSize = 16 << 20
)

// metadataSchema has the field numbers of Dubbo's MetadataInfoV2, and the names
// that the same data has in a registry's JSON. Generated code would register
// its types for the whole program, and clash with dubbo-go's.
const metadataSchema = `name: "metadata.proto" syntax: "proto3"
message_type {
  name: "Metadata"
  field {name: "revision" number: 2 type: TYPE_STRING}
  field {name: "services" number: 3 label: LABEL_REPEATED type_name: "ServicesEntry"}
  nested_type {
    name: "ServicesEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type_name: "Service"}
  }
}
message_type {
  name: "Service"
  field {name: "name" number: 1 type: TYPE_STRING}
  field {name: "group" number: 2 type: TYPE_STRING}
  field {name: "version" number: 3 type: TYPE_STRING}
  field {name: "protocol" number: 4 type: TYPE_STRING}
  field {name: "port" number: 5 type: TYPE_INT32}
  field {name: "path" number: 6 type: TYPE_STRING}
  field {name: "params" number: 7 label: LABEL_REPEATED type_name: "ParamsEntry"}
  nested_type {
    name: "ParamsEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type: TYPE_STRING}
  }
}`

var metadataType = sync.OnceValues(func() (protoreflect.MessageDescriptor, error) {
	var schema descriptorpb.FileDescriptorProto
	if err := prototext.Unmarshal([]byte(metadataSchema), &schema); err != nil {
		return nil, err
	}
	file, err := protodesc.NewFile(&schema, nil)
	if err != nil {
		return nil, err
	}
	return file.Messages().ByName("Metadata"), nil
})

// callMetadataService returns a provider's entries for the named service.
func callMetadataService(ctx context.Context, address string, opts resolver.BuildOptions, rev revisionKey, name string) ([]service, error) {
	replyType, err := metadataType()
	if err != nil {
		return nil, err
	}
	conn, err := dialLikeChannel(address, opts)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, groupHeader, rev.application, versionHeader, metadataServiceVersion)
	reply := dynamicpb.NewMessage(replyType)
	// A MetadataRequest, like a StringValue, is one string in field 1.
	if err := conn.Invoke(ctx, metadataMethod, wrapperspb.String(rev.name), reply, grpc.MaxCallRecvMsgSize(maxMetadataSize)); err != nil {
		return nil, err
	}
	if reply.Get(replyType.Fields().ByName("revision")).String() != rev.name {
		return nil, errors.New("it does not have the revision that it registered")
	}
	data, err := protojson.Marshal(reply)
	if err != nil {
		return nil, err
	}
	return parseMetadata(data, name)
}

// dialLikeChannel reaches a provider with the channel's transport credentials,
// dialer and authority. A resolver cannot see whether the channel may use a proxy.
func dialLikeChannel(address string, options resolver.BuildOptions) (*grpc.ClientConn, error) {
	credentials := cmp.Or(options.DialCreds, insecure.NewCredentials())
	if options.CredsBundle != nil {
		credentials = options.CredsBundle.TransportCredentials()
	}
	authority := cmp.Or(hostport.Endpoint(address, options).Addresses[0].ServerName, options.Authority)
	target := url.URL{Scheme: "passthrough", Path: "/" + address}
	return grpc.NewClient(target.String(), grpc.WithTransportCredentials(credentials), grpc.WithAuthority(authority),
		grpc.WithContextDialer(options.Dialer), grpc.WithNoProxy())
}
