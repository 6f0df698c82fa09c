package batch

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/routing"
)

var destinations = map[string]Destination{
	"stays":     {routing.Go, "own"},
	"leaves":    {routing.Go, "other"},
	"awaitsOne": {routing.Wait, "other"},
	"awaitsAny": {routing.Wait, ""},
	"fails":     {routing.Fail, ""},
}

func byName(key string, _ []string) Destination { return destinations[key] }

// partOf makes a part whose keys name their destinations.
func partOf(keys string) *Part {
	p := &Part{Backend: "own", Keys: []string{"of another part"}}
	for key := range strings.FieldsSeq(keys) {
		p.Items, p.Keys = append(p.Items, len(p.Keys)), append(p.Keys, key)
	}
	return p
}

func outdated(p *Part) *Part {
	closed := make(chan struct{})
	close(closed)
	p.Outdated = closed
	return p
}

// newCall returns a function that gives the context of each attempt, as gRPC derives them.
func newCall(t *testing.T) func() context.Context {
	type attemptKey struct{}
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	return func() context.Context { return context.WithValue(ctx, attemptKey{}, true) }
}

func TestPartIsRuledOnAsItsItemsWouldBe(t *testing.T) {
	for keys, want := range map[string]Ruling{
		"stays stays":               Send,
		"leaves leaves":             TurnAway,
		"stays leaves":              TurnAway,
		"stays fails":               TurnAway,
		"stays awaitsOne":           TurnAway,
		"leaves awaitsAny":          TurnAway,
		"fails fails":               Fail,
		"fails awaitsOne":           TurnAway,
		"fails awaitsAny":           Wait,
		"awaitsOne awaitsAny":       Wait,
		"fails awaitsAny awaitsOne": TurnAway,
	} {
		p := outdated(partOf(keys))
		if got := p.Admit(t.Context(), true, byName); got != want {
			t.Errorf("%s: ruling %d, want %d", keys, got, want)
		}
		var wantMoves []string
		for key := range strings.FieldsSeq(keys) {
			if want == TurnAway {
				wantMoves = append(wantMoves, destinations[key].Backend)
			}
		}
		if moves, _ := p.Moves(); !slices.Equal(moves, wantMoves) {
			t.Errorf("%s: moves %q, want %q", keys, moves, wantMoves)
		}
	}
}

func TestPartIsNeverSentToABackendThatIsNotReady(t *testing.T) {
	if got := partOf("stays").Admit(t.Context(), false, byName); got != Wait {
		t.Errorf("ruling %d, want to wait", got)
	}
}

func TestReadyBackendTakesAPartUnlessItIsUnsentAndItsViewOutdated(t *testing.T) {
	current, begun, turnedAway := partOf("leaves"), outdated(partOf("leaves")), outdated(partOf("leaves"))
	begun.Sent(newCall(t)())
	turnedAway.Admit(newCall(t)(), true, byName)
	for p, want := range map[*Part]Ruling{current: Send, begun: Send, turnedAway: TurnAway} {
		if got := p.Admit(newCall(t)(), true, byName); got != want {
			t.Errorf("in state %d: ruling %d, want %d", p.state, got, want)
		}
	}
}

// In a history, "+a" sends an attempt of call a, and "-a" turns one away.
func TestItemsMoveOnlyIfNothingWasSentOrItsOnlyCallWasRetried(t *testing.T) {
	for history, want := range map[string]string{
		"":            "stay",
		"-a":          "move",
		"-a -b":       "move",
		"-a +b":       "stay",
		"+a":          "stay",
		"+a -a":       "move after an attempt",
		"+a +a -a":    "move after an attempt",
		"-a +b -b":    "move after an attempt",
		"+a -b":       "stay",
		"+a -b -a":    "move after an attempt",
		"+a -a -b":    "stay",
		"+a -a +b":    "stay",
		"+a +b -a":    "stay",
		"+a +b -b":    "stay",
		"+a +b +a -a": "stay",
	} {
		p, calls := partOf("leaves"), map[byte]func() context.Context{'a': newCall(t), 'b': newCall(t)}
		for event := range strings.FieldsSeq(history) {
			if attempt := calls[event[1]](); event[0] == '+' {
				p.Sent(attempt)
			} else {
				p.Admit(attempt, false, byName)
			}
		}
		got := "stay"
		if moves, attempted := p.Moves(); attempted {
			got = "move after an attempt"
		} else if moves != nil {
			got = "move"
		}
		if got != want {
			t.Errorf("after %q the items %s, want %s", history, got, want)
		}
	}
}

func TestOnlyARetryAfterUnavailableIsStoppedAndOnlyForAnUntriedBackend(t *testing.T) {
	unavailable := status.Error(codes.Unavailable, "overloaded")
	for name, tc := range map[string]struct {
		ended                   error
		anotherCall, hasUntried bool
		want                    error
	}{
		"a retry":       {ended: unavailable, hasUntried: true, want: unavailable},
		"nowhere else":  {ended: unavailable},
		"another call":  {ended: unavailable, hasUntried: true, anotherCall: true},
		"another error": {ended: status.Error(codes.Aborted, "no"), hasUntried: true},
	} {
		p, call, passedOn := partOf("stays"), newCall(t), false
		p.Tried = [][]string{{"earlier"}}
		p.WatchAttempt(call(), func(balancer.DoneInfo) { passedOn = true })(balancer.DoneInfo{Err: tc.ended})
		if tc.anotherCall {
			call = newCall(t)
		}
		got := p.StopRetry(call(), func(_ string, tried []string) bool {
			return tc.hasUntried && slices.Equal(tried, []string{"earlier", "own"})
		})
		if !errors.Is(got, tc.want) || !passedOn {
			t.Errorf("%s: got %v, want %v; Done was passed on: %v", name, got, tc.want, passedOn)
		}
	}
}
