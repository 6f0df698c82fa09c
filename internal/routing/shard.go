package routing

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// maxShardSize is the most backends that a shard can be asked to have.
const maxShardSize = 256

// A Shard confines a tenant's calls to a few backends. A nil *Shard is the whole fleet.
type Shard struct {
	Tenant string
	Size   int
}

// Check says why the shard cannot be used under r, if it cannot.
func (s *Shard) Check(r *Rule) error {
	switch {
	case s == nil:
		return nil
	case s.Size < 1 || s.Size > maxShardSize:
		return fmt.Errorf("the shard's size is %d; want 1 to %d", s.Size, maxShardSize)
	case r.IsRingHash():
		return errors.New(`a shard needs the placement "dubbo" or "even", since "ring_hash" moves keys between unchanged backends`)
	default:
		return nil
	}
}

// MembersNowOrNext returns the members that are in a shard, or will be in [Layout.Next].
func (l *Layout) MembersNowOrNext(r *Rule, shard *Shard) (members []int) {
	if shard == nil {
		for i := range l.Members {
			members = append(members, i)
		}
		return members
	}
	for _, layout := range []*Layout{l, l.Next()} {
		if rule := layout.ForMethod(r.Name); rule.ring != nil && shard.Check(rule) == nil {
			for i := range layout.Order(rule, shard, 0) {
				members = append(members, l.IndexOf(layout.IDOf(i)))
			}
		}
	}
	slices.Sort(members)
	return slices.Compact(members)
}

// decideInShard is decideByHash for a call that must stay in its shard.
func (f *Fleet) decideInShard(d *Decision, r *Rule, hash uint32, call *Call) {
	var buffer shardBuffer
	order := f.shardOrder(r, &call.shard, hash, &buffer)
	owners := min(r.Owners, len(order))
	inShard := *call
	if r.BoundedLoad.On && !call.IgnoreLoad {
		inShard.shardLoad = f.loadOf(order)
	}
	d.Hash = hash
	f.chooseForKey(d, r, order[:owners], order[owners:], &inShard)
}

// spreadInShard takes the first backend that is ready in the order of a random key.
func (f *Fleet) spreadInShard(d *Decision, r *Rule, call *Call) {
	anywhere := *r
	anywhere.Owners, anywhere.reach = 1, unlimited
	impatient := *call
	impatient.OutOfPatience = true
	f.decideInShard(d, &anywhere, rand.Uint32(), &impatient)
	if d.Verdict == Go && f.State(d.Owner) == Idle {
		d.Connect = d.Owner // Otherwise, on a lazy channel, every such call would use the first backend to connect.
	}
	d.Owner = None
}
