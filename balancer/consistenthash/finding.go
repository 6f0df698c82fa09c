package consistenthash

import (
	"context"
	"errors"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

const (
	// recheckAfter is short enough to keep a channel with an idle timeout of two minutes awake.
	recheckAfter = 30 * time.Second
	// forgetAfter is the age at which a finding says nothing any more.
	forgetAfter = time.Minute
	// xdsPatience is how long a probe may be delayed, as by an injected fault, if there is a finding to use instead.
	xdsPatience = 5 * time.Millisecond
)

// A finding says which instance of the policy picks for a channel's calls. Probes are
// seen by users' interceptors and metrics, so a finding is used again while it can be trusted.
type finding struct {
	instance *policy.Balancer
	// confirmed is when it was last known to be true, and picks is the instance's count then.
	confirmed time.Time
	picks     uint64
	// varies says that earlier probes found something else, as they do when routes go by header.
	varies bool
	// headers is a hash of the probe's, on an xds target.
	headers uint64

	// latestView spares ViewOf an allocation. Nothing else in a finding changes.
	latestView atomic.Pointer[View]
}

// findings maps each *grpc.ClientConn to a *sync.Map, from a route to its latest *finding.
// A channel's entry is deleted when any instance that was found in it closes.
var findings sync.Map

// A route is the calls of a channel that share a finding: those of one method
// on an xds target, and otherwise all of them.
type route struct {
	conn   *grpc.ClientConn
	method string
}

// latest returns nil if nothing has been found.
func (r route) latest() *finding {
	if ofChannel, ok := findings.Load(r.conn); ok {
		if f, ok := ofChannel.(*sync.Map).Load(r.method); ok {
			return f.(*finding)
		}
	}
	return nil
}

func (r route) remember(f *finding) *finding {
	ofChannel, _ := findings.LoadOrStore(r.conn, new(sync.Map))
	ofChannel.(*sync.Map).Store(r.method, f)
	f.instance.AtClose(func() { findings.Delete(r.conn) })
	return f
}

// confirm remembers that an instance picks for the route now.
func (r route) confirm(instance *policy.Balancer, headers uint64, earlier *finding) *finding {
	varies := earlier != nil && (earlier.varies || earlier.instance != instance)
	return r.remember(&finding{instance: instance, confirmed: time.Now(), picks: instance.Picks(), varies: varies, headers: headers})
}

// findInstance returns a finding for the calls of a method, or for any call if there is none.
// It returns nil and no error if the instance has just closed.
func findInstance(ctx context.Context, conn *grpc.ClientConn, fullMethod string) (*finding, error) {
	r, isXDS := route{conn: conn}, routing.IsXDS(conn.Target())
	if isXDS {
		r.method = fullMethod
	}
	latest := r.latest()
	// Under xDS, a route can send the next call elsewhere with no word to the policy.
	if latest != nil && !isXDS && latest.isUnrivalled(conn) {
		age := time.Since(latest.confirmed)
		if age < recheckAfter {
			return latest, nil
		}
		// New picks confirm it as well as a probe. With none, the channel is about to go idle, or uses another policy.
		if age <= forgetAfter && latest.instance.Picks() != latest.picks {
			return r.confirm(latest.instance, latest.headers, latest), nil
		}
	}
	return r.probe(ctx, fullMethod, latest)
}

// probe asks the channel. A probe that is intercepted proves nothing, so it leaves a sound finding standing.
func (r route) probe(ctx context.Context, fullMethod string, latest *finding) (*finding, error) {
	isXDS := routing.IsXDS(r.conn.Target())
	var headers uint64
	if isXDS {
		headers = hashOfHeaders(ctx)
	}
	stands := latest != nil && latest.standsFor(headers)
	var patience time.Duration
	if stands && isXDS {
		patience = xdsPatience
	}
	id, err := rpc.FindInstance(ctx, r.conn, fullMethod, patience)
	if _, intercepted := errors.AsType[*rpc.InterceptedError](err); intercepted && stands {
		return latest, nil
	}
	if latest != nil && errors.Is(err, rpc.ErrAnotherPolicy) {
		r.remember(&finding{instance: latest.instance, varies: true}) // It is too old to be used.
	}
	if instance := policy.Find(id); instance != nil {
		return r.confirm(instance, headers, latest), nil
	}
	return nil, err
}

// standsFor reports whether the finding can take the place of a probe with these headers. Other
// headers may take another route, and with several instances any route may have moved to another.
func (f *finding) standsFor(headers uint64) bool {
	return !f.varies && f.headers == headers && !f.instance.HasSiblings() &&
		f.instance.State() == connectivity.Ready && time.Since(f.confirmed) <= forgetAfter
}

var headerSeed = maphash.MakeSeed()

// hashOfHeaders lets a finding compare headers without keeping them, since they may hold secrets.
func hashOfHeaders(ctx context.Context) (sum uint64) {
	headers, _ := metadata.FromOutgoingContext(ctx)
	for name, values := range headers {
		sum += maphash.Comparable(headerSeed, [2]string{name, strings.Join(values, ",")})
	}
	return sum
}

// isUnrivalled reports false if the instance has closed, or a parent policy may have moved calls to another child.
func (f *finding) isUnrivalled(conn *grpc.ClientConn) bool {
	state := f.instance.State()
	if state == connectivity.Shutdown || f.instance.HasSiblings() {
		return false
	}
	return state == connectivity.Ready || state == conn.GetState()
}

// view returns nil if the instance has closed.
func (f *finding) view() *View {
	state, partial := f.instance.ViewState(), f.instance.HasSiblings()
	if state == nil {
		return nil
	}
	view := f.latestView.Load()
	if view == nil || view.state != state || view.partial != partial {
		view = &View{state: state, rule: state.Fleet().Default, partial: partial}
		f.latestView.Store(view)
	}
	return view
}
