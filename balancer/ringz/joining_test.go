package ringz

import (
	"slices"
	"testing"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestAJoiningBackendIsShownAndIsNoSkew(t *testing.T) {
	for _, config := range []string{`{}`, `{"owners":2}`, `{"failover":"none"}`} {
		t.Run(config, func(t *testing.T) {
			startOnOneServer(t, config, withStatus(endpointsOf(caches(4)), attr.Joining, 0)).pick(t, 1000, distinctKeys)
			wantCause(t, causeNone, "Load is even")
			page := getPage(t, Handler(), "")
			if got := listed(getPage(t, Handler(), linkNamed(t, page, "1 of 4 backends"))); !slices.Equal(got, []string{"cache-0"}) {
				t.Errorf("the backends that are joining are %v", got)
			}
			wantText(t, page, "They own no key yet", "cache-0 10.0.0.1:50051 joining")
		})
	}
}

func TestAJoiningBackendThatIsDownFailsNoKeyOver(t *testing.T) {
	m := newModelWith(t, `"failover":"none"`, withStatus(endpointsOf(caches(3)), attr.Joining, 0))
	m.setState(routing.Failed, 2)
	wantText(t, getPage(t, m, ""), "cache-0 is down while joining", "down joining")
}

func TestLookupShowsNextOwnersWhereTheyDiffer(t *testing.T) {
	startOnOneServer(t, `{}`, withStatus(endpointsOf(caches(3)), attr.Joining, 0))
	moving := 0
	for _, key := range testkit.Keys(20) {
		if l := getLookup(t, key, ""); l.NextOwners[0] == l.Owner {
			wantNoText(t, "?key="+key, "next owner")
		} else {
			moving++
			wantText(t, getPage(t, Handler(), "?key="+key), "Its next owner, once", "have left: cache-0 joining")
		}
	}
	if moving == 0 || moving == 20 {
		t.Errorf("%d of 20 keys have another next owner", moving)
	}
}
