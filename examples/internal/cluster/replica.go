package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
)

// A Replica holds one node's entries, and is a client of all the nodes.
type Replica struct {
	cachepb.UnimplementedPeerServer
	Name  string // its identity on the ring
	Conn  *grpc.ClientConn
	Peers cachepb.PeerClient

	mu      sync.Mutex
	entries map[string]*cachepb.Entry
}

// storeMethod is the method whose settings say who owns an entry.
const storeMethod = cachepb.Peer_Store_FullMethodName

// Write returns when need of each entry's owners have it, and need of its next owners.
func (r *Replica) Write(ctx context.Context, need int, entries []*cachepb.Entry) error {
	return fanout.Write(ctx, r.Conn, storeMethod, need, entries, (*cachepb.Entry).GetKey, r.send)
}

// HandOver copies the entries whose owners are about to change.
func (r *Replica) HandOver(ctx context.Context) error {
	return fanout.HandOver(ctx, r.Conn, storeMethod, Majority, r.held(), (*cachepb.Entry).GetKey, r.send)
}

// prune drops the entries that the node neither owns nor is about to own.
func (r *Replica) prune(ctx context.Context) error {
	stale, err := fanout.Droppable(ctx, r.Conn, storeMethod, r.Name, r.held(), (*cachepb.Entry).GetKey)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range stale {
		delete(r.entries, entry.GetKey())
	}
	return err
}

func (r *Replica) send(ctx context.Context, _ string, part []*cachepb.Entry) error {
	_, err := r.Peers.Store(ctx, &cachepb.Entries{Entries: part})
	return err
}

func (r *Replica) held() []*cachepb.Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.entries))
}

// LookUp looks in this node alone.
func (r *Replica) LookUp(keys []string) (found []*cachepb.Entry, missing []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		if entry := r.entries[key]; entry != nil {
			found = append(found, entry)
		} else {
			missing = append(missing, key)
		}
	}
	return found, missing
}

// Store keeps the latest version of each key, so a copy cannot undo a write.
func (r *Replica) Store(_ context.Context, request *cachepb.Entries) (*emptypb.Empty, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range request.GetEntries() {
		if entry.GetVersion() >= r.entries[entry.GetKey()].GetVersion() {
			r.entries[entry.GetKey()] = entry
		}
	}
	return &emptypb.Empty{}, nil
}

// Invalidate implements [cachepb.PeerServer].
func (r *Replica) Invalidate(_ context.Context, key *wrapperspb.StringValue) (*emptypb.Empty, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.entries, key.GetValue())
	return &emptypb.Empty{}, nil
}
