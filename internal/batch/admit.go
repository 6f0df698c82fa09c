package batch

import (
	"context"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
)

// A Destination is what the picker would do with an item's single call.
type Destination struct {
	Verdict routing.Verdict
	// Backend is where the call would go, or what it would wait for. It is empty if the
	// call would fail, or would wait for whichever backend is ready first.
	Backend string
}

// A Ruling is what the picker must do with an attempt of a part's call.
type Ruling uint8

// The rulings.
const (
	// Send gives the attempt to the part's backend.
	Send Ruling = iota
	// Wait holds the attempt until there is a new picker.
	Wait
	// Fail gives the attempt the error that every item's single call would get.
	Fail
	// TurnAway ends the call, even if it waits for ready, so that the items can move.
	TurnAway
)

// Admit rules on an attempt. It asks for the destination of each item, unless the
// part's backend is ready and nothing suggests that they belong elsewhere.
func (p *Part) Admit(attempt context.Context, backendIsReady bool, destinationOf func(key string, tried []string) Destination) Ruling {
	if backendIsReady && !p.mayBeMisplaced() {
		return Send
	}
	var staying, leaving, failing, awaitingOne int
	moves := make([]string, 0, len(p.Items))
	for key, tried := range p.keys {
		to := destinationOf(key, tried)
		moves = append(moves, to.Backend)
		switch {
		case to.Verdict == routing.Go && to.Backend == p.Backend:
			staying++
		case to.Verdict == routing.Go:
			leaving++
		case to.Verdict == routing.Fail:
			failing++
		case to.Backend != "":
			awaitingOne++
		}
	}

	switch {
	case staying == len(moves) && backendIsReady:
		return Send
	case staying == len(moves):
		return Wait // The backend has only just become ready, so a new picker is on its way.
	case failing == len(moves):
		return Fail
	case staying+leaving > 0, failing > 0 && awaitingOne > 0:
		// Some items need not wait for the others.
		p.turnAway(attempt, moves)
		return TurnAway
	default:
		// Either every item would wait, or some would fail and the rest wait for whichever backend
		// is ready first. In the second case no item has a backend, so ByKey would put them all
		// in one part again, and turning it away would repeat for ever.
		return Wait
	}
}

// StopRetry is for a method with retryElsewhere. gRPC's own retries of a part would all go
// to its backend, and multiply those of the batch. So if an attempt is such a retry, and some
// item has another backend to try, StopRetry returns the error with which to end the call.
func (p *Part) StopRetry(attempt context.Context, hasUntried func(key string, tried []string) bool) error {
	failure := p.failureBefore(attempt)
	if failure == nil {
		return nil
	}
	for key, tried := range p.keys {
		if hasUntried(key, append(slices.Clip(tried), p.Backend)) {
			return failure
		}
	}
	return nil
}
