package ringz

import (
	"testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestShowsTheRingHashPlacement(t *testing.T) {
	f := startFleet(t, `{"placement":"ring_hash","hotKeys":true}`, caches(4))
	f.pick(t, 1500, distinctKeys)
	wantCause(t, causeNone)
	page := getPage(t, Handler(), "?key=k")
	wantText(t, page, "placed as by ring_hash", "1,024 points", `Key "k" has the place`)
	wantNoText(t, "?key=k", "replicas", "Shard size", "No points")
	if marks := elements(page, "path"); len(marks) != 1 || attribute(marks[0], "transform") == "rotate(0.00)" {
		t.Error("the picture does not mark the key")
	}
	wantText(t, getPage(t, Handler(), "?tenant=acme&size=2"), `a shard needs the placement "dubbo" or "even"`)

	f.pick(t, 1500, func(int) string { return "celebrity" })
	wantCause(t, causeHotKey, `"celebrity"`)
}

func TestARingHashRingWithNoRoomForSomeMembers(t *testing.T) {
	f := startFleet(t, `{"placement":"ring_hash","minRingSize":3,"maxRingSize":3}`, caches(6))
	f.pick(t, 1000, distinctKeys)
	wantCause(t, causeLopsidedRing, "with 3 points", "Raise minRingSize and maxRingSize", "ends agreement with ring_hash")
	wantText(t, getPage(t, Handler(), ""), "No points 3 of 6 backends")

	f.kill(t, "cache-0")
	for _, key := range testkit.Keys(20) {
		l := getLookup(t, key, "")
		var route consistenthash.Route
		if _, err := testkit.Call(consistenthash.WithKey(t.Context(), key), f.conn, consistenthash.ReportRoute(&route)); err != nil {
			t.Fatal(err)
		}
		if l.Owner != text(route.Owner) || l.Backend != text(route.Backend) || len(l.Successors) != 5 {
			t.Errorf("key %q: lookup is %+v, but the call took %+v", key, l, route)
		}
	}
}
