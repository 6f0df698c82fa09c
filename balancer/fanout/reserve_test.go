package fanout_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	hedgedOwners = `{"owners":3,"zone":"a","hedge":{"delay":"12ms"}}`
	answerTime   = 3 * time.Millisecond
	hedgeDelay   = 12 * time.Millisecond
)

func answerInTime(context.Context, string) error {
	time.Sleep(answerTime)
	return nil
}

// A timedRead is what came of a Read of two.
type timedRead struct {
	called, answered []string
	took             time.Duration
	err              error
}

func (c *client) timedRead(keys ...string) timedRead {
	var mu sync.Mutex
	var called []string
	began := time.Now()
	answered, err := fanout.Read(testkit.Within(c.t, time.Second), c.ClientConn, unaryMethod, 2, keys, sameKey,
		func(ctx context.Context, backend string, _ []string) (string, error) {
			mu.Lock()
			called = append(called, backend)
			mu.Unlock()
			return c.reach(ctx)
		})
	took := time.Since(began)
	synctest.Wait()
	mu.Lock()
	defer mu.Unlock()
	return timedRead{called, answered, took, err}
}

func (c *client) events() map[string]uint64 {
	snapshots := consistenthash.Snapshots()
	return snapshots[slices.IndexFunc(snapshots, func(s consistenthash.Snapshot) bool { return s.Target == c.Target() })].Events
}

func TestHedgedReadCallsOnlyItsQuorum(t *testing.T) {
	simulate(t, 7, func(t *testing.T, s *simulation) {
		s.setZones("bab")
		s.answerWith(answerInTime)
		c := s.open(hedgedOwners, s.list())
		var everCalled []string
		for range 50 {
			r := c.timedRead("key")
			if r.err != nil || len(r.called) != 2 || r.took != answerTime || !slices.Contains(r.called, s.ids[1]) {
				t.Fatalf("got %+v; want two calls, one of them to %s in the client's zone", r, s.ids[1])
			}
			everCalled = append(everCalled, r.called...)
		}
		wantSet(t, "the backends called", everCalled, s.at(0, 1, 2)...)

		s.kill(s.ids[1])
		wantSet(t, "with one down, the backends called", c.timedRead("key").called, s.at(0, 2)...)
	})
}

func TestHedgedReadPassesAFrozenOwnerAndThenAvoidsIt(t *testing.T) {
	simulate(t, 7, func(t *testing.T, s *simulation) {
		s.setZones("abb")
		s.answerWith(answerInTime)
		c := s.warm(s.newChannel(hedgedOwners, "", s.list(), s.DialOption()))
		thaw := s.Freeze(s.ids[0])
		for i, want := range slices.Concat(slices.Repeat([]time.Duration{hedgeDelay + answerTime}, 3), []time.Duration{answerTime}) {
			if r := c.timedRead("key"); r.err != nil || len(r.answered) != 2 || r.took != want {
				t.Errorf("read %d gave %+v; want two answers after %v", i, r, want)
			}
		}
		if got := c.events(); got["hedges_sent"] != 3 || got["hedges_won"] != 3 {
			t.Errorf("the counts are %v", got)
		}

		thaw()
		for range 25 {
			c.timedRead("key")
		}
		if r := c.timedRead("key"); !slices.Contains(r.answered, s.ids[0]) {
			t.Errorf("after it has recovered, a read gave %+v", r)
		}
	})
}

func TestHedgedReadCallsTheOthersAtOnceAfterAFailure(t *testing.T) {
	simulate(t, 7, func(t *testing.T, s *simulation) {
		s.setZones("abb")
		c := s.open(hedgedOwners, s.list())
		s.answerWith(refusing(codes.Internal, s.ids[0]))
		if r := c.timedRead("key"); r.err != nil || len(r.called) != 3 || r.took != 0 {
			t.Errorf("got %+v; want three calls with no wait", r)
		}
		s.answerWith(refusing(codes.Internal, s.at(0, 2)...))
		wantSet(t, "the failures", failedBackends(t, c.timedRead("key").err), s.at(0, 2)...)
	})
}

func TestHedgedReadOfABatchMeetsBothQuorumsOfEachKey(t *testing.T) {
	simulate(t, 7, func(t *testing.T, s *simulation) {
		s.answerWith(answerInTime)
		s.setZones("a")
		c := s.open(hedgedOwners, s.list())
		s.mark(c, attr.Joining, s.ids[0])
		s.mark(c, attr.Draining, s.ids[1])
		for size := 1; size <= 30; size++ {
			keys := sampleKeys[size : 2*size]
			r := c.timedRead(keys...)
			if r.err != nil || r.took != answerTime || len(setOf(r.called)) != len(r.called) {
				t.Fatalf("got %+v; want one round, with one call to each backend", r)
			}
			for _, key := range keys {
				for _, owners := range [][]string{c.view().Owners(key), c.view().NextOwners(key)} {
					if silent := slices.DeleteFunc(owners, func(id string) bool { return slices.Contains(r.answered, id) }); len(silent) > 1 {
						t.Fatalf("%v did not answer for %s", silent, key)
					}
				}
			}
		}
	})
}
