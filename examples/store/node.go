package main

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	"github.com/grpchash/grpchash/examples/internal/cluster"
)

// read returns what a majority of each key's owners hold.
func read(ctx context.Context, from *cluster.Replica, keys []string) ([]*cachepb.Entries, error) {
	return fanout.Read(ctx, from.Conn, cachepb.Peer_Fetch_FullMethodName, cluster.Majority, keys, func(key string) string { return key },
		func(ctx context.Context, _ string, part []string) (*cachepb.Entries, error) {
			return from.Peers.Fetch(ctx, &cachepb.FetchRequest{Keys: part})
		})
}

// latest returns the entry of each key that has the highest version.
func latest(replies []*cachepb.Entries) map[string]*cachepb.Entry {
	entries := make(map[string]*cachepb.Entry)
	for _, reply := range replies {
		for _, entry := range reply.GetEntries() {
			if entry.GetVersion() > entries[entry.GetKey()].GetVersion() {
				entries[entry.GetKey()] = entry
			}
		}
	}
	return entries
}

// A node serves a replica, perhaps slowly.
type node struct {
	*cluster.Replica
	delay time.Duration
}

func (n node) Fetch(_ context.Context, request *cachepb.FetchRequest) (*cachepb.Entries, error) {
	time.Sleep(n.delay)
	found, _ := n.LookUp(request.GetKeys())
	return &cachepb.Entries{Entries: found}, nil
}

func (n node) Store(ctx context.Context, request *cachepb.Entries) (*emptypb.Empty, error) {
	time.Sleep(n.delay)
	return n.Replica.Store(ctx, request)
}
