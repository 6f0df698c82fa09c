//go:build unix

package node_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestStoppedProcessHasEndedItsHoldsBeforeItHandlesAnotherCall(t *testing.T) {
	t.Parallel()
	address, standIn := testkit.FreeAddress(t), testkit.StartServer(t)
	self, err := os.Executable()
	testkit.Must(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), serverVariable+"="+address)
	process := testkit.Start(t, cmd)

	f := &fleet{t: t, config: `{}`, list: []resolver.Endpoint{testkit.NamedAt("node-0", address), testkit.NamedAt("node-1", standIn.Addr)}}
	f.servers = []*server{{fleet: f, name: "node-0", address: address}}
	direct, client := f.servers[0].direct(), f.client(`{}`)
	keys := testkit.Keys(50)
	wantAnswer := func(ctx context.Context, conn *grpc.ClientConn, key, want string) error {
		answer, err := testkit.Call(withUser(ctx, key), conn)
		return testkit.ContainsAll(fmt.Sprint(answer, err), want)
	}
	process.Await(t, func() error { return wantAnswer(t.Context(), client, f.keyOrdered(0), "held") })
	for _, key := range keys {
		testkit.Eventually(t, "a hold on "+key, func() error { return wantAnswer(t.Context(), direct, "direct-"+key, "held") })
	}

	testkit.Must(t, process.Cmd.Process.Signal(syscall.SIGSTOP))
	stopped := time.Now()
	testkit.Eventually(t, "the client passing the server", func() error {
		return wantAnswer(testkit.Within(t, 100*time.Millisecond), client, f.keyOrdered(0), standIn.Addr)
	})
	t.Logf("the client passed the server after %v", time.Since(stopped))

	// These calls are in the socket when the process wakes, and race with its timers.
	var sent, answered sync.WaitGroup
	for _, key := range keys {
		sent.Add(1)
		answered.Go(func() {
			ctx := withUser(testkit.Within(t, testkit.Patience), "direct-"+key)
			stream, err := direct.NewStream(ctx, new(grpc.StreamDesc), unaryMethod)
			if err == nil {
				err = stream.SendMsg(new(testpb.SimpleRequest))
			}
			sent.Done()
			var reply testpb.SimpleResponse
			if err == nil {
				err = stream.RecvMsg(&reply)
			}
			if reply.GetServerId() != node.ErrPaused.Error() {
				t.Errorf("the first call with %s after the pause found %q, with error %v", key, reply.GetServerId(), err)
			}
		})
	}
	sent.Wait()
	testkit.Must(t, process.Cmd.Process.Signal(syscall.SIGCONT))
	answered.Wait()
	testkit.Eventually(t, "a new hold", func() error { return wantAnswer(t.Context(), direct, "direct-"+keys[0], "held") })
}
