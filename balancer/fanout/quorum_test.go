package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

func (c *client) write(ctx context.Context, need int, keys ...string) error {
	return fanout.Write(ctx, c.ClientConn, unaryMethod, need, keys, sameKey, func(ctx context.Context, _ string, _ []string) error {
		_, err := c.reach(ctx)
		return err
	})
}

// read returns the servers that answered in time.
func (c *client) read(ctx context.Context, need int, keys ...string) ([]string, error) {
	return fanout.Read(ctx, c.ClientConn, unaryMethod, need, keys, sameKey, func(ctx context.Context, _ string, _ []string) (string, error) {
		return c.reach(ctx)
	})
}

func (c *client) writeAndRead(ctx context.Context, need int, keys ...string) []error {
	_, err := c.read(ctx, need, keys...)
	return []error{c.write(ctx, need, keys...), err}
}

// heldCalls counts what becomes of the calls that slow servers hold.
type heldCalls struct{ running, finished, cancelled atomic.Int64 }

func (h *heldCalls) String() string {
	return fmt.Sprintf("%d running, %d finished, %d cancelled", h.running.Load(), h.finished.Load(), h.cancelled.Load())
}

func (h *heldCalls) want(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	if h.String() != want {
		t.Errorf("the slow calls are %v; want %s", h, want)
	}
}

func (s *simulation) slowDown(delay time.Duration, ids ...string) *heldCalls {
	held := new(heldCalls)
	s.answerWith(func(ctx context.Context, server string) error {
		if !slices.Contains(ids, server) {
			return nil
		}
		held.running.Add(1)
		defer held.running.Add(-1)
		select {
		case <-time.After(delay):
			held.finished.Add(1)
		case <-ctx.Done():
			held.cancelled.Add(1)
		}
		return ctx.Err()
	})
	return held
}

func wantNoWait(t *testing.T, began time.Time) {
	t.Helper()
	if waited := time.Since(began); waited > 0 {
		t.Errorf("it took %v, want no time", waited)
	}
}

func TestQuorumMakesOneCallToEachBackendWithAllThatItOwnsNowOrNext(t *testing.T) {
	for name, statuses := range map[string][]attr.Status{"at rest": nil, "changing": {attr.Joining, attr.Draining}} {
		runSimulated(t, name, 6, func(t *testing.T, s *simulation) {
			s.setZones("abc")
			for i, status := range statuses {
				s.statuses[s.ids[i]] = status
			}
			c, keys := s.open(threeOwners, s.list()), testkit.Keys(1000)
			view := c.view()
			send := func(ctx context.Context, backend string, part []string) error {
				want := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
					return !slices.Contains(append(view.Owners(key), view.NextOwners(key)...), backend)
				})
				server, err := c.reach(ctx)
				if server != backend || !slices.Equal(part, want) {
					t.Errorf("%d keys for %s reached %q; want %d", len(part), backend, server, len(want))
				}
				return err
			}
			testkit.Must(t, fanout.Write(t.Context(), c.ClientConn, unaryMethod, 2, keys, sameKey, send))
			s.settle()
			if reached := s.takeReached(); len(reached) != 6 {
				t.Errorf("the write reached %v, want each of 6 once", reached)
			}
			results, err := fanout.Read(t.Context(), c.ClientConn, unaryMethod, 3, keys, sameKey,
				func(ctx context.Context, backend string, part []string) (string, error) {
					return backend, send(ctx, backend, part)
				})
			if err != nil || len(results) != 6 {
				t.Errorf("the read gave %v and %v, want one result from each of 6", results, err)
			}
		})
	}
}

func TestSlowOwnerDelaysNoWriteAndStillGetsThemAll(t *testing.T) {
	simulate(t, 6, func(t *testing.T, s *simulation) {
		s.setZones("abc")
		c, held, began := s.open(threeOwners, s.list()), s.slowDown(time.Second, s.ids[0]), time.Now()
		owned := 0
		for _, key := range testkit.Keys(30) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			testkit.Must(t, c.write(ctx, 2, key))
			cancel()
			if slices.Contains(c.view().Owners(key), s.ids[0]) {
				owned++
			}
		}
		wantNoWait(t, began)
		pass(time.Second)
		held.want(t, fmt.Sprintf("0 running, %d finished, 0 cancelled", max(owned, 1)))
	})
}

func TestQuorumsSucceedAtOnceWithoutOneOwner(t *testing.T) {
	for name, open := range map[string]func(*simulation) *client{
		"killed": func(s *simulation) *client {
			defer s.kill(s.ids[0])
			return s.open(threeOwners, s.list())
		},
		"silent from the start": func(s *simulation) *client {
			s.Delay(s.ids[0], memnet.Never)
			return s.newChannel(threeOwners, "", s.list())
		},
		"silent on a lazy channel": func(s *simulation) *client {
			s.Delay(s.ids[0], memnet.Never)
			return s.newChannel(`{"owners":3,"connect":"lazy"}`, "", s.list())
		},
		"frozen": func(s *simulation) *client {
			s.slowDown(memnet.Never, s.ids[0])
			return s.open(threeOwners, s.list())
		},
	} {
		runSimulated(t, name, 6, func(t *testing.T, s *simulation) {
			s.setZones("abc")
			c := open(s)
			began := time.Now()
			for _, key := range testkit.Keys(30) {
				testkit.Must(t, errors.Join(c.writeAndRead(t.Context(), 2, key)...))
			}
			testkit.Must(t, errors.Join(c.writeAndRead(t.Context(), 2, sampleKeys...)...))
			wantNoWait(t, began)
		})
	}
}

func TestQuorumThatCannotBeMetIsRefusedBeforeAnyCall(t *testing.T) {
	const oneForTheMethod = `{"owners":3,"methods":[{"name":"` + unaryMethod + `","owners":1}]}`
	for name, tc := range map[string]struct {
		config, key            string
		serving, joining, need int
		code                   codes.Code
		cause                  string
	}{
		"one backend": {threeOwners, "key", 1, 0, 2, codes.FailedPrecondition,
			"need is 2, but the backends that can own a key number 1"},
		"the others join":     {threeOwners, "key", 1, 3, 2, codes.FailedPrecondition, "number 1"},
		"all join":            {threeOwners, "key", 0, 4, 2, codes.Unavailable, "all 4 backends are joining"},
		"need is 0":           {threeOwners, "key", 4, 0, 0, codes.InvalidArgument, "need is 0"},
		"need is negative":    {threeOwners, "key", 4, 0, -1, codes.InvalidArgument, "need is -1"},
		"need is 4":           {threeOwners, "key", 4, 0, 4, codes.InvalidArgument, "owners setting is 3"},
		"the method's owners": {oneForTheMethod, "key", 4, 0, 2, codes.InvalidArgument, "owners setting is 1"},
		"an empty key":        {threeOwners, "", 4, 0, 2, codes.InvalidArgument, "empty key"},
	} {
		runSimulated(t, name, tc.serving+tc.joining, func(t *testing.T, s *simulation) {
			for _, id := range s.ids[tc.serving:] {
				s.statuses[id] = attr.Joining
			}
			for _, err := range s.open(tc.config, s.list()).writeAndRead(t.Context(), tc.need, "other", tc.key) {
				wantError(t, err, tc.code, tc.cause)
				if failures := failuresIn(t, err); len(failures) != 1 || !slices.Equal(failures[0].Items, []int{0, 1}) {
					t.Errorf("failures = %v, want one with both items", failures)
				}
			}
			s.settle()
			wantSet(t, "calls reached", s.takeReached())
		})
	}
}

func TestQuorumErrorNamesJustTheItemsThatMissedIt(t *testing.T) {
	simulate(t, 6, func(t *testing.T, s *simulation) {
		s.setZones("abc")
		c := s.open(threeOwners, s.list())
		s.kill(s.ids[0])
		s.answerWith(func(_ context.Context, server string) error {
			if server == s.ids[1] {
				return status.Error(codes.DataLoss, "a bad disk")
			}
			return nil
		})
		var missed []int
		for i, key := range sampleKeys {
			if owners := c.view().Owners(key); slices.Contains(owners, s.ids[0]) && slices.Contains(owners, s.ids[1]) {
				missed = append(missed, i)
			}
		}
		causes := map[string]codes.Code{s.ids[0]: codes.Unavailable, s.ids[1]: codes.DataLoss}
		for _, err := range c.writeAndRead(t.Context(), 2, sampleKeys...) {
			failures := failuresIn(t, err)
			if err == nil {
				t.Error("no item missed its quorum")
			}
			for _, f := range failures {
				if len(failures) != 2 || !slices.Equal(f.Items, missed) || status.Code(f.Err) != causes[f.Backend] {
					t.Errorf("one of %d failures is %+v; want two, of the items %v", len(failures), f, missed)
				}
			}
		}
		if results, _ := c.read(t.Context(), 2, sampleKeys...); len(setOf(results)) != 4 {
			t.Errorf("beside its error the read gave %v, want the four that answered", results)
		}
	})
}

// The key's owners are at places 1, 2 and 3 of its order, and its next owners at 0, 1 and 2.
func TestItemNeedsAQuorumOfItsOwnersAndOneOfItsNextOwners(t *testing.T) {
	for _, tc := range []struct {
		down []int
		done bool
	}{{[]int{0}, true}, {[]int{1}, true}, {[]int{0, 3}, true}, {[]int{0, 1}, false}, {[]int{2, 3}, false}} {
		runSimulated(t, fmt.Sprint(tc.down), 5, func(t *testing.T, s *simulation) {
			s.statuses[s.ids[0]] = attr.Joining
			c := s.open(threeOwners, s.list())
			s.kill(s.at(tc.down...)...)
			for _, err := range c.writeAndRead(t.Context(), 2, "key") {
				if (err == nil) != tc.done {
					t.Errorf("error = %v; want done = %v", err, tc.done)
				}
			}
			s.settle()
			if slices.Contains(s.takeReached(), s.ids[4]) {
				t.Error("a backend stood in for an owner")
			}
		})
	}
}

func TestItemNeedsAllItsNextOwnersIfTheyAreFewerThanNeed(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		s.mark(c, attr.Draining, s.ids[1:]...)
		testkit.Must(t, c.write(t.Context(), 2, "key"))
		s.kill(s.ids[0])
		wantError(t, c.write(t.Context(), 2, "key"), codes.Unavailable, s.ids[0])
		s.mark(c, attr.Draining, s.ids[0])
		testkit.Must(t, c.write(t.Context(), 2, "key"))
	})
}

func TestQuorumThatIsLostDoesNotWaitForASlowOwner(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		s.kill(s.ids[:2]...)
		s.slowDown(memnet.Never, s.ids[2])
		defer wantNoWait(t, time.Now())
		for _, err := range c.writeAndRead(t.Context(), 2, "key") {
			wantError(t, err, codes.Unavailable, s.ids[0], s.ids[1])
		}
	})
}
