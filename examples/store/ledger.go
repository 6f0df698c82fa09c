package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	"github.com/grpchash/grpchash/examples/internal/cluster"
)

// A ledger remembers the writes that were acknowledged, and checks reads against them.
type ledger struct {
	clock  atomic.Int64 // gives versions
	missed atomic.Int64 // keys read with an older version than had been acknowledged

	mu           sync.Mutex
	acknowledged map[string]int64
}

func (l *ledger) write(ctx context.Context, from *cluster.Replica, keys []string) error {
	version := l.clock.Add(1)
	var entries []*cachepb.Entry
	for _, key := range keys {
		entries = append(entries, &cachepb.Entry{Key: key, Value: fmt.Sprint("from ", from.Name), Version: version})
	}
	if err := from.Write(ctx, cluster.Majority, entries); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		l.acknowledged[key] = max(l.acknowledged[key], version)
	}
	return nil
}

func (l *ledger) check(ctx context.Context, from *cluster.Replica, keys []string) error {
	atLeast := make(map[string]int64)
	l.mu.Lock()
	for _, key := range keys {
		atLeast[key] = l.acknowledged[key]
	}
	l.mu.Unlock()
	replies, err := read(ctx, from, keys)
	if err != nil {
		return err
	}
	entries := latest(replies)
	for key, version := range atLeast {
		if entries[key].GetVersion() < version {
			l.missed.Add(1)
		}
	}
	return nil
}
