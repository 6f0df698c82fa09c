package policy

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/routing"
)

// outOfPatience reports whether a call should stop waiting for backend i, so that
// it still has time for another. If not yet, it arranges for the call to be
// picked again when it should.
//
// A picker cannot tell when a call began, so it measures from when the backend began
// to connect. The call gives up halfway between then and its deadline. For a call
// that began later, that is before half of its own time has gone.
//
// If the channel had no ready backend, the time is measured from when it got one.
// Otherwise all the calls that had waited long would go at once to that one backend.
func (p *picker) outOfPatience(ctx context.Context, i int) bool {
	deadline, limited := ctx.Deadline()
	hasAlternative := p.fleet.Counts.Of(routing.Ready)+p.fleet.Counts.Of(routing.Idle) > 0
	if !limited || !hasAlternative || i == routing.None || p.fleet.State(i) != routing.ConnectingInGrace {
		return false
	}
	clock := p.conns.Clock
	waitBegan := max(p.table.slots[i].server.ConnectingSince(), p.readySince)
	half := max(clock.At(deadline)/2-waitBegan/2, 0)
	// Rounding down, by a quarter at most, lets many calls share one new picker.
	grain := time.Duration(1) << max(bits.Len64(uint64(half))-3, 0)
	giveUp := (waitBegan + half).Truncate(grain)
	if clock.Now() >= giveUp {
		return true
	}
	p.repick.noLaterThan(giveUp)
	return false
}

// An alarm runs a function at the earliest time asked for. gRPC picks for a
// waiting call only when there is a new picker, so the policy publishes one.
// Calls that need a later one ask again when they are picked.
type alarm struct {
	clock conns.Clock
	run   func()

	due atomic.Int64 // zero when not set; written under mu

	mu      sync.Mutex // held only to set the timer
	timer   *time.Timer
	stopped bool
}

func (a *alarm) noLaterThan(at time.Duration) {
	isEarlier := func() bool {
		due := a.due.Load()
		return due == 0 || int64(at) < due
	}
	if !isEarlier() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped || !isEarlier() {
		return
	}
	a.due.Store(int64(at))
	// A timer of zero can crash the race detector under testing/synctest (golang/go#78156).
	delay := max(at-a.clock.Now(), time.Nanosecond)
	if a.timer == nil {
		a.timer = time.AfterFunc(delay, a.fire)
	} else {
		a.timer.Reset(delay)
	}
}

func (a *alarm) fire() {
	a.mu.Lock()
	a.due.Store(0)
	a.mu.Unlock()
	a.run()
}

func (a *alarm) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	if a.timer != nil {
		a.timer.Stop()
	}
}
