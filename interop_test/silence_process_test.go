//go:build unix

package interop

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// childVariable is set in a process that plays the other part of a test.
const childVariable = "GRPCHASH_TEST_CHILD"

// A childProcess is this test binary, running the same test with childVariable set.
type childProcess struct {
	t       *testing.T
	process *os.Process
	output  *bufio.Reader
}

func startChild(t *testing.T, value string) *childProcess {
	command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), childVariable+"="+value)
	command.Stderr = os.Stderr
	_, err := command.StdinPipe() // It closes if this process dies.
	testkit.Must(t, err)
	output, err := command.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return &childProcess{t: t, process: command.Process, output: bufio.NewReader(output)}
}

func (p *childProcess) readLine() string {
	p.t.Helper()
	line, err := p.output.ReadString('\n')
	testkit.Must(p.t, err)
	return strings.TrimSpace(line)
}

// freeze returns once the process has stopped.
func (p *childProcess) freeze() {
	p.t.Helper()
	testkit.Must(p.t, p.process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(p.process.Pid, nil, syscall.WUNTRACED, nil)
	testkit.Must(p.t, err)
}

func (p *childProcess) thaw() {
	p.t.Helper()
	testkit.Must(p.t, p.process.Signal(syscall.SIGCONT))
}

func TestFrozenProcessLosesItsKeysUntilItThaws(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		fmt.Println(testkit.StartServer(t).Addr)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	child := startChild(t, "server")
	owner, other := child.readLine(), testkit.StartServer(t).Addr
	order := inRingOrder(t, "key", []*testkit.Server{{Addr: "first:1"}, {Addr: "second:1"}})
	list := []resolver.Endpoint{testkit.NamedAt(order[0].Addr, owner), testkit.NamedAt(order[1].Addr, other)}
	c := dialWith(t, defaults, list, defaultBackoff).awaitReady(2)
	timeUntilCallsReach := func(want string) time.Duration {
		began := time.Now()
		testkit.Eventually(t, "calls to reach "+want, func() error {
			if got, err := callWithin(testkit.WithArgs(t.Context(), "key"), c.ClientConn, 100*time.Millisecond); got != want {
				return fmt.Errorf("one reached %q: %w", got, err)
			}
			return nil
		})
		return time.Since(began)
	}
	timeUntilCallsReach(owner)

	child.freeze()
	t.Logf("calls failed for %v", timeUntilCallsReach(other))
	if b := c.backend(order[0].Addr); b.Silences == 0 {
		t.Errorf("the backend is %+v", b)
	}
	child.thaw()
	t.Logf("its keys were home %v after its thaw", timeUntilCallsReach(owner))
}

// The client is stopped at the worst moment: it has asked every server, and the
// answers come while it cannot read them.
func TestPauseOfTheClientDoesNotDropEveryConnection(t *testing.T) {
	if addresses := os.Getenv(childVariable); addresses != "" {
		callEachAndReportSilences(t, strings.Split(addresses, ","))
		return
	}
	const backends = 4
	var asked atomic.Int32
	paused, answerAsks := context.WithCancel(t.Context())
	defer answerAsks()
	overdue, answerCalls := context.WithCancel(t.Context())
	defer answerCalls()
	var addresses []string
	for range backends {
		listener := answerHolder{Listener: testkit.Listen(t, "127.0.0.1:0"), asked: &asked, until: paused.Done()}
		server := testkit.StartServerOn(t, listener, listener.Addr().String(), noAcknowledgements)
		server.OnCall(func(context.Context) error { <-overdue.Done(); return nil })
		addresses = append(addresses, server.Addr)
	}
	child := startChild(t, strings.Join(addresses, ","))
	testkit.Eventually(t, "an ask at each server", func() error {
		if got := asked.Load(); got < backends {
			return fmt.Errorf("%d have come", got)
		}
		return nil
	})

	child.freeze()
	answerAsks()
	time.Sleep(2 * time.Second) // This is the pause, which outlasts silenceTimeout.
	child.thaw()
	answerCalls()
	// A busy machine may keep one server from answering in time, but not all.
	var silences int
	_, err := fmt.Sscan(child.readLine(), &silences)
	testkit.Must(t, err)
	t.Logf("%d of %d connections were taken for silent", silences, backends)
	if silences >= backends {
		t.Fail()
	}
}

// An answerHolder is a listener whose connections hold back the answer to the watchdog's ask.
type answerHolder struct {
	net.Listener
	asked *atomic.Int32
	until <-chan struct{}
}

func (l answerHolder) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &answerHoldingConn{Conn: conn, holder: l}, err
}

type answerHoldingConn struct {
	net.Conn
	holder           answerHolder
	acknowledgements int // of SETTINGS frames; the first is part of the greeting
}

func (c *answerHoldingConn) Write(p []byte) (int, error) {
	c.acknowledgements += strings.Count(string(p), "\x00\x00\x00\x04\x01\x00\x00\x00\x00")
	if c.acknowledgements > 1 {
		c.holder.asked.Add(1)
		<-c.holder.until
	}
	return c.Conn.Write(p)
}

func callEachAndReportSilences(t *testing.T, addresses []string) {
	var list []resolver.Endpoint
	for _, address := range addresses {
		list = append(list, testkit.EndpointAt(address))
	}
	c := dialWith(t, defaults, list).awaitReady(len(list))
	var calls sync.WaitGroup
	for _, address := range addresses {
		calls.Go(func() {
			if _, err := testkit.Call(consistenthash.WithBackend(t.Context(), address), c.ClientConn); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	var silences uint64
	for _, b := range c.snapshot().Backends {
		silences += b.Silences
	}
	fmt.Println(silences)
}
