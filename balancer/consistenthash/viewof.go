package consistenthash

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

// ViewOf returns the present view of conn, with the settings of the config's top
// level. It is cheap while nothing changes, so call it each time rather than
// keep a view. It wakes an idle channel, counts as use of it, and waits for the
// resolver's first list until ctx ends. Its errors are status errors.
//
// gRPC has no link from a channel to its policy. So ViewOf opens a stream to
// "/grpchash.View/Find", which the policy answers with CANCELLED: once for each
// instance of the policy, and then at most every 30 s, if the channel has made no
// calls or nobody has asked for a minute. Stream interceptors and stats handlers see
// that probe, and ViewOf fails if they call it from there. It never reaches a server.
//
// On an xds target, and under a parent that runs several instances, it probes
// each time, and gives the view of the instance that the parent chose. If a parent
// leaves a ready instance for another policy, ViewOf can take a minute to say so.
func ViewOf(ctx context.Context, conn *grpc.ClientConn) (*View, error) {
	view, _, err := findView(ctx, conn, "")
	return view, err
}

// ViewOfMethod is [ViewOf] for the calls of one method, such as "/pkg.Service/Method".
// It has that method's settings, and on an xds target it follows the method's
// route, by probing with that method's name.
//
// Like such a call, it fails with UNAVAILABLE if the resolver fails before its
// first list, unless the service config makes the method wait for ready. It also
// fails under a parent that gives each call to any of its children, as
// weighted_target does, since no view is true there.
func ViewOfMethod(ctx context.Context, conn *grpc.ClientConn, fullMethod string) (*View, error) {
	if err := lbconfig.CheckMethodName(fullMethod); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "consistenthash: the method is %.80q; %v", fullMethod, err)
	}
	view, instance, err := findView(ctx, conn, fullMethod)
	if err != nil {
		return nil, err
	}
	if instance.IsSplit() {
		return nil, status.Error(codes.FailedPrecondition, "consistenthash: "+policy.SplitWarning)
	}
	return view.ForMethod(fullMethod), nil
}

func findView(ctx context.Context, conn *grpc.ClientConn, fullMethod string) (*View, *policy.Balancer, error) {
	if conn == nil {
		return nil, nil, status.Error(codes.InvalidArgument, "consistenthash.ViewOf: the channel is nil")
	}
	if known, ok := knownInstances.Load(conn); ok {
		if s := known.(*knownInstance); s.stillHolds(conn) {
			if view := s.currentView(); view != nil {
				return view, s.instance, nil
			}
		}
	}
	for {
		id, err := rpc.FindInstance(ctx, conn, fullMethod)
		if err != nil {
			return nil, nil, err
		}
		instance := policy.Find(id)
		if instance == nil {
			continue // It has just closed, and another takes its place.
		}
		s := &knownInstance{instance: instance, made: time.Now()}
		// Under xDS, a route can send the next call elsewhere with no word to the policy.
		if !routing.IsXDS(conn.Target()) {
			s.picks.Store(instance.Picks())
			knownInstances.Store(conn, s)
			instance.AtClose(func() { forget(conn, instance) })
		}
		if view := s.currentView(); view != nil {
			return &View{state: view.state, rule: view.rule, partial: instance.HasSiblings()}, instance, nil
		}
	}
}

// knownInstances maps a *grpc.ClientConn to its *knownInstance.
var knownInstances sync.Map

// forget drops the channel's knownInstance of an instance, whichever probe made it.
func forget(conn *grpc.ClientConn, instance *policy.Balancer) {
	if known, ok := knownInstances.Load(conn); ok && known.(*knownInstance).instance == instance {
		knownInstances.CompareAndDelete(conn, known)
	}
}

// A knownInstance is the policy instance that last answered a channel's probe.
type knownInstance struct {
	instance *policy.Balancer
	made     time.Time
	view     atomic.Pointer[View]
	// checked is how long after it was made the instance's picks were last counted.
	checked atomic.Int64
	picks   atomic.Uint64
}

// recheckAfter is short enough to keep a channel with an idle timeout of two minutes awake.
const recheckAfter = 30 * time.Second

// stillHolds reports whether the channel can be taken to use the instance, with no new probe.
func (s *knownInstance) stillHolds(conn *grpc.ClientConn) bool {
	if s.instance.HasSiblings() {
		return false
	}
	// A parent may have moved on from an instance that is not ready.
	if state := s.instance.State(); state != connectivity.Ready && state != conn.GetState() {
		return false
	}
	age := time.Since(s.made)
	checked := s.checked.Load()
	unchecked := age - time.Duration(checked)
	if unchecked < recheckAfter || !s.checked.CompareAndSwap(checked, int64(age)) {
		return true
	}
	// With no picks, the channel is about to go idle, or its calls go to another
	// policy. After a long gap, the picks may all be from its start.
	picks := s.instance.Picks()
	if s.picks.Swap(picks) == picks || unchecked > 2*recheckAfter {
		knownInstances.CompareAndDelete(conn, s)
		return false
	}
	return true
}

// currentView returns nil if the instance has closed.
func (s *knownInstance) currentView() *View {
	state := s.instance.ViewState()
	if state == nil {
		return nil
	}
	view := s.view.Load()
	if view == nil || view.state != state {
		view = &View{state: state, rule: state.Fleet().Default}
		s.view.Store(view)
	}
	return view
}
