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
func (t *table) isResting(i int) bool { return t.chooser != nil && t.chooser.IsResting(i) }

// A preference ranks a backend by how likely it is to answer soon. The greatest is the best.
type preference int

const (
	notReady preference = iota
	resting
	ready
	inOwnZone
	dueForTrial // A resting backend must be called now and then, or it would never be seen to recover.
)

// LeastPreferredFirst sorts backends in place, for a caller that will call only the last few.
// Equal ones come in a random order. Like a pick, it brings each resting backend nearer to
// its next trial call, and one whose trial is due comes last.
func (b *Balancer) LeastPreferredFirst(ids []string) []string {
	p := b.picker.Load()
	if p == nil {
		return ids
	}
	ranks := make(map[string]preference, len(ids))
	for _, id := range ids {
		ranks[id] = p.preferenceFor(p.fleet.IndexOf(id))
	}
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(ranks[a], ranks[b]) })
	return ids
}

func (p *picker) preferenceFor(i int) preference {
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
