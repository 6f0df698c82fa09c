package policy

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/grpchash/grpchash/internal/resolverinfo"
)

// registry lists the live instances, in ascending order of ID. It is global
// because gRPC hands a builder nothing that the application made for one channel.
var registry struct {
	sync.RWMutex
	instances []*Balancer
}

// siblings is what the instances in one channel share. A parent policy can run
// several, and for a moment so does a change of policy.
type siblings struct {
	firstID       uint64
	count         atomic.Int32
	warnedOfSplit atomic.Bool
}

func register(b *Balancer) {
	registry.Lock()
	defer registry.Unlock()
	b.id = resolverinfo.NextID()
	b.channel.Instance = b.id
	b.siblings = &siblings{firstID: b.id}
	for _, other := range registry.instances {
		if b.channel.ID != nil && other.channel.ID == b.channel.ID {
			b.siblings = other.siblings
			break
		}
	}
	b.siblings.count.Add(1)
	registry.instances = append(registry.instances, b)
}

func unregister(b *Balancer) {
	registry.Lock()
	defer registry.Unlock()
	b.siblings.count.Add(-1)
	registry.instances = slices.DeleteFunc(registry.instances, func(other *Balancer) bool { return other == b })
}

// Find returns the instance with the given ID, or nil if it has closed.
func Find(id uint64) *Balancer {
	registry.RLock()
	defer registry.RUnlock()
	i, found := slices.BinarySearchFunc(registry.instances, id, func(b *Balancer, id uint64) int { return cmp.Compare(b.id, id) })
	if !found {
		return nil
	}
	return registry.instances[i]
}

func liveInstances() []*Balancer {
	registry.RLock()
	defer registry.RUnlock()
	return slices.Clone(registry.instances)
}

// HasSiblings reports whether the channel runs other instances of the policy.
func (b *Balancer) HasSiblings() bool { return b.siblings.count.Load() > 1 }

// AtClose has forget called when the instance closes, or now if it has. It takes
// the place of an earlier function.
func (b *Balancer) AtClose(forget func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.atClose = forget
	if b.picker.Load() == nil {
		forget()
	}
}
