package node

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpchash/grpchash/internal/routing"
)

// aloneWithoutGoroutines returns the only node of a fleet. Nothing notes the time for it, so a sleep is a pause.
func aloneWithoutGoroutines(t *testing.T, silenceTimeout time.Duration) *Node {
	rules := []routing.Rule{{Replicas: 4, SilenceTimeout: silenceTimeout}}
	layout, err := routing.NewLayout([]routing.Member{{ID: "a", Weight: 1}}, rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	fleet := routing.NewFleet(layout, []routing.State{routing.Ready}, routing.FixedLoad{})
	n := &Node{holds: newHoldSet(func(int) {})}
	n.pauses = newPauseDetector(n.holds)
	n.started, n.markStarted = context.WithCancel(t.Context())
	n.markStarted()
	n.wasListed.Store(true)
	n.holds.publish(&place{viewpoint: fleet.SeenFrom(0), layout: layout})
	n.pauses.noteTime()
	return n
}

func TestErrFindsAPauseOfTwoThirdsOfTheSilenceTimeout(t *testing.T) {
	for silenceTimeout, limit := range map[time.Duration]time.Duration{
		1500 * time.Millisecond: time.Second, 30 * time.Second: 20 * time.Second, 0: time.Second, time.Millisecond: 100 * time.Millisecond,
	} {
		synctest.Test(t, func(t *testing.T) {
			n := aloneWithoutGoroutines(t, silenceTimeout)
			held, release := n.Hold(t.Context(), "", "alice")
			defer release()
			time.Sleep(limit - time.Millisecond)
			before := held.Err()
			time.Sleep(time.Millisecond)
			if after := context.Cause(held); before != nil || !errors.Is(after, ErrPaused) {
				t.Errorf("with a silenceTimeout of %v: got %v just before %v, and then %v", silenceTimeout, before, limit, after)
			}
			held, release = n.Hold(t.Context(), "", "alice")
			defer release()
			if err := held.Err(); err != nil {
				t.Errorf("a hold from after the pause has the error %v", err)
			}
		})
	}
}
