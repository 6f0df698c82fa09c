package node_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestOwnerServesPythonsCalls(t *testing.T) {
	if exec.Command("python3", "-c", "import grpc").Run() != nil {
		testkit.Missing(t, "Python's grpcio", "pip install grpcio==1.86.1, for the python3 on PATH")
	}
	f := &fleet{t: t, config: patient, key: keyFromHeader}
	f.onCall = func(ctx context.Context, s *server) error {
		if keyFromHeader(ctx, nil) != "refused" {
			return nil
		}
		_ = grpc.SetTrailer(ctx, metadata.Pairs("refused-by", s.name))
		refusal, _ := status.New(codes.Aborted, "no").WithDetails(&testpb.Payload{Body: []byte("detail")})
		return refusal.Err()
	}
	f.start(3)
	var addresses []string
	for _, s := range f.servers {
		addresses = append(addresses, s.address)
	}
	keys := testkit.Keys(20)
	args := append([]string{"testdata/client.py", "ipv4:" + strings.Join(addresses, ","), "refused"}, keys...)
	python := exec.CommandContext(t.Context(), "python3", args...)
	python.Stderr = t.Output()
	got, err := python.Output()
	testkit.Must(t, err)

	encode := func(message proto.Message) []byte {
		data, err := proto.Marshal(message)
		testkit.Must(t, err)
		return data
	}
	view, payload := f.view(f.list), &testpb.Payload{Body: []byte("hi")}
	var want strings.Builder
	want.WriteString(strings.Repeat("refused "+view.Route("refused").Backend+" ABORTED no True\n", len(kinds)))
	for _, key := range keys {
		owner, streamed := view.Route(key).Backend, encode(&testpb.StreamingOutputCallResponse{Payload: payload})
		fmt.Fprintf(&want, "%s %s %x\n", key, owner, encode(&testpb.SimpleResponse{ServerId: owner, Payload: payload}))
		fmt.Fprintf(&want, "%s %s %x %x\n", key, owner, streamed, streamed)
		fmt.Fprintf(&want, "%s %s %x\n", key, owner, encode(&testpb.StreamingInputCallResponse{AggregatedPayloadSize: 4}))
		fmt.Fprintf(&want, "%s %s %x %x\n", key, owner, streamed, streamed)
	}
	if strings.ReplaceAll(string(got), "\r", "") != want.String() || f.forwarded() == 0 {
		t.Errorf("%d calls were forwarded, and Python printed\n%s\nwant\n%s", f.forwarded(), got, &want)
	}
	t.Logf("%d of %d calls were forwarded", f.forwarded(), len(kinds)*(len(keys)+1))
}
