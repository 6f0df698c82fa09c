package policy

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
)

func TestUpdateKeepsServersThatStayAndClosesThoseThatLeave(t *testing.T) {
	withFixture(t, `{}`, func(t *testing.T, f *fixture) {
		f.list("a:1", "b:1")
		kept := f.balancer.table.slots[1]
		f.list("b:1", "c:1")
		f.pass(time.Second)
		if now := f.balancer.table.slots[0]; now.server != kept.server || now.results != kept.results || f.Connected() != 2 {
			t.Errorf("b's slot was %+v and is %+v, with %d connections", kept, now, f.Connected())
		}
	})
}

func TestOnlyAChangeOfRoutingOutdatesAView(t *testing.T) {
	withFixture(t, `{}`, func(t *testing.T, f *fixture) {
		f.list("a:1", "b:1")
		view := f.balancer.ViewState()
		f.list("b:1", "a:1")
		f.balancer.ResolverError(errors.New("no answer"))
		if isClosed(view.Outdated()) || f.balancer.ViewState() != view {
			t.Error("the same list, or a resolver's error, outdated the view")
		}
		f.SetServing("a:1", false)
		if !isClosed(view.Outdated()) || f.balancer.ViewState() == view {
			t.Error("a backend's failure left the view in use")
		}
	})
}

func TestRefusedListLeavesTheLastOneServing(t *testing.T) {
	withFixture(t, `{}`, func(t *testing.T, f *fixture) {
		f.list("a:1")
		err := f.Update(fakechannel.List(fakechannel.Addresses(ring.MaxMembers + 1)...))
		if !errors.Is(err, balancer.ErrBadResolverState) || !strings.Contains(err.Error(), "the limit is") {
			t.Errorf("the update gave %v", err)
		}
		if got, err := f.Route(withKey(t.Context(), "key")); got != "a:1" {
			t.Errorf("the call went to %q: %v", got, err)
		}
	})
}

func TestCloseEndsConnectionsAndViews(t *testing.T) {
	withFixture(t, `{}`, func(t *testing.T, f *fixture) {
		f.list("a:1", "b:1")
		view := f.balancer.ViewState()
		f.Close()
		if f.Connected() > 0 || !isClosed(view.Outdated()) || f.balancer.ViewState() != nil || Find(f.balancer.id) != nil {
			t.Errorf("%d connections are open, or the instance can still be seen", f.Connected())
		}
	})
}

func TestChannelState(t *testing.T) {
	for name, tc := range map[string]struct {
		config    string
		addresses []string
		want      connectivity.State
	}{
		"one is ready":                       {`{}`, []string{"ready:1", "refuses:1", "slow:1"}, connectivity.Ready},
		"one is still connecting":            {`{}`, []string{"refuses:1", "refuses:2", "slow:1"}, connectivity.Connecting},
		"all have failed":                    {`{}`, []string{"refuses:1", "refuses:2"}, connectivity.TransientFailure},
		"a lazy channel finds the ready one": {`{"connect":"lazy"}`, []string{"ready:1", "refuses:1", "refuses:2"}, connectivity.Ready},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, tc.config, func(t *testing.T, f *fixture) {
				f.Refuses = func(address string) bool { return strings.HasPrefix(address, "refuses") }
				f.Ignores = func(address string) bool { return strings.HasPrefix(address, "slow") }
				f.list(tc.addresses...)
				if got := f.State().ConnectivityState; got != tc.want {
					t.Errorf("the channel is %v, want %v", got, tc.want)
				}
			})
		})
	}
}

func TestLazyChannelDialsAlongTheOrderOfItsLastCall(t *testing.T) {
	withFixture(t, `{"connect":"lazy"}`, func(t *testing.T, f *fixture) {
		var dialled []string
		f.Refuses = func(address string) bool { dialled = append(dialled, address); return false }
		f.list(fakechannel.Addresses(20)...)
		first := dialled[0]
		// The key's first two backends must be others than the one that is connected.
		keys := testkit.Keys(100)
		key := keys[slices.IndexFunc(keys, func(key string) bool { return !slices.Contains(f.orderOf(key)[:2], first) })]
		_, _ = f.Route(withKey(t.Context(), key))
		f.pass(0)
		order := f.orderOf(key)
		f.SetServing(first, false)
		f.SetServing(order[0], false)
		f.pass(0)
		if want := []string{first, order[0], order[1]}; !slices.Equal(dialled, want) {
			t.Errorf("it dialled %v, want %v", dialled, want)
		}
	})
}
