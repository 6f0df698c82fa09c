package interop

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestKeyFromRequestFields(t *testing.T) {
	servers := testkit.StartServers(t, 5)
	model := modelOf(servers...)
	c := dial(t, `{"fields":["payload.body"],"methods":[{"name":"/grpc.testing.TestService/UnaryCall",
		"fields":["response_status.message","responseSize","fill_username","response_type"]}]}`,
		testkit.EndpointsOf(servers...), consistenthash.DialOptions()...)
	for _, key := range sampleKeys[:30] {
		request := &testpb.SimpleRequest{ResponseStatus: &testpb.EchoStatus{Message: key}, ResponseSize: -42, FillUsername: true}
		response, err := testpb.NewTestServiceClient(c).UnaryCall(t.Context(), request)
		if want := model.Owner(key + "-42trueCOMPRESSABLE"); response.GetServerId() != want {
			t.Fatalf("the unary call reached %q, %v; want %s", response.GetServerId(), err, want)
		}
		if got := c.openStream(t.Context(), []byte(key)); got != model.Owner(key) {
			t.Fatalf("the stream reached %s, want %s", got, model.Owner(key))
		}
		if got := c.openDuplex(consistenthash.WithKey(t.Context(), key)); got != model.Owner(key) {
			t.Fatalf("WithKey did not replace the fields: reached %s", got)
		}
	}
}

func TestUnusableFieldsFailTheCallAndSayWhatToDo(t *testing.T) {
	list := testkit.EndpointsOf(testkit.StartServer(t))
	for config, want := range map[string]string{
		`{"fields":["payload.id"]}`: `grpc.testing.Payload has no field "id"; correct the path`,
		`{"fields":["payload"]}`:    "is a message; choose a single string",
	} {
		c := dial(t, config, list, consistenthash.DialOptions()...)
		_, err := c.call("")
		wantError(t, err, codes.Internal, want)
		_, err = testpb.NewTestServiceClient(c).StreamingOutputCall(t.Context(), &testpb.StreamingOutputCallRequest{})
		wantError(t, err, codes.Internal, want)
	}

	const config = `{"fields":["payload.body"]}`
	_, err := testpb.NewTestServiceClient(dial(t, config, list, consistenthash.DialOptions()...)).FullDuplexCall(t.Context())
	wantError(t, err, codes.Internal, "client-streaming", "use consistenthash.WithKey")
	_, err = dial(t, config, list).call("")
	wantError(t, err, codes.Internal, "pass consistenthash.DialOptions()")
}

func TestStreamThatWaitsForItsRequest(t *testing.T) {
	server := testkit.StartServer(t)
	c := dial(t, `{"fields":["payload.body"]}`, testkit.EndpointsOf(server), consistenthash.DialOptions()...)
	finished := make(chan error, 2)
	open := func(ctx context.Context) (grpc.ClientStream, <-chan error) {
		stream, err := c.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true},
			testpb.TestService_StreamingOutputCall_FullMethodName, grpc.OnFinish(func(err error) { finished <- err }))
		if err != nil || stream.Context().Err() != nil || stream.Trailer() != nil {
			t.Fatalf("got %v, %v", stream, err)
		}
		received := make(chan error)
		go func() { received <- stream.RecvMsg(new(testpb.StreamingOutputCallResponse)) }()
		return stream, received
	}

	abandoned, cancel := context.WithCancel(t.Context())
	stream, received := open(abandoned)
	cancel()
	wantError(t, <-received, codes.Canceled)
	wantError(t, <-finished, codes.Canceled)
	wantError(t, stream.SendMsg(&testpb.StreamingOutputCallRequest{}), codes.Canceled)

	stream, received = open(t.Context())
	testkit.Must(t, stream.SendMsg(&testpb.StreamingOutputCallRequest{}))
	if err := <-received; err != nil {
		t.Errorf("a RecvMsg that came before SendMsg gave %v", err)
	}
}

func TestRetriedStreamKeepsItsKeyWhenTheRequestIsReused(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 3))
	c := dialRetrying(t, `{"fields":["payload.body"],"retryElsewhere":true}`, 2, testkit.EndpointsOf(servers...))
	reused := make(chan struct{})
	servers[0].OnCall(func(context.Context) error { <-reused; return status.Error(codes.Unavailable, "overloaded") })

	var route consistenthash.Route
	request := &testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: []byte("key")}}
	stream, err := testpb.NewTestServiceClient(c).StreamingOutputCall(t.Context(), request, consistenthash.ReportRoute(&route))
	request.Payload.Body = []byte("another")
	close(reused)
	testkit.Must(t, err)
	if got := c.firstResponse(stream.Recv()); got != servers[1].Addr || route.Key != "key" {
		t.Errorf("the retry reached %s by %+v", got, route)
	}
}
