package consistenthash

import (
	"time"

	"github.com/grpchash/grpchash/internal/hotkeys"
)

const (
	windowLength = time.Minute
	// A quiet channel's window runs on until it has enough picks to judge by.
	windowMinPicks           = 10_000
	windowMinPicksPerBackend = 200
)

// recentTraffic lets a snapshot describe the last minute or two, under the
// present routing. Totals would blame a backend for last week's outage.
type recentTraffic struct {
	older, newer window // equal until the first has ended
	timer        *time.Timer
}

// A window holds the counts as they stood at its start, and the keys seen in it.
type window struct {
	start  time.Time
	failed FailedPicks
	picks  []Picks          // by slot
	keys   *hotkeys.Summary // nil when off
}

func (b *hashBalancer) restartRecentLocked() {
	if b.recent.timer != nil {
		b.recent.timer.Stop()
	}
	b.recent = recentTraffic{}
	if b.table == nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(windowLength, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.recent.timer == timer {
			b.advanceRecentLocked()
			timer.Reset(windowLength)
		}
	})
	first := b.newWindowLocked()
	b.recent = recentTraffic{older: first, newer: first, timer: timer}
}

func (b *hashBalancer) advanceRecentLocked() {
	next := b.newWindowLocked()
	var picks uint64
	for i, p := range next.picks {
		picks += p.minus(b.recent.newer.picks[i]).Total()
	}
	if picks < uint64(max(windowMinPicks, windowMinPicksPerBackend*len(next.picks))) {
		return
	}
	b.recent.older, b.recent.newer = b.recent.newer, next
	if next.keys != nil {
		b.publishLocked()
	}
}

func (b *hashBalancer) newWindowLocked() window {
	t := b.table
	w := window{start: time.Now(), failed: b.loadFailedPicks(), picks: make([]Picks, len(t.slots))}
	for i := range t.slots {
		w.picks[i] = t.slots[i].picks.load()
	}
	if t.config.HotKeys {
		w.keys = new(hotkeys.Summary)
	}
	return w
}
