package main

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/examples/internal/cache"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
)

// A load reads the keys user-0, user-1 and so on, over and over.
type load struct {
	keys, reads       int
	interval, timeout time.Duration
}

// send logs a tally every second and a total at the end. It fails if any read did.
func (l load) send(ctx context.Context, client cachepb.CacheClient) error {
	pace := time.NewTicker(l.interval)
	defer pace.Stop()
	report := time.NewTicker(time.Second)
	defer report.Stop()

	var recent, total tally
	for sent := 0; ctx.Err() == nil && (l.reads == 0 || sent < l.reads); {
		select {
		case <-pace.C:
			read, err := l.read(ctx, client, fmt.Sprintf("user-%d", sent%l.keys))
			sent++
			if sent == 1 {
				logWarnings() // the policy starts with the first call
			}
			recent.add(read, err)
			total.add(read, err)
		case <-report.C:
			recent.log("reads")
			recent = tally{}
		case <-ctx.Done():
		}
	}
	total.log("total")
	if total.failed > 0 {
		return fmt.Errorf("%d of %d reads failed", total.failed, total.hits+total.misses+total.failed)
	}
	return nil
}

// read lets a call finish after ctx ends, so that an interrupt is not a failure.
func (l load) read(ctx context.Context, client cachepb.CacheClient, key string) (cache.Read, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.timeout)
	defer cancel()
	return cache.ReadThrough(ctx, client, key)
}

// logWarnings shows what the policy ignored, such as a misspelt config field.
func logWarnings() {
	for _, channel := range consistenthash.Snapshots() {
		for _, warning := range channel.Warnings {
			slog.Warn("policy", "warning", warning)
		}
	}
}

type tally struct {
	hits, misses, failed int
	byServer             map[string]int
	lastErr              error
}

func (t *tally) add(read cache.Read, err error) {
	switch {
	case err != nil:
		t.failed++
		t.lastErr = err
		return
	case read.Hit:
		t.hits++
	default:
		t.misses++
	}
	if t.byServer == nil {
		t.byServer = make(map[string]int)
	}
	t.byServer[read.Server]++
}

func (t *tally) log(message string) {
	attrs := []slog.Attr{slog.Int("hits", t.hits), slog.Int("misses", t.misses), slog.Int("failed", t.failed)}
	for _, server := range slices.Sorted(maps.Keys(t.byServer)) {
		attrs = append(attrs, slog.Int(server, t.byServer[server]))
	}
	level := slog.LevelInfo
	if t.lastErr != nil {
		level = slog.LevelWarn
		attrs = append(attrs, slog.Any("error", t.lastErr))
	}
	slog.LogAttrs(context.Background(), level, message, attrs...)
}
