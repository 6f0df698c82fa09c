package policy

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

// This file holds what the policy does for servers that use package node.

// markedMetadata returns the metadata that tells backend i that a call was sent to it on purpose,
// so that it does not forward the call to the key's owner.
func (t *table) markedMetadata(i int) metadata.MD { return t.marks[i] }

// markFor returns the markedMetadata of a member of the next table. index is the member's index
// in t, or None if it is new.
func (t *table) markFor(member *membership.Backend, index int) metadata.MD {
	if index != routing.None && maps.EqualFunc(member.CallMetadata, t.members[index].CallMetadata, slices.Equal) {
		return t.marks[index]
	}
	md := metadata.MD{rpc.RoutedToHeader: {rpc.MarkOf(member.ID)}}
	if member.CallMetadata != nil {
		return metadata.Join(member.CallMetadata, md)
	}
	return md
}

// decideForwarded takes the place of routing's Decide for a call that a server forwards. It
// ends one that would go back to that server, fail, or wait for a backend past its grace.
func (p *picker) decideForwarded(
	ctx context.Context, d *routing.Decision, rule *routing.Rule, keyParts []string, call *routing.Call, forward *rpc.Forward,
) error {
	p.fleet.Decide(d, rule, keyParts, call)
	p.reconsiderWait(ctx, d, rule, keyParts, call)
	hasNoOther := d.Verdict == routing.Fail
	if !hasNoOther && d.Backend != routing.None {
		hasNoOther = p.fleet.IDOf(d.Backend) == forward.Self || d.Verdict == routing.Wait && !p.fleet.State(d.Backend).TakesCalls()
	}
	return forward.Settle(ctx, hasNoOther)
}

// A Follower is told of every change in how an instance routes, however brief.
type Follower interface {
	// RoutingChanged runs under the instance's mutex, so it must be quick and must
	// not call the instance. The fleet's states hold still only until it returns.
	RoutingChanged(fleet *routing.Fleet, members []membership.Backend)
}

// Follow tells f how the instance routes now, and then of each change, until stop
// is called. An instance that has closed has no members.
func (b *Balancer) Follow(f Follower) (stop func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.followers = append(b.followers, f)
	b.tellLocked(f)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.followers = slices.DeleteFunc(b.followers, func(other Follower) bool { return other == f })
	}
}

func (b *Balancer) tellFollowersLocked() {
	for _, f := range b.followers {
		b.tellLocked(f)
	}
}

func (b *Balancer) tellLocked(f Follower) {
	fleet := b.table.fleet(b.counts)
	f.RoutingChanged(&fleet, b.table.members)
}

// CheckOn has the channel find out whether a backend is up, as a call to it would. It
// dials one that a lazy channel has left idle, and has the watchdog watch one that is ready.
func (b *Balancer) CheckOn(id string) {
	p := b.picker.Load()
	if p == nil {
		return
	}
	i := p.fleet.IndexOf(id)
	if i == routing.None {
		return
	}
	switch p.fleet.State(i) {
	case routing.Idle:
		p.table.slots[i].server.RequestDial()
	case routing.Ready:
		p.table.pickData[i].Watch()
	}
}
