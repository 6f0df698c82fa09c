package policy

import (
	"github.com/grpchash/grpchash/internal/choice"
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
