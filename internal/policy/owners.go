package policy

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/grpchash/grpchash/internal/choice"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

// chooserFor returns the chooser of the table that follows the present one, or nil if
// no key has several owners. What is known of a server is kept while it is listed.
func (b *Balancer) chooserFor(next *table) *choice.Chooser {
	if next.layout.MostOwners == 1 {
		return nil
	}
	previous := b.table.chooser
	chooser := &choice.Chooser{Owners: make([]choice.Owner, len(next.members))}
	if previous != nil {
		chooser.Channel = previous.Channel
	} else {
		chooser.Channel = choice.NewChannel(traffic.IsServerFault, func() { b.Count(traffic.OwnerRested, 1) })
	}
	for i, member := range next.members {
		owner := &chooser.Owners[i]
		owner.Weight = int64(member.Weight)
		if kept, ok := b.table.byServer[member.AddressSet]; ok && previous != nil {
			owner.Backend = previous.Owners[kept].Backend
		} else {
			owner.Backend = new(choice.Backend)
		}
	}
	return chooser
}

// isResting reports whether calls avoid backend i for its slow or failed answers.
func (t *table) isResting(i int) bool { return t.chooser != nil && t.chooser.Owners[i].IsResting() }

// A promise is how likely a backend is to answer soon. The greatest is the best.
type promise int

const (
	notReady promise = iota
	resting
	ready
	inOwnZone
	dueForTrial // It must be called, or it would rest for ever.
)

// LeastPromisingFirst sorts backends, for a caller that will call only the last few. It
// counts as a call that passes those which rest. Equal ones come in a random order.
func (b *Balancer) LeastPromisingFirst(ids []string) []string {
	p := b.picker.Load()
	if p == nil {
		return ids
	}
	promises := make(map[string]promise, len(ids))
	for _, id := range ids {
		promises[id] = p.promiseOf(p.fleet.IndexOf(id))
	}
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(promises[a], promises[b]) })
	return ids
}

func (p *picker) promiseOf(i int) promise {
	switch zone := p.fleet.Default.Zone; {
	case i == routing.None || p.fleet.State(i).Connection() != routing.Ready:
		return notReady
	case p.table.isResting(i):
		if p.table.chooser.TakeTrial(i) {
			return dueForTrial
		}
		return resting
	case zone != "" && p.fleet.Members[i].Zone == zone:
		return inOwnZone
	default:
		return ready
	}
}
