package nacos

import (
	"syscall"
	"testing"
	"time"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestAServerFallsSilent(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	a, b, _ := threeServers(t)
	r.put("cart", a, "")
	client := r.dial("cart", checkEvery(50*time.Millisecond), giveUpAfter(500*time.Millisecond))
	client.awaitBackends(a)

	testkit.Must(t, r.process.Cmd.Process.Signal(syscall.SIGSTOP))
	client.awaitReport("nacos: ")
	_, err := testkit.Call(testkit.WithArgs(t.Context(), "key"), client.conn)
	testkit.Must(t, err)

	testkit.Must(t, r.process.Cmd.Process.Signal(syscall.SIGCONT))
	r.put("cart", b, "")
	client.awaitBackends(a, b)
}
