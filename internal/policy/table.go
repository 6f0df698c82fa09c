package policy

import (
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/choice"
	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A table is what picks route by, from one resolver update to the next. Only
// its states and handles change. Its slices are indexed like the plan's members.
type table struct {
	plan
	pool *conns.Pool

	slots    []slot
	states   []atomic.Uint32 // each backend's routing.State
	pickData []pickData
	marks    []metadata.MD // each backend's rpc.RoutedToHeader, made ahead so that a pick allocates nothing
	// byServer finds a slot by its member's AddressSet. It leaves out those marked down.
	byServer        map[string]int
	hasCallMetadata bool
	chooser         *choice.Chooser // nil if no key has several owners
}

// A slot joins an identity to the server that holds it for now.
type slot struct {
	server  *conns.Server // nil if the resolver has marked it down
	joined  time.Time     // when the channel first saw the identity
	results *traffic.ResultCounter
}

// pickData is all that a pick reads of the backend it has chosen, kept apart
// and small because in a large fleet each cache line that it touches is a miss.
type pickData struct {
	conns.Handle
	picks traffic.Counter // follows the identity from table to table
	_     [8]byte         // fills a cache line
}

// newTable returns a table whose slots are empty.
func newTable(p plan, pool *conns.Pool) *table {
	n := len(p.members)
	return &table{
		plan:     p,
		pool:     pool,
		slots:    make([]slot, n),
		states:   make([]atomic.Uint32, n),
		pickData: make([]pickData, n),
		marks:    make([]metadata.MD, n),
		byServer: make(map[string]int, n),
	}
}

// next returns the table that follows t. It keeps each identity's counters, and
// each server that is still listed, under any identity.
func (t *table) next(p plan, counters *traffic.Pool) *table {
	next := newTable(p, t.pool)
	now := time.Now()
	for i, member := range p.members {
		s := &next.slots[i]
		old := t.layout.IndexOf(member.ID)
		next.marks[i] = t.markFor(&p.members[i], old)
		if old != routing.None {
			s.joined, s.results = t.slots[old].joined, t.slots[old].results
			next.pickData[i].picks = t.pickData[old].picks
		} else {
			s.joined, s.results = now, new(traffic.ResultCounter)
			next.pickData[i].picks = counters.New()
		}
		if member.Status == attr.Down {
			continue
		}
		if kept, ok := t.byServer[member.AddressSet]; ok {
			s.server = t.slots[kept].server
		} else {
			s.server = t.pool.NewServer()
		}
		next.byServer[member.AddressSet] = i
		next.hasCallMetadata = next.hasCallMetadata || member.CallMetadata != nil
	}
	return next
}

// entries returns the table's servers as the pool takes them.
func (t *table) entries() []conns.Entry {
	entries := make([]conns.Entry, len(t.slots))
	for i, s := range t.slots {
		entries[i] = conns.Entry{
			Server:    s.server,
			Addresses: t.members[i].Addresses,
			TakesKeys: t.layout.StateOf(i, routing.Ready) == routing.Ready,
			Handle:    &t.pickData[i].Handle,
			Observer:  s.results,
		}
	}
	return entries
}

func (t *table) fleet(counts routing.Counts) routing.Fleet {
	return routing.Fleet{Layout: t.layout, States: t.states, Counts: counts, Load: t, Chooser: t.chooser}
}

// InFlight implements routing.Load.
func (t *table) InFlight() int64 { return t.pool.InFlight() }

// InFlightOn implements routing.Load.
func (t *table) InFlightOn(i int) int64 { return t.slots[i].server.InFlight() }
