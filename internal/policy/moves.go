package policy

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/resolver/attr"
)

// AwaitMove blocks until a stream's key moves, and returns where to. It returns
// false if the stream ends first.
func AwaitMove(conn *grpc.ClientConn, stream *rpc.Record, ended <-chan struct{}) (to routing.Route, moved bool) {
	for {
		var replaced chan struct{}
		if a := stream.Running(); a != nil && a.Owner != "" {
			p := latestPicker(a.Instance)
			if p == nil {
				// A policy that has closed can tell of no later move, so that counts as one.
				return routing.Route{Key: a.Key}, conn.GetState() != connectivity.Shutdown
			}
			to, moved = p.hasMoved(a, stream.Method)
			if moved {
				return to, true
			}
			replaced = p.replaced
		}
		select {
		case <-replaced:
		case <-stream.Repicked:
		case <-ended:
			return routing.Route{}, false
		}
	}
}

// latestPicker returns nil if the instance has closed.
func latestPicker(instance uint64) *picker {
	if b := Find(instance); b != nil {
		return b.picker.Load()
	}
	return nil
}

// hasMoved reports whether new calls with the stream's key, retries and load
// aside, can no longer go over its connection. It compares servers, not identities,
// so that a name that moves to a new address counts.
func (p *picker) hasMoved(a *rpc.Attempt, method string) (to routing.Route, moved bool) {
	rule := p.fleet.ForMethod(method)
	if rule.Ring() == nil || a.Shard.Check(rule) != nil {
		return routing.Route{Key: a.Key}, true
	}
	own, state := routing.None, routing.MarkedDown
	if i, listed := p.table.byServer[a.Server]; listed {
		own, state = i, p.fleet.State(i)
	} else if i := p.fleet.IndexOf(a.Backend); i != routing.None && p.fleet.State(i) == routing.MarkedDown {
		own = i
	}
	if state == routing.Idle {
		p.table.slots[own].server.RequestDial()
	}
	// The stream's server is reconnecting. Where the key belongs is not known until that succeeds or fails.
	if state == routing.Idle || state == routing.ConnectingInGrace {
		return to, false
	}

	d := p.fleet.DecideHash(rule, rule.Hash(a.Key), preferring(own, a.Shard))
	if d.Connect != routing.None && d.Verdict == routing.Wait {
		// On a lazy channel, only dialling it shows whether the key has moved there.
		p.dial(&d, method)
	}
	to = p.fleet.RouteOf(a.Key, &d)
	switch {
	case state != routing.MarkedDown && !p.table.slots[own].server.HasConnection(a.Connection):
		// A new connection may be to a new process, which cannot be told from here.
		return to, true
	case d.Verdict == routing.Go && d.Backend == own && p.fleet.Members[own].Status == attr.Draining:
		// The server is draining, and takes calls only because no backend serves. Its older streams
		// are told to move, so that it can stop. Those opened since it began to drain are not,
		// or they would be reopened on it and told again without end.
		return to, !a.ToDraining
	case d.Verdict == routing.Go:
		return to, d.Backend != own && (state != routing.Ready || !p.staysDiverted(a, rule, d.Hash, own))
	case !p.fleet.WithinReach(rule, a.Shard, d.Hash, own):
		if to.Backend == "" {
			to.Backend, to.Reason = to.Owner, routing.ReasonOwner
		}
		return to, true
	default:
		return to, d.Verdict == routing.Fail
	}
}

// staysDiverted reports whether a retry or load took the stream past a server
// that its key still belongs on.
func (p *picker) staysDiverted(a *rpc.Attempt, rule *routing.Rule, hash uint32, own int) bool {
	passed, listed := p.table.byServer[a.FirstReady]
	if !listed || passed == own || !p.fleet.WithinReach(rule, a.Shard, hash, own) {
		return false
	}
	if state := p.fleet.State(passed); state == routing.Idle || state == routing.ConnectingInGrace {
		return true
	}
	return p.fleet.DecideHash(rule, hash, preferring(passed, a.Shard)).Backend == passed
}

// preferring describes a call that ignores load, and takes the given backend before any owner that is as good.
func preferring(backend int, shard *routing.Shard) *routing.Call {
	call := &routing.Call{InOrder: true, IgnoreLoad: true, Prefers: func(i int) bool { return i == backend }}
	call.Confine(shard)
	return call
}
