package policy

import (
	"maps"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/conns"
)

// leaverLife is how long a leaver is kept after it has left, or after the last of its calls has ended.
const leaverLife = 5 * time.Minute

// A leaver is a server that DNS no longer lists. It gets no new calls, but keeps its
// connection, because closing that would strand the calls that are queued on it for a
// stream. Plain gRPC, which would not have looked the name up again, would finish them.
// If the server is listed again it goes on with that connection, and within its limit.
type leaver struct {
	server     *conns.Server
	addresses  []resolver.Address
	connection uint64
	lastUsed   atomic.Pointer[time.Time]
}

// AttemptEnded implements conns.Observer.
func (l *leaver) AttemptEnded(codes.Code) { l.lastUsed.Store(new(time.Now())) }

// WentSilent implements conns.Observer.
func (*leaver) WentSilent() {}

// leavers are found by their members' AddressSet.
type leavers map[string]*leaver

// update takes in the servers that only the present table has, and gives the next one
// those that have come back. It returns the rest as entries for the pool, to follow the table's.
func (all leavers) update(present, next *table) (entries []conns.Entry) {
	for addressSet, i := range present.byServer {
		if _, stays := next.byServer[addressSet]; !stays {
			server := present.slots[i].server
			all[addressSet] = &leaver{server: server, addresses: present.members[i].Addresses, connection: server.Connection()}
			all[addressSet].lastUsed.Store(new(time.Now()))
		}
	}
	maps.DeleteFunc(all, func(_ string, l *leaver) bool {
		return !l.server.HasConnection(l.connection) || time.Since(*l.lastUsed.Load()) > leaverLife
	})
	for addressSet, l := range all {
		if i, isBack := next.byServer[addressSet]; isBack {
			next.slots[i].server = l.server
			delete(all, addressSet)
		} else {
			entries = append(entries, conns.Entry{Server: l.server, Addresses: l.addresses, Leaving: true, Handle: new(conns.Handle), Observer: l})
		}
	}
	return entries
}
