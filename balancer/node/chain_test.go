package node

import (
	"reflect"
	"testing"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
)

// A release of gRPC that renames its links must not have forwarding skip an interceptor.
func TestAnyFunctionOfGRPCsOwnCountsAsALinkToAnInterceptor(t *testing.T) {
	if !isAnotherInterceptor(reflect.ValueOf(grpc.NewServer)) {
		t.Error("a function of gRPC's own counts as a method's handler")
	}
	if isAnotherInterceptor(reflect.ValueOf(testpb.TestService_ServiceDesc.Streams[0].Handler)) {
		t.Error("a generated handler counts as a link")
	}
}
