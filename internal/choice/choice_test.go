package choice

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var somePick = balancer.PickInfo{Ctx: context.Background(), FullMethodName: "/a.B/C"}

func newChooser(weights ...int64) *Chooser {
	isFault := func(code codes.Code) bool { return code == codes.Unavailable || code == codes.DeadlineExceeded }
	c := &Chooser{Channel: NewChannel(isFault, func() {})}
	for _, weight := range weights {
		c.Owners = append(c.Owners, Owner{new(Backend), weight})
	}
	return c
}

// answer makes one call to backend i. It is the first of its second, and so is timed.
func (c *Chooser) answer(i int, took time.Duration, code codes.Code) {
	time.Sleep(time.Second)
	synctest.Wait()
	done := c.Begin(i, somePick, nil)
	time.Sleep(took)
	done(balancer.DoneInfo{BytesSent: true, Err: status.Error(code, "")})
}

// shares returns how many of n choices among all the backends took each.
func (c *Chooser) shares(n int) []int {
	counts := make([]int, len(c.Owners))
	for range n {
		owners := make([]int, len(c.Owners))
		for i := range owners {
			owners[i] = i
		}
		counts[c.Choose(owners)]++
	}
	return counts
}

func TestWhichAnswersPutAnOwnerToRest(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		median, took time.Duration
		code         codes.Code
		rests        bool
	}{
		"four times the median":          {10 * ms, 40 * ms, codes.OK, false},
		"over that":                      {10 * ms, 41 * ms, codes.OK, true},
		"over that, but within 1 ms":     {ms / 10, ms, codes.OK, false},
		"the caller's fault":             {10 * ms, ms, codes.NotFound, false},
		"the server's fault":             {10 * ms, ms, codes.Unavailable, true},
		"a deadline before the median":   {10 * ms, 9 * ms, codes.DeadlineExceeded, false},
		"a deadline after the median":    {10 * ms, 11 * ms, codes.DeadlineExceeded, true},
		"cancelled in time":              {10 * ms, 40 * ms, codes.Canceled, false},
		"cancelled when it was too slow": {10 * ms, 41 * ms, codes.Canceled, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newChooser(1, 1)
			for range 10 {
				c.answer(0, tc.median, codes.OK)
			}
			for n := 1; n <= badBeforeRest; n++ {
				c.answer(1, tc.took, tc.code)
				if got := c.IsResting(1); got != (tc.rests && n == badBeforeRest) {
					t.Errorf("%s: resting is %v after %d answers", name, got, n)
				}
			}
			c.answer(1, 0, codes.Canceled)
			if c.IsResting(1) != tc.rests {
				t.Errorf("%s: a cancellation changed whether it rests", name)
			}
			if c.answer(1, tc.median, codes.OK); c.IsResting(1) {
				t.Errorf("%s: it rests after a good answer", name)
			}
		})
	}
}

func TestLateFaultIsBadUnlessTheCallMayBeAStream(t *testing.T) {
	for name, tc := range map[string]struct {
		hasMedian, heardFromServer, rests bool
	}{
		"a method that is usually quick": {true, true, true},
		"a server that said nothing":     {false, false, true},
		"a method that never ends well":  {false, true, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newChooser(1, 1)
			for i := 0; tc.hasMedian && i < fewestSamples; i++ {
				c.answer(0, time.Millisecond, codes.OK)
			}
			for range badBeforeRest {
				done := c.Begin(1, somePick, nil)
				time.Sleep(3 * time.Second)
				done(balancer.DoneInfo{BytesSent: true, BytesReceived: tc.heardFromServer, Err: status.Error(codes.Unavailable, "")})
			}
			if c.IsResting(1) != tc.rests {
				t.Errorf("%s: resting is %v", name, !tc.rests)
			}
		})
	}
}

func TestRestLapsesUntilTheNextBadAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, rests := newChooser(1, 1), 0
		c.Channel.onRest = func() { rests++ }
		for want, badAnswers := range []int{20, 1} {
			for range badAnswers {
				c.answer(1, 0, codes.Unavailable)
			}
			if time.Sleep(restLapsesAfter - 1); !c.IsResting(1) || rests != want+1 {
				t.Errorf("after %d bad answers, resting is %v and %d rests are counted", badAnswers, c.IsResting(1), rests)
			}
			if time.Sleep(time.Nanosecond); c.IsResting(1) {
				t.Error("the rest has not lapsed")
			}
		}
	})
}

func TestTrialNeedsBothRestAndPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChooser(1, 1)
		for range 10 {
			c.answer(1, 0, codes.Unavailable)
		}
		for _, step := range []struct {
			wait          time.Duration
			calls, trials int
		}{{longestRest - 1, 100, 0}, {1, 100, 1}, {longestRest, 1, 1}, {5 * longestRest, passesBeforeTrial, 0}, {0, 1, 1}} {
			time.Sleep(step.wait)
			if got := c.shares(step.calls)[1]; got != step.trials {
				t.Errorf("%+v: it got %d trials", step, got)
			}
		}
	})
}

func TestDrawIsEvenAmongEqualOwnersAndWhenAllRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChooser(1, 1, 5)
		for range badBeforeRest + 1 {
			for i, n := range c.shares(3000) {
				if n < 800 || n > 1200 {
					t.Errorf("backend %d got %d of 3,000 calls", i, n)
				}
				c.answer(i, 0, codes.Unavailable)
			}
		}
	})
}

func TestOpenCallsCountByWeightUntilTheyAreOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChooser(1, 4)
		var ends []func(balancer.DoneInfo)
		for _, i := range []int{0, 1, 1, 1} {
			ends = append(ends, c.Begin(i, somePick, nil))
		}
		time.Sleep(1500 * time.Millisecond)
		if got := c.shares(100); got[1] != 100 {
			t.Errorf("with 1 call open for a weight of 1, and 3 for 4, the shares are %v", got)
		}
		time.Sleep(time.Second)
		if got := c.shares(100); got[0] == 0 || got[1] == 0 {
			t.Errorf("when those calls are old, the shares are %v", got)
		}
		c.Begin(1, somePick, nil)
		for _, end := range ends {
			end(balancer.DoneInfo{})
		}
		if got := c.shares(100); got[0] != 100 {
			t.Errorf("with one new call open, and the old ones ended, the shares are %v", got)
		}
	})
}

func TestMediansOfMadeUpMethodsAreBounded(t *testing.T) {
	var m medians
	for i := range 2 * maxMethods {
		m.of(fmt.Sprint("/a.B/", i))
	}
	if m.count.Load() != maxMethods || m.of("/a.B/0") == m.of("/a.B/1") {
		t.Errorf("it holds %d medians; want %d, each its own", m.count.Load(), maxMethods)
	}
}

func TestBudgetForgetsOldCallsAndHedges(t *testing.T) {
	var b Budget
	spendAll := func(now time.Duration) (hedges int) {
		for b.Spend(now, 0.1) {
			hedges++
		}
		return hedges
	}
	for range 1000 {
		b.CountCall(0)
	}
	got := [3]int{spendAll(0), spendAll(19 * time.Second), spendAll(20 * time.Second)}
	if want := [3]int{100 + spareHedges, 0, spareHedges}; got != want {
		t.Errorf("it allowed %v hedges, want %v", got, want)
	}
}
