package consistenthash_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
)

func newChannel(t *testing.T, config string) *fakechannel.Channel {
	c := fakechannel.New(t, consistenthash.Name, config)
	t.Cleanup(c.Close)
	return c
}

func mustUpdate(t *testing.T, c *fakechannel.Channel, addresses ...string) {
	t.Helper()
	testkit.Must(t, c.Update(fakechannel.List(addresses...)))
}

func snapshotOf(c *fakechannel.Channel) consistenthash.Snapshot {
	all := consistenthash.Snapshots()
	return all[slices.IndexFunc(all, func(s consistenthash.Snapshot) bool { return s.Target == c.Target() })]
}

func TestPickAllocations(t *testing.T) {
	long := strings.Repeat("k", 300)
	withKey := consistenthash.WithKey(t.Context(), long)
	inMetadata := metadata.AppendToOutgoingContext(t.Context(), "a", "1", "x-hash-arg", long, "z", "2")
	for name, tc := range map[string]struct {
		config string
		ctx    context.Context
		want   float64
	}{
		"metadata":          {`{}`, inMetadata, 1},
		"several arguments": {`{"arguments":[2,0]}`, metadata.NewOutgoingContext(t.Context(), metadata.MD{"x-hash-arg": {long, "b", "c"}}), 1},
		"WithKey":           {`{}`, withKey, 0},
		"WithArguments":     {`{"arguments":[1,0]}`, consistenthash.WithArguments(t.Context(), long, long), 0},
		"no key":            {`{}`, t.Context(), 0},
		"three owners":      {`{"owners":3}`, withKey, 0},
		"every option":      {`{"keyHash":"xxhash","hotKeys":true,"boundedLoad":{},"methods":[{"name":"/test.Service/"}]}`, withKey, 0},
	} {
		for _, down := range []int{0, 99} {
			t.Run(fmt.Sprint(name, ", down: ", down), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c, addresses := newChannel(t, tc.config), fakechannel.Addresses(100)
					c.Refuses = func(address string) bool { return slices.Index(addresses, address) < down }
					mustUpdate(t, c, addresses...)
					synctest.Wait() // Redials allocate too, and the count is the whole process's.
					if got := testing.AllocsPerRun(200, func() {
						if _, err := c.Route(tc.ctx); err != nil {
							t.Fatal(err)
						}
					}); got != tc.want {
						t.Errorf("%v allocations, want %v", got, tc.want)
					}
				})
			})
		}
	}
}

// after lets d pass on a synctest clock.
func after(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestGraceRunsForEachBackendFromItsOwnStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, a := newChannel(t, `{}`), fakechannel.Addresses(3)
		c.Ignores = func(address string) bool { return address != a[0] }
		mustUpdate(t, c, a[:2]...)
		after(300 * time.Millisecond)
		mustUpdate(t, c, a...)

		waiting := func() (owners []string) {
			r := snapshotOf(c).Rings[160]
			for _, key := range testkit.Keys(100) {
				if _, err := c.Route(consistenthash.WithKey(t.Context(), key)); errors.Is(err, balancer.ErrNoSubConnAvailable) {
					owners = append(owners, r.Owner(key))
				}
			}
			return owners
		}
		after(199 * time.Millisecond)
		if got := waiting(); slices.Contains(got, a[0]) || !slices.Contains(got, a[1]) || !slices.Contains(got, a[2]) {
			t.Errorf("at 499 ms the keys of %v wait", got)
		}
		after(time.Millisecond)
		if s := snapshotOf(c); !s.Backends[1].Down || s.Backends[2].Down || !slices.Contains(waiting(), a[2]) {
			t.Errorf("at 500 ms only the first silent backend should be skipped: %+v", s.Backends)
		}
		after(300 * time.Millisecond)
		if got := waiting(); got != nil {
			t.Errorf("at 800 ms the keys of %v still wait", got)
		}
	})
}

func TestCallsWaitPastTheGraceWhenNothingElseWillDo(t *testing.T) {
	for _, config := range []string{`{}`, `{"failover":"none"}`, `{"connectGrace":"0s"}`} {
		synctest.Test(t, func(t *testing.T) {
			c := newChannel(t, config)
			c.Ignores = func(string) bool { return true }
			mustUpdate(t, c, fakechannel.Addresses(2)...)
			after(10 * time.Second)
			for _, key := range []string{"key", ""} {
				if _, err := c.Route(consistenthash.WithKey(t.Context(), key)); !errors.Is(err, balancer.ErrNoSubConnAvailable) {
					t.Errorf("%s: key %q gives %v, want it to wait", config, key, err)
				}
			}
			if got := c.State().ConnectivityState; got != connectivity.Connecting {
				t.Errorf("%s: state = %v", config, got)
			}
		})
	}
}

func TestRecentTrafficForgetsOldCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChannel(t, `{"hotKeys":true}`)
		mustUpdate(t, c, "127.0.0.1:1")
		callThenWait := func(key string, calls int) {
			for range calls {
				if _, err := c.Route(consistenthash.WithKey(t.Context(), key)); err != nil {
					t.Fatal(err)
				}
			}
			after(time.Minute)
		}
		check := func(recent uint64, keys ...string) {
			t.Helper()
			s := snapshotOf(c)
			var got []string
			for _, k := range s.HotKeys {
				got = append(got, k.Key)
			}
			reports := policy.Reports()
			picks := reports[len(reports)-1].Backends[0].Recent.Picks
			if picks.Total() != recent || !slices.Equal(got, keys) || s.DistinctKeys != len(keys) {
				t.Errorf("got %+v and %q (%d distinct), want %d picks and %q", picks, got, s.DistinctKeys, recent, keys)
			}
		}
		callThenWait("old", 10_000)
		check(10_000, "old")
		callThenWait("new", 1000) // too few to end a window
		check(11_000, "old", "new")
		callThenWait("new", 9000)
		check(10_000, "new")

		mustUpdate(t, c, "127.0.0.1:1")
		check(10_000, "new")
		mustUpdate(t, c, "127.0.0.1:1", "127.0.0.1:2")
		check(0)
		if got := snapshotOf(c).Backends[0].Picks.Total(); got != 20_000 {
			t.Errorf("total picks = %d, want 20000", got)
		}
	})
}

func TestChangingASnapshotDoesNotChangeRouting(t *testing.T) {
	c := newChannel(t, `{"boundedLoad":{},"methods":[{"name":"/a/","argumentHeaders":["h"]}]}`)
	mustUpdate(t, c, "127.0.0.1:1")
	s := snapshotOf(c)
	want := s.Config.ServiceConfigJSON()
	s.Config.Arguments[0], s.Config.BoundedLoad.Factor, s.Config.Methods[0].ArgumentHeaders[0] = 9, 9, "x"
	clear(s.Rings)
	if again := snapshotOf(c); again.Config.ServiceConfigJSON() != want || len(again.Rings) != 1 {
		t.Errorf("the channel changed: %+v", again)
	}
}
