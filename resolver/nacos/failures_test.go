package nacos

import (
	"fmt"
	"strings"
	"testing"
	"time"

	nacospb "github.com/nacos-group/nacos-sdk-go/v2/api/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

func TestTheLastListOutlivesARestart(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	a, b, c := threeServers(t)
	r.put("cart", a, "")
	r.put("cart", b, "")
	// The two targets differ so that their snapshots do.
	patient := r.dial("cart", holdFor(time.Hour))
	hasty := r.dial("cart?namespace=public", holdFor(100*time.Millisecond))
	patient.awaitBackends(a, b)
	hasty.awaitBackends(a, b)

	r.process.Kill()
	patient.awaitReport("nacos: ", "cannot connect")
	patient.awaitBackends(a, b)

	r.start()
	patient.awaitReport("lost registrations")
	r.put("cart", c, "")
	patient.awaitBackends(a, b, c)
	hasty.awaitBackends(c)
}

func TestAnotherServerIsTried(t *testing.T) {
	t.Parallel()
	r, stopped, a := startRegistry(t), startRegistry(t), testkit.StartServer(t).Addr
	stopped.process.Kill()
	r.put("cart", a, "")
	for range 5 {
		dial(t, "nacos://"+stopped.addr+","+r.addr+"/cart").awaitBackends(a)
	}
}

func TestASilentServer(t *testing.T) {
	t.Parallel()
	port := freePorts(t)
	testkit.Listen(t, fmt.Sprint("127.0.0.1:", port+1000))
	target := fmt.Sprint("nacos://127.0.0.1:", port, "/cart")
	_, r := watchtest.Build(t, NewBuilder(), target)
	r.Close() // returns in mid-connection
	dial(t, target, giveUpAfter(often)).awaitFailure("cannot connect", fmt.Sprint(port+1000))
}

func TestAServerThatIsNotNacos(t *testing.T) {
	t.Parallel()
	port := freePorts(t)
	testkit.StartServerAt(t, fmt.Sprint("127.0.0.1:", port+1000))
	dial(t, fmt.Sprint("nacos://127.0.0.1:", port, "/cart")).awaitFailure("code = Unavailable", "the gRPC port of", "unknown service")
}

// refusingStreams answers each request, but ends the server's own stream with a status.
func refusingStreams(_ any, stream grpc.ServerStream) error {
	if method, _ := grpc.MethodFromServerStream(stream); strings.HasSuffix(method, "BiStream") {
		return status.Error(codes.ResourceExhausted, "too many clients")
	}
	var request nacospb.Payload
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	if request.GetMetadata().GetType() != "ServerCheckRequest" {
		<-stream.Context().Done()
	}
	return stream.SendMsg(new(connection).acknowledgement("ServerCheck", ""))
}

func TestTheRegistrysStatusIsNotTheCalls(t *testing.T) {
	t.Parallel()
	port := freePorts(t)
	testkit.StartServerAt(t, fmt.Sprint("127.0.0.1:", port+1000), grpc.UnknownServiceHandler(refusingStreams))
	client := dial(t, fmt.Sprint("nacos://127.0.0.1:", port, "/cart"))
	if text := client.awaitFailure("too many clients"); !strings.HasPrefix(text, "rpc error: code = Unavailable") {
		t.Errorf("got %s, want UNAVAILABLE", text)
	}
}
