package policy

import (
	"slices"

	"google.golang.org/grpc/attributes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/experimental/resolver/locality"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/routing"
)

// SplitWarning says what is wrong with an instance that [Balancer.IsSplit].
const SplitWarning = "a weighted_target or wrr_locality parent gives each call to any of its children, " +
	"so a key has an owner in each; run this policy once, over all the backends"

// A lineage is what an instance can learn of a weighted_target above it. That parent
// gives its children the same attributes, apart from the name of each one's locality.
type lineage struct {
	locality string
	others   *attributes.Attributes // under xDS, these include the cluster's name
	// standsInFor lists the instances that had failed when this one started. It is taken
	// to be of a lower priority than they are, and so never to share calls with them.
	standsInFor []uint64
}

// noteSplit records an update's locality, and logs once if the channel is split.
func (b *Balancer) noteSplit(state resolver.State) {
	name := locality.FromResolverState(state)
	if name == "" {
		return
	}
	next := &lineage{locality: name, others: locality.Set(state, "any").Attributes}
	if previous := b.lineage.Load(); previous != nil {
		next.standsInFor = previous.standsInFor
	} else {
		for _, other := range liveInstances() {
			if other.siblings == b.siblings && other.hasFailed() {
				next.standsInFor = append(next.standsInFor, other.id)
			}
		}
	}
	b.lineage.Store(next)
	if b.IsSplit() && !b.siblings.warnedOfSplit.Swap(true) {
		logger.Errorf("%q: %s", b.target, SplitWarning)
	}
}

// IsSplit reports whether a parent gives calls at random to this instance and to
// another, which serves a different locality of the same cluster and priority.
func (b *Balancer) IsSplit() bool {
	ours := b.lineage.Load()
	return ours != nil && slices.ContainsFunc(liveInstances(), func(other *Balancer) bool {
		theirs := other.lineage.Load()
		if other.siblings != b.siblings || theirs == nil || theirs.locality == ours.locality {
			return false
		}
		samePriority := !slices.Contains(ours.standsInFor, other.id) && !slices.Contains(theirs.standsInFor, b.id)
		return samePriority && sameAttributes(ours.others, theirs.others)
	})
}

// hasFailed reports whether the instance has backends, but has failed or has none that takes calls.
func (b *Balancer) hasFailed() bool {
	p := b.picker.Load()
	if p == nil {
		return false
	}
	counts := &p.fleet.Counts
	usable := counts.Of(routing.Ready) + counts.Of(routing.Idle) + counts.Of(routing.ConnectingInGrace)
	return len(p.table.slots) > 0 && (usable == 0 || p.state == connectivity.TransientFailure)
}

func sameAttributes(a, b *attributes.Attributes) (same bool) {
	// Equal panics on a value that Go cannot compare, which a resolver may have attached.
	defer func() {
		if recover() != nil {
			same = true
		}
	}()
	return a.Equal(b)
}
