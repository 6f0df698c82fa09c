package ringz

import (
	"strings"
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/resolver/attr"
)

// threeZones has cache-0, cache-3 and cache-6 in zone a.
func threeZones() []resolver.Endpoint { return inZones(endpointsOf(caches(9)), "a", "b", "c") }

func wantNoText(t *testing.T, query string, phrases ...string) {
	t.Helper()
	shown := textOf(getPage(t, Handler(), query))
	for _, phrase := range phrases {
		if strings.Contains(shown, phrase) {
			t.Errorf("the page has %q:\n%s", phrase, clip(shown, 3000))
		}
	}
}

func TestSaysThatCallsLeaveTheZoneAndWhy(t *testing.T) {
	const config = `{"owners":3,"zone":"a"}`
	t.Run("drained", func(t *testing.T) {
		f := startOnOneServer(t, config, withStatus(threeZones(), attr.Draining, 0, 3, 6))
		const says = `Calls are leaving zone "a", because every backend in it is draining`
		wantCause(t, causeLeavingZone, says)
		f.pick(t, 1500, distinctKeys)
		wantCause(t, causeLeavingZone, says)
		wantNoText(t, "", "Its owners are preferred", "Calls that pass them count as failover")
		wantText(t, getPage(t, Handler(), "?key=k"), "because no owner in this client's zone can take it")
	})
	t.Run("down or draining", func(t *testing.T) {
		startOnOneServer(t, config, withStatus(withStatus(threeZones(), attr.Draining, 0, 3), attr.Down, 6))
		wantCause(t, causeFailover, "cache-6 is down")
		wantText(t, shownFindings(t)[1], `Calls are leaving zone "a", because every backend in it is down or draining`)
	})
	t.Run("misspelt", func(t *testing.T) {
		startOnOneServer(t, `{"owners":3,"zone":"A"}`, threeZones())
		wantCause(t, causeLeavingZone, `zone "A", because no backend is in it`)
	})
	t.Run("partly drained", func(t *testing.T) {
		startOnOneServer(t, config, withStatus(threeZones(), attr.Draining, 3)).pick(t, 1500, distinctKeys)
		wantCause(t, causeNone)
		wantText(t, getPage(t, Handler(), ""), "cache-3 is draining, so calls for keys with no other owner here are leaving it")
	})
}

func TestLookupShowsEachOwnersZoneAndStateAsALink(t *testing.T) {
	startOnOneServer(t, `{"owners":3,"zone":"a"}`, withStatus(threeZones(), attr.Draining, 1))
	page := getPage(t, Handler(), "?key="+keyOwnedBy(t, "cache-1", "cache-3"))
	wantText(t, page, "cache-1 zone b draining, cache-3 zone a ready",
		"go to cache-3, one of its owners, because this client prefers its own zone")
	row := getPage(t, Handler(), linkNamed(t, page, "cache-1"))
	if got := listed(row); len(got) != 1 || got[0] != "cache-1" {
		t.Errorf("the owner's link lists %v", got)
	}
	wantText(t, row, "Its owners are cache-1")
}
