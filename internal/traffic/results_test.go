package traffic

import (
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
)

func TestAStreakIsTheLatestRunOfFailures(t *testing.T) {
	const ok, down, late = codes.OK, codes.Unavailable, codes.DeadlineExceeded
	for name, test := range map[string]struct {
		attempts            []codes.Code
		failures, successes uint64
		code                codes.Code
	}{
		"no failure":                   {[]codes.Code{ok, codes.NotFound}, 0, 0, ok},
		"a run after successes":        {[]codes.Code{ok, down, down, late}, 3, 0, late},
		"a success ends a run":         {[]codes.Code{down, down, ok, late}, 1, 0, late},
		"any answer is a success":      {[]codes.Code{down, down, ok, codes.NotFound}, 2, 2, down},
		"a cancellation says nothing":  {[]codes.Code{down, codes.Canceled, down}, 2, 0, down},
		"successes are counted so far": {append([]codes.Code{down}, slices.Repeat([]codes.Code{ok}, 2*mostSuccesses)...), 1, mostSuccesses, down},
	} {
		var c ResultCounter
		for _, code := range test.attempts {
			c.AttemptEnded(code)
		}
		if got := c.Streak(); got.Failures != test.failures || got.SuccessesSince != test.successes || got.Code != test.code {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTheLongestRunIsThatOfTheLatestEpisode(t *testing.T) {
	var c ResultCounter
	for _, step := range []struct {
		successes, failures int
		want                uint64
	}{{0, 20, 20}, {1, 1, 20}, {EpisodeGap - 1, 2, 20}, {EpisodeGap, 3, 3}} {
		for range step.successes {
			c.AttemptEnded(codes.OK)
		}
		for range step.failures {
			c.AttemptEnded(codes.Internal)
		}
		if got := c.Streak().LongestRun; got != step.want {
			t.Errorf("after %+v the longest run is %d", step, got)
		}
	}
}
