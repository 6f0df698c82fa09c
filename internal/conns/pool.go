package conns

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/routing"
)

// An Entry is one place in the list that a pool is given.
type Entry struct {
	// Server is nil if the entry is not to be dialled.
	Server    *Server
	Addresses []resolver.Address
	// TakesKeys is false for a server that is joining or draining.
	TakesKeys bool
	// Leaving is for a server that is listed only to keep its connection. It goes idle when that ends.
	Leaving bool
	// Handle must not have been in an earlier list.
	Handle   *Handle
	Observer Observer
}

// A Status is the state of the server at one index of the latest list.
type Status struct {
	Index int
	State routing.State
	// Silent says that the server is connecting only because it has stopped answering.
	Silent bool
}

// A Report function is told of servers whose state or connections have changed. It
// must not keep the slice. It may return the indices of idle servers to dial, and is
// then called again at once with their new states.
type Report func(changed []Status) (dial []int)

// A Pool is the servers of one policy instance.
type Pool struct {
	Clock Clock

	cc     balancer.ClientConn
	opts   balancer.BuildOptions
	report Report
	open   context.Context // ends at Close
	stop   context.CancelFunc

	inFlight  atomic.Int64
	watchStep atomic.Int64 // a duration, which is zero if the watchdog is off

	// mu guards the rest. Release it with unlock.
	mu         sync.Mutex
	rule       *routing.Rule // the rule of the config's top level
	servers    []*Server     // indexed like the latest list
	ready      int           // servers that are ready and take keys
	lastNumber uint64        // given to the latest connection
	wave       *wave         // the latest group of servers to begin connecting
	budget     redialBudget

	// These hold what unlock has to do.
	changed   []Status
	toConnect []*child
}

// NewPool returns a pool with no servers.
func NewPool(cc balancer.ClientConn, opts balancer.BuildOptions, report Report) *Pool {
	p := &Pool{Clock: newClock(), cc: cc, opts: opts, report: report}
	p.open, p.stop = context.WithCancel(context.Background())
	return p
}

// Update replaces the list, and the settings, which are those of the top level's rule.
// Servers that are no longer listed are closed for good, though their calls finish.
//
// It calls install with the state of every listed server. No other report comes in
// between, so all later ones use the new list's indices.
func (p *Pool) Update(rule *routing.Rule, list []Entry, install Report) {
	p.mu.Lock()
	p.rule = rule
	stepChanged := p.setWatchStep(rule.SilenceTimeout)
	departed := p.replaceServersLocked(list)
	all := make([]Status, 0, len(list))
	for _, entry := range list {
		if s := entry.Server; s != nil {
			s.updateLocked(entry)
			if stepChanged {
				s.endWatchLocked()
			}
			all = append(all, s.statusLocked())
		}
	}
	p.changed = nil // all includes these changes, so they need no report of their own.
	p.dialEachLocked(install(all))
	toConnect := p.reportLocked()
	p.mu.Unlock()

	// Picks have moved on by now, so none is left waiting for a closed child.
	for _, ch := range departed {
		ch.closeAfterLastPick()
	}
	for _, ch := range toConnect {
		ch.connect()
	}
}

// replaceServersLocked returns the children of the servers that have left.
func (p *Pool) replaceServersLocked(list []Entry) (departed []*child) {
	previous := p.servers
	for _, s := range previous {
		if s != nil {
			s.index = routing.None
		}
	}
	p.servers, p.ready = make([]*Server, len(list)), 0
	for i, entry := range list {
		if s := entry.Server; s != nil {
			p.servers[i], s.index, s.takesKeys = s, i, entry.TakesKeys
			s.countIfReadyLocked(1)
		}
	}
	for _, s := range previous {
		if s != nil && s.index == routing.None {
			departed = append(departed, s.retireLocked()...)
		}
	}
	return departed
}

// Close ends every connection and timer. No report follows it.
func (p *Pool) Close() {
	p.stop()
	p.mu.Lock()
	departed := p.replaceServersLocked(nil)
	p.mu.Unlock()
	for _, ch := range departed {
		ch.close()
	}
}

// InFlight returns the counted calls on all servers, those that have left included.
func (p *Pool) InFlight() int64 { return p.inFlight.Load() }

// unlock reports what has changed, releases the mutex, and has children connect.
func (p *Pool) unlock() {
	toConnect := p.reportLocked()
	p.mu.Unlock()
	for _, ch := range toConnect {
		go ch.connect() // The caller may be that child, which holds its own lock.
	}
}

// reportLocked returns the children that must now be told to connect.
func (p *Pool) reportLocked() (toConnect []*child) {
	for len(p.changed) > 0 {
		dial := p.report(p.changed)
		p.changed = p.changed[:0]
		p.dialEachLocked(dial)
	}
	toConnect, p.toConnect = p.toConnect, nil
	return toConnect
}

func (p *Pool) dialEachLocked(indices []int) {
	for _, i := range indices {
		p.servers[i].dialIfIdleLocked()
	}
}
