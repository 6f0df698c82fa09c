package policy

import (
	"google.golang.org/grpc/balancer"

	"github.com/grpchash/grpchash/internal/routing"
)

// SetStateLocked implements conns.Owner.
func (b *Balancer) SetStateLocked(slot int) {
	b.holdViewsLocked() // Pickers share the table, so they see the new state at once.
	t := b.table
	b.counts.Add(t.layout, slot, routing.State(t.states[slot].Load()), -1)
	b.counts.Add(t.layout, slot, t.mirrorLocked(slot), 1)
}

// ReadyLocked implements conns.Owner.
func (b *Balancer) ReadyLocked() int { return b.counts.Of(routing.Ready) }

// PublishLocked publishes a picker that may route differently. It implements conns.Owner.
func (b *Balancer) PublishLocked() {
	b.holdViewsLocked()
	b.keepConnectedLocked()
	b.recorder.SetBackends(&b.counts)
	b.republishLocked()
	b.outdateViewsLocked()
}

// publishResolverErrorsLocked shows the latest errors of the resolver, or that they are over.
// Views route as before, so they are outdated only if they have no backends.
func (b *Balancer) publishResolverErrorsLocked() {
	b.republishLocked()
	if len(b.table.slots) == 0 {
		b.outdateViewsLocked()
	}
}

// republishLocked has waiting calls picked again. It takes constant time, since
// pickers share the table.
func (b *Balancer) republishLocked() {
	last := b.picker.Load()
	if last == nil {
		return
	}
	p := b.newPickerLocked()
	if b.counts.Of(routing.Ready) > 0 {
		p.readySince = last.readySince
		if last.fleet.Counts.Of(routing.Ready) == 0 {
			p.readySince = b.conns.Clock.Now()
		}
	}
	b.picker.Store(p)
	close(last.replaced)
	b.cc.UpdateState(balancer.State{ConnectivityState: p.state, Picker: p})
}

func (b *Balancer) newPickerLocked() *picker {
	return &picker{
		shared:   b.shared,
		table:    b.table,
		fleet:    b.table.fleet(b.counts),
		state:    b.channelStateLocked(),
		hotKeys:  b.recent.Keys(),
		replaced: make(chan struct{}),
	}
}
