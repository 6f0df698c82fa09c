package policy

import (
	"math/rand/v2"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/routing"
)

// channelStateLocked leaves out backends that are draining or marked down. The
// lazy cases are those of gRFC A42: a parent such as priority must not wait for
// every backend to be tried before it fails over.
func (b *Balancer) channelStateLocked() connectivity.State {
	failed, idle := b.counts.Of(routing.Failed), b.counts.Of(routing.Idle)
	switch {
	case !b.table.layout.AnyServes():
		// Draining backends may take calls, but a parent should prefer any other child.
		return connectivity.TransientFailure
	case b.counts.Of(routing.Ready) > 0:
		return connectivity.Ready
	case failed > 1 && b.table.isLazy():
		return connectivity.TransientFailure
	case idle > 0, b.soonReadyLocked() > 0:
		return connectivity.Connecting
	default:
		return connectivity.TransientFailure
	}
}

// soonReadyLocked counts the backends that are connecting, apart from those that went silent.
// A silent one may be frozen, and if the channel reported CONNECTING for it, a priority
// parent would wait 10 s before it failed over.
func (b *Balancer) soonReadyLocked() int { return b.counts.Connecting() - len(b.silent) }

// A demand is the key for which a lazy channel last dialled.
type demand struct {
	method string
	hash   uint32
}

// dial connects the idle backend that a decision asks for.
func (p *picker) dial(d *routing.Decision, method string) {
	if d.Owner != routing.None {
		p.lastDemand.Store(&demand{method: method, hash: d.Hash})
	} else if d.Reason == routing.ReasonNoKey && p.dialledForNoKey.Swap(true) {
		// Each call in a burst would ask for a different backend, and one will do.
		return
	}
	p.table.slots[d.Connect].server.RequestDial()
}

// manyFailures is how many backends must have failed, with none ready, before a
// lazy channel dials several at a time.
const manyFailures = 8

// backendsToDialLocked has a lazy channel dial until one backend is ready. A parent
// sends no calls to a child that is idle or has failed (gRFC A61), and gRPC drops
// a conn.Connect() that comes before the first list.
//
// It dials along the order of the key that last caused a dial. That key's calls need those
// backends next, so a failed owner costs one more connection and not two.
func (b *Balancer) backendsToDialLocked() (dial []int) {
	wanted := 1
	if failed := b.counts.Of(routing.Failed); failed >= manyFailures {
		// Doubling lets a call learn in a few round trips that a whole fleet is down.
		wanted = failed
	}
	if b.counts.Of(routing.Idle) == 0 || b.counts.Of(routing.Ready) > 0 || b.soonReadyLocked() > wanted/2 {
		return nil
	}
	b.lastDemand.CompareAndSwap(nil, &demand{hash: rand.Uint32()})
	last, fleet := b.lastDemand.Load(), b.table.fleet(b.counts)
	for i := range fleet.Order(fleet.ForMethod(last.method), nil, last.hash) {
		if fleet.State(i) == routing.Idle {
			dial = append(dial, i)
		}
		if b.soonReadyLocked()+len(dial) >= wanted {
			break
		}
	}
	return dial
}

// ExitIdle has nothing to do, since even a lazy channel keeps one backend connected.
func (*Balancer) ExitIdle() {}
