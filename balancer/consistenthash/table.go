package consistenthash

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/membership"
)

// A table is what picks route by, from one resolver update to the next. Only
// its modes and subConns change. Its slices are indexed like the rings' members.
type table struct {
	*rules
	slots []slot
	// modes mirrors each backend's mode, packed so that a walk past many failed
	// backends stays in cache.
	modes []atomic.Uint32
	// subConns mirrors each backend's subConn, which saves a pick three pointers
	// to chase in a large fleet.
	subConns []atomic.Pointer[balancer.SubConn]
	// weightThrough[i] is the sum of the weights of slots 0 to i.
	weightThrough []int
}

// A slot joins an identity to the server that holds it for now.
type slot struct {
	ring.Member
	addressSet string
	backend    *backend
	picks      pickCounter // follows the identity from table to table
}

// newTable leaves the slots' backends for the caller to fill in.
func newTable(rs *rules, listed []membership.Backend, previous *table) *table {
	t := &table{
		rules:         rs,
		slots:         make([]slot, len(listed)),
		modes:         make([]atomic.Uint32, len(listed)),
		subConns:      make([]atomic.Pointer[balancer.SubConn], len(listed)),
		weightThrough: make([]int, len(listed)),
	}
	var old []slot
	if previous != nil {
		old = previous.slots
	}
	weight := 0
	for i, l := range listed {
		t.slots[i] = slot{Member: l.Member, addressSet: l.AddressSet}
		// Both lists ascend by identity.
		for len(old) > 0 && old[0].ID < l.ID {
			old = old[1:]
		}
		if len(old) > 0 && old[0].ID == l.ID {
			t.slots[i].picks = old[0].picks
		} else {
			t.slots[i].picks = newPickCounter()
		}
		weight += l.Weight
		t.weightThrough[i] = weight
	}
	return t
}

func (t *table) currentRings() map[int]*ring.Ring {
	if t == nil {
		return nil
	}
	return t.rings
}

// mirrorLocked shows picks the state of be. The subConn goes first, so that a
// pick that sees modeReady finds one.
func (t *table) mirrorLocked(be *backend) {
	t.subConns[be.slot].Store(be.subConn)
	t.modes[be.slot].Store(uint32(be.mode))
}

func (t *table) mode(i int) mode { return mode(t.modes[i].Load()) }

// randomSlot chooses a slot with a chance in proportion to its weight.
func (t *table) randomSlot() int {
	i, _ := slices.BinarySearch(t.weightThrough, 1+rand.IntN(t.weightThrough[len(t.slots)-1]))
	return i
}

// A tally counts the backends that are not failed.
type tally struct {
	ready, readyWeight, connecting int
}

// add counts a backend in, with n = 1, or out, with n = -1.
func (t *tally) add(m mode, weight, n int) {
	switch m {
	case modeReady:
		t.ready += n
		t.readyWeight += n * weight
	case modeAwaited, modeLate:
		t.connecting += n
	}
}

func (t tally) state() connectivity.State {
	switch {
	case t.ready > 0:
		return connectivity.Ready
	case t.connecting > 0:
		return connectivity.Connecting
	default:
		return connectivity.TransientFailure
	}
}
