// Package node is the server's side of the consistent_hash policy. It tells a
// server which keys are its own and when it loses one, and it passes calls for
// other keys to the servers that have them.
//
// There is no assigner. A [Node] dials its own fleet with the target and config
// that clients use, and so reads the same order of backends for each key. It serves
// a key if a call with that key could go to it now: as any of the key's owners, or
// standing in for those that are down.
//
// That is an affinity, not a lock. While servers see different lists or failures,
// two can hold one key, so state that must have one writer needs a version check
// where it is stored.
package node

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/grpclog"

	_ "github.com/grpchash/grpchash/balancer/consistenthash" // It registers the policy.
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/traffic"
)

// The causes for which a node ends a hold. Compare them to its [context.Cause] with [errors.Is].
var (
	// ErrNotServed says that calls with the key go to another backend, or to none.
	ErrNotServed = errors.New("node: this server does not serve the key")
	// ErrPaused says that the process stood still for so long that clients may have passed it.
	ErrPaused = errors.New("node: the process was paused, so another server may have served the key")
	// ErrClosed says that the node or its channel has closed.
	ErrClosed = errors.New("node: closed")
)

var logger = grpclog.Component("consistent-hash")

// A Node is one server's place in its fleet. It is safe for concurrent use.
type Node struct {
	conn *grpc.ClientConn
	id   string

	holds  *holdSet
	pauses *pauseDetector
	// instance is the policy instance that the node follows or last followed. It keeps the metrics.
	instance atomic.Pointer[policy.Balancer]

	// started ends once the first list has come, or is no longer worth waiting for.
	started     context.Context
	markStarted context.CancelFunc
	stop        context.CancelFunc
	running     sync.WaitGroup

	wasListed atomic.Bool
	logged    sync.Map // the formats of the errors that have been logged
}

// New returns the node of the server whose identity, or one of whose addresses, is
// id. The channel must dial that server's own fleet with the consistent_hash policy.
// The server need not be listening yet, nor listed. New does not block.
//
// Until [Node.Close], the node keeps the channel from going idle. It does so with
// one stream to "/grpchash.View/Find", which interceptors see but which is never sent.
func New(conn *grpc.ClientConn, id string) *Node {
	open, stop := context.WithCancel(context.Background())
	n := &Node{conn: conn, id: id, stop: stop}
	n.started, n.markStarted = context.WithTimeout(open, firstListTimeout)
	n.holds = newHoldSet(func(ended int) { n.count(traffic.HoldEnded, ended) })
	n.pauses = newPauseDetector(n.holds)
	if conn == nil {
		logger.Errorf("node %q: the channel is nil, so the node holds no key and forwards no call", id)
		n.Close()
		return n
	}
	n.running.Go(func() { n.holds.sweepUntil(open.Done()) })
	n.running.Go(func() { n.pauses.runUntil(open.Done()) })
	n.running.Go(func() {
		n.follow(open)
		n.shutDown()
	})
	return n
}

// Close ends every hold. From then on the server serves all its calls itself, and
// their holds have already ended. Calls that are being forwarded run on, so close
// the channel only when the server has stopped.
func (n *Node) Close() {
	n.shutDown()
	n.running.Wait()
}

func (n *Node) shutDown() {
	n.holds.close()
	n.markStarted()
	n.stop()
}

func (n *Node) count(event traffic.Event, times int) {
	if instance := n.instance.Load(); instance != nil {
		instance.Count(event, times)
	}
}

// logOnce logs an error, unless one with the same format has been logged.
func (n *Node) logOnce(format string, args ...any) {
	if _, done := n.logged.LoadOrStore(format, true); done {
		return
	}
	target := n.conn.Target()
	if parsed, err := url.Parse(target); err == nil {
		if _, hasPassword := parsed.User.Password(); hasPassword {
			target = parsed.Redacted()
		}
	}
	logger.Errorf("%q: node %q: %s", target, n.id, fmt.Sprintf(format, args...))
}
