package nacos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	nacospb "github.com/nacos-group/nacos-sdk-go/v2/api/grpc"
	"github.com/nacos-group/nacos-sdk-go/v2/common/constant"
	"github.com/nacos-group/nacos-sdk-go/v2/common/remote/rpc/rpc_request"
	"github.com/nacos-group/nacos-sdk-go/v2/model"
)

// farewellTimeout limits the wait for a server to take its last acknowledgement.
const farewellTimeout = time.Second

var errReset = errors.New("the server asked for a new connection")

// A sessionID tells one session from another. It is never 0.
type sessionID uint64

var sessionCount atomic.Uint64

// A session holds the subscriptions of one connection, and ends with it.
//
// It uses the SDK's protocol but not its clients. Those write each instance,
// with any Dubbo token, to a log and a cache on disk, replace the program's SDK
// logger, reconnect in a data race, and report no outage.
type session struct {
	*connection
	id       sessionID
	server   server
	target   target
	settings settings
	// changed has a value when Nacos has pushed a service or a notice.
	changed  chan struct{}
	received chan struct{} // closed when the stream has ended
	// reset is the server's request to move, if it made one. Read it only after close.
	reset *reset

	mu            sync.Mutex               // guards the fields below, and what they point to
	subscriptions map[string]*subscription // by service name
	notices       map[configName]bool      // the configs that have changed
}

// openSession tries each server once, in order. The session lasts no longer than ctx.
func openSession(ctx context.Context, servers []server, t target, settings settings) (*session, error) {
	var failure error
	for _, server := range servers {
		c, stream, err := connect(ctx, server, settings)
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("cannot connect to %s, the gRPC port of %s: %w", server.grpc, server.http, err))
			continue
		}
		s := &session{
			connection:    c,
			id:            sessionID(sessionCount.Add(1)),
			server:        server,
			target:        t,
			settings:      settings,
			changed:       make(chan struct{}, 1),
			received:      make(chan struct{}),
			subscriptions: make(map[string]*subscription),
			notices:       make(map[configName]bool),
		}
		go func() {
			defer close(s.received)
			s.cancel(fmt.Errorf("lost the connection to %s: %w", server.grpc, s.receive(stream)))
		}()
		return s, nil
	}
	return nil, failure
}

// close ends the session and waits until nothing of it is running.
func (s *session) close() {
	s.connection.close()
	<-s.received
}

// receive answers Nacos's own requests until the stream fails.
func (s *session) receive(stream nacospb.BiRequestStream_RequestBiStreamClient) error {
	for {
		payload, err := stream.Recv()
		if err != nil {
			return err
		}
		var request struct {
			RequestID            string
			ServiceInfo          model.Service
			Group, DataID        string
			ServerIP, ServerPort string
		}
		if err := json.Unmarshal(payload.GetBody().GetValue(), &request); err != nil {
			return err
		}
		kind := strings.TrimSuffix(payload.GetMetadata().GetType(), "Request")
		switch kind {
		case "ConnectReset":
			s.reset = &reset{host: request.ServerIP, port: request.ServerPort}
		case "NotifySubscriber":
			s.takePush(strings.TrimPrefix(request.ServiceInfo.Name, s.target.group+constant.SERVICE_INFO_SPLITER), request.ServiceInfo)
			s.signalChange()
		case "ConfigChangeNotify":
			s.mu.Lock()
			s.notices[configName{request.Group, request.DataID}] = true
			s.mu.Unlock()
			s.signalChange()
		}
		if err := stream.Send(s.acknowledgement(kind, request.RequestID)); err != nil {
			return err
		}
		if s.reset != nil {
			s.leave(stream)
			return errReset
		}
	}
}

func (s *session) signalChange() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// leave ends the stream in good order. Closing the connection at once could drop what was last sent.
func (s *session) leave(stream nacospb.BiRequestStream_RequestBiStreamClient) {
	timeout := time.AfterFunc(farewellTimeout, func() { s.cancel(errReset) })
	defer timeout.Stop()
	for err := stream.CloseSend(); err == nil; {
		_, err = stream.Recv()
	}
}

// takeNotice reports whether a config has changed since the last call.
func (s *session) takeNotice(name configName) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	notified := s.notices[name]
	delete(s.notices, name)
	return notified
}

// nextRequest returns when to repeat a request that ended with err.
func (s *session) nextRequest(err error) time.Time {
	lasting := isInvalid(err) || refusedWith(err, codeNoHandler) || refusedWith(err, codeNoRight) && s.login.failure == nil
	if err == nil || lasting {
		return time.Now().Add(s.settings.refreshInterval)
	}
	// Half the interval, so that the next check finds it due.
	return time.Now().Add(s.settings.checkInterval / 2)
}

// check fails if the server has fallen silent.
func (s *session) check() error {
	if _, err := s.ask(rpc_request.NewHealthCheckRequest()); err != nil {
		return fmt.Errorf("checking the connection: %w", err)
	}
	return nil
}

// A reset is a server's request that the client move, to balance the servers' load.
// It may recommend another server, by its HTTP address.
type reset struct{ host, port string }

// order sorts servers for the next session: the recommended one first, and the
// current one last. As in Nacos's RpcClient, a recommendation counts only if its
// host is the target's, and the port is then the target's too. So a server
// cannot send the password elsewhere.
func (r reset) order(servers []server, current server) []server {
	rank := func(s server) int {
		host, port, _ := net.SplitHostPort(s.http)
		recommended := strings.EqualFold(host, r.host)
		switch {
		case recommended && port == r.port:
			return 0
		case s == current:
			return 3
		case recommended:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(servers, func(a, b server) int { return cmp.Compare(rank(a), rank(b)) })
	return servers
}
