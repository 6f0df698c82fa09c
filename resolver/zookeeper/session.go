package zookeeper

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// connectTimeout bounds a name lookup, and each attempt to open a session.
	connectTimeout = 5 * time.Second
	// maxReplySize fits a listing of as many providers as a ring can hold.
	maxReplySize = 64 << 20
	// maxPathLength leaves room to send a path twice in one request.
	maxPathLength  = 16 << 10
	maxRequestSize = 4 * maxPathLength
)

// A session is a ZooKeeper session that ends with its one connection.
//
// Left to reconnect, the zk package never looks a host up again, queues
// requests meanwhile, and is turned away for good by a server that has lost its
// data. So it gets one socket, and callers open a new session after a failure.
type session struct {
	*zk.Conn
	// ctx ends, with the cause, when the connection fails or the session is closed.
	ctx    context.Context
	cancel context.CancelCauseFunc
	closed chan struct{}
	// changed has a value when a watch has fired.
	changed chan struct{}

	mu    sync.Mutex
	fired []string // paths whose watches have fired; guarded by mu
}

// openSession tries each address of each server once, in random order. The
// session lasts no longer than ctx. When it ends, it waits up to farewell for
// ZooKeeper to confirm that.
func openSession(ctx context.Context, servers []string, settings settings, farewell time.Duration) (*session, error) {
	var failure error
	for _, i := range rand.Perm(len(servers)) {
		host, port, _ := net.SplitHostPort(servers[i]) // checked by parseServers
		lookupCtx, cancel := context.WithTimeout(ctx, connectTimeout)
		ips, err := net.DefaultResolver.LookupHost(lookupCtx, host)
		cancel()
		for _, j := range rand.Perm(len(ips)) {
			var s *session
			if s, err = connect(ctx, host, net.JoinHostPort(ips[j], port), settings, farewell); err == nil {
				return s, nil
			}
		}
		failure = cmp.Or(failure, fmt.Errorf("cannot connect to %s: %w", servers[i], err))
	}
	return nil, failure
}

func connect(ctx context.Context, host, address string, settings settings, farewell time.Duration) (*session, error) {
	// The target was checked, but "localhost" may have been looked up as anything.
	if err := settings.checkPassword(address); err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: connectTimeout}
	socket, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stream := socket
	if settings.tls != nil {
		config := settings.tls.Clone()
		config.ServerName = cmp.Or(config.ServerName, host)
		stream = tls.Client(socket, config)
	}

	s := &session{closed: make(chan struct{}), changed: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	link := &link{Conn: stream, reader: bufio.NewReader(stream), fail: s.cancel, spent: make(chan struct{})}
	conn, events, err := zk.Connect([]string{address}, settings.sessionTimeout,
		zk.WithHostProvider(link), zk.WithDialer(link.dial), zk.WithEventCallback(s.noteEvent),
		zk.WithLogger(verboseLog{}), zk.WithLogInfo(false),
		zk.WithMaxBufferSize(maxReplySize), zk.WithMaxConnBufferSize(maxRequestSize))
	if err != nil {
		s.cancel(err)
		return nil, errors.Join(err, socket.Close())
	}
	s.Conn = conn
	context.AfterFunc(s.ctx, func() {
		defer close(s.closed)
		if conn.State() == zk.StateHasSession && !errors.Is(context.Cause(s.ctx), errDisconnected) {
			defer time.AfterFunc(farewell, func() { _ = socket.Close() }).Stop()
		} else {
			// Close waits a second for an answer, unless zk knows that it has no server.
			_ = socket.Close()
			<-link.spent
		}
		conn.Close()
		_ = socket.Close()
		for range events { // zk closes the channel when its goroutines have ended
		}
	})

	defer time.AfterFunc(connectTimeout, func() { s.cancel(fmt.Errorf("no answer in %v", connectTimeout)) }).Stop()
	if settings.digest != nil {
		err = s.AddAuth("digest", settings.digest)
	}
	if err == nil {
		// Without this, a lagging server could show an older list than the last one did.
		_, err = s.Sync("/")
	}
	if err != nil {
		defer s.close()
		return nil, s.explain("opening a session", err)
	}
	return s, nil
}

// close ends the session and waits until nothing of it is running.
func (s *session) close() {
	s.cancel(nil)
	<-s.closed
}

// explain replaces zk's vague error for a broken connection with the cause.
func (s *session) explain(action string, err error) error {
	err = cmp.Or(context.Cause(s.ctx), err)
	var advice string
	if errors.Is(err, zk.ErrNoAuth) {
		advice = "; check the node's ACL, and the user given to WithDigestAuth"
	}
	return fmt.Errorf("%s: %w%s", action, err, advice)
}

// noteEvent runs on zk's goroutine. Its event channel would drop events when full.
func (s *session) noteEvent(event zk.Event) {
	if event.Type == zk.EventSession || event.Type == zk.EventNotWatching {
		return
	}
	s.mu.Lock()
	s.fired = append(s.fired, event.Path)
	s.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// takeFired returns the paths whose watches have fired since it was last called.
func (s *session) takeFired() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	fired := s.fired
	s.fired = nil
	return fired
}

type verboseLog struct{}

func (verboseLog) Printf(format string, args ...any) {
	if logger.V(2) {
		logger.Infof(format, args...)
	}
}
