package consistenthash

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/pickfirst"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
)

// A mode is how picks treat a backend.
type mode uint32

const (
	modeLate    mode = iota // connecting past its grace; skipped if another is ready
	modeAwaited             // connecting within its grace; its calls wait
	modeReady
	modeFailed // skipped until it is ready again
)

func (m mode) state() connectivity.State {
	switch m {
	case modeReady:
		return connectivity.Ready
	case modeFailed:
		return connectivity.TransientFailure
	default:
		return connectivity.Connecting
	}
}

// A backend is the connection to one server. A pick_first child manages it and
// sees the backend as its channel. Children are held directly because
// endpointsharding lists them all on each change, making a cold start quadratic.
type backend struct {
	balancer.ClientConn
	parent *hashBalancer
	child  balancer.Balancer

	// Picks use these, without a lock.
	serving  atomic.Bool            // listed and ready
	failure  atomic.Pointer[string] // the latest, kept after recovery
	inFlight atomic.Int64
	release  func(balancer.DoneInfo) // made once, so that a pick allocates nothing

	// Only gRPC's calls to the parent use this.
	addresses []resolver.Address

	// parent.mu guards these.
	slot    int // in parent.table, or unplaced
	mode    mode
	subConn *balancer.SubConn // as of when it was last ready
	grace   *time.Timer       // running while mode is modeAwaited
}

const unplaced = -1

func newBackend(parent *hashBalancer) *backend {
	be := &backend{ClientConn: parent.cc, parent: parent, slot: unplaced}
	be.child = balancer.Get(pickfirst.Name).Build(be, parent.opts)
	be.release = func(balancer.DoneInfo) { be.addInFlight(-1) }
	return be
}

// connect leaves the child alone unless the addresses differ.
func (be *backend) connect(addresses []resolver.Address) {
	// Address.Equal would panic if a resolver put a map in Metadata.
	if slices.EqualFunc(addresses, be.addresses, func(a, b resolver.Address) bool {
		return a.Addr == b.Addr && a.ServerName == b.ServerName && a.Attributes.Equal(b.Attributes)
	}) {
		return
	}
	be.addresses = slices.Clone(addresses)
	state := resolver.State{Endpoints: []resolver.Endpoint{{Addresses: be.addresses}}}
	// pick_first refuses only an empty list or another policy's config.
	_ = be.child.UpdateClientConnState(balancer.ClientConnState{ResolverState: pickfirst.EnableHealthListener(state)})
}

// UpdateState receives the child's states.
func (be *backend) UpdateState(state balancer.State) {
	be.parent.mu.Lock()
	defer be.parent.mu.Unlock()
	if be.slot == unplaced {
		return
	}
	// A pick_first that is ready or has failed gives every pick the same answer.
	anyCall := balancer.PickInfo{Ctx: context.Background()}
	switch state.ConnectivityState {
	case connectivity.Ready:
		result, _ := state.Picker.Pick(anyCall)
		be.subConn = new(result.SubConn)
		be.changeModeLocked(modeReady)
	case connectivity.TransientFailure:
		if _, err := state.Picker.Pick(anyCall); err != nil {
			be.failure.Store(new(err.Error()))
		}
		if be.mode != modeFailed {
			be.changeModeLocked(modeFailed)
		}
	case connectivity.Idle:
		// The child holds its lock during this call, so it cannot be called from here.
		go be.child.ExitIdle()
		fallthrough
	case connectivity.Connecting:
		// A failed backend gets no new grace, so that calls never wait on it twice.
		if be.mode == modeReady {
			be.changeModeLocked(be.startGraceLocked())
		}
	}
}

// placeLocked records the backend's slot. Its first starts its grace.
func (be *backend) placeLocked(slot int) {
	if be.slot == unplaced {
		be.mode = be.startGraceLocked()
	}
	be.slot = slot
}

func (be *backend) retireLocked() {
	be.slot = unplaced
	be.serving.Store(false)
	be.stopGraceLocked()
}

func (be *backend) changeModeLocked(m mode) {
	if m != modeAwaited {
		be.stopGraceLocked()
	}
	b := be.parent
	weight := b.table.slots[be.slot].Weight
	b.tally.add(be.mode, weight, -1)
	b.tally.add(m, weight, 1)
	be.mode = m
	be.serving.Store(m == modeReady)
	b.table.mirrorLocked(be)
	b.publishLocked()
}

// startGraceLocked returns the mode of a backend that starts connecting now.
func (be *backend) startGraceLocked() mode {
	if be.parent.config.ConnectGrace < 0 {
		return modeLate
	}
	var timer *time.Timer
	timer = time.AfterFunc(be.parent.config.ConnectGrace, func() {
		be.parent.mu.Lock()
		defer be.parent.mu.Unlock()
		if be.grace == timer {
			be.changeModeLocked(modeLate)
		}
	})
	be.grace = timer
	return modeAwaited
}

func (be *backend) stopGraceLocked() {
	if be.grace != nil {
		be.grace.Stop()
		be.grace = nil
	}
}

func (be *backend) addInFlight(n int64) {
	be.inFlight.Add(n)
	be.parent.inFlight.Add(n)
}
