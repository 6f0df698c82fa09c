package policy

import (
	"google.golang.org/grpc/balancer"

	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/routing"
)

// statesChanged is the pool's [conns.Report].
func (b *Balancer) statesChanged(changed []conns.Status) (dial []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.picker.Load() == nil:
		return nil
	case b.storeStatesLocked(changed):
		return b.publishLocked()
	default:
		b.republishLocked() // Keys go where they did, but streams may have lost a connection.
		return nil
	}
}

// storeStatesLocked writes servers' states to the table, and reports whether any is new.
func (b *Balancer) storeStatesLocked(changed []conns.Status) (anyNew bool) {
	b.holdViewsLocked() // Pickers share the table, so they see each state at once.
	t := b.table
	for _, status := range changed {
		i := status.Index
		if i >= len(t.slots) {
			continue // The pool's list ends with servers that have left the table; see leaver.
		}
		state := t.layout.StateOf(i, status.State)
		old := routing.State(t.states[i].Swap(uint32(state)))
		b.counts.Add(t.layout, i, old, -1)
		b.counts.Add(t.layout, i, state, 1)
		anyNew = anyNew || state != old
		if status.Silent && state.IsConnecting() {
			b.silent[i] = true
		} else {
			delete(b.silent, i)
		}
	}
	return anyNew
}

// publishLocked publishes a picker that may route differently. If a lazy channel must
// first dial some backends, it returns those instead, and the pool reports again.
func (b *Balancer) publishLocked() (dial []int) {
	b.holdViewsLocked()
	if dial := b.backendsToDialLocked(); len(dial) > 0 {
		return dial
	}
	b.recorder.SetBackends(&b.counts)
	b.tellFollowersLocked()
	b.republishLocked()
	b.outdateViewsLocked()
	return nil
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
