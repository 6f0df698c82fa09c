package ringz

import (
	"fmt"
	"slices"
	"testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestLookupInAShardAgreesWithRealCalls(t *testing.T) {
	f := startFleet(t, `{}`, caches(8))
	const inShard = "&tenant=acme&size=3"
	shard := getChannel(t, inShard).Lookup.Shard
	if len(shard) != 3 {
		t.Fatalf("the shard is %v, want three backends", shard)
	}
	f.kill(t, string(shard[0]))
	ctx := consistenthash.WithShard(t.Context(), "acme", 3)
	for _, key := range testkit.Keys(30) {
		l := getChannel(t, "key="+key+inShard).Lookup
		var route consistenthash.Route
		if _, err := testkit.Call(consistenthash.WithKey(ctx, key), f.conn, consistenthash.ReportRoute(&route)); err != nil {
			t.Fatal(err)
		}
		if l.Owner != text(route.Owner) || l.Backend != text(route.Backend) || len(l.Successors) != 2 || !slices.Contains(shard, l.Backend) {
			t.Errorf("key %q: lookup is %+v, but the call took %+v", key, l, route)
		}
	}
	page := getPage(t, Handler(), "?key=k"+inShard)
	says := fmt.Sprintf(`The shard of "acme" is %s down, %s ready, %s ready.`, shard[0], shard[1], shard[2])
	wantText(t, page, says)
	wantText(t, getPage(t, Handler(), submit(t, page, "key", "other")), says)
	wantText(t, getPage(t, Handler(), linkNamed(t, page, "Sort by name")), says)
	wantText(t, getPage(t, Handler(), "?key=k&tenant=acme&size=257"), "the shard's size is 257; want 1 to 256")

	f.kill(t, string(shard[0]), string(shard[1]), string(shard[2]))
	if _, err := testkit.Call(consistenthash.WithKey(ctx, "k"), f.conn); err == nil {
		t.Fatal("a call to a shard that is down succeeded")
	}
	wantText(t, getPage(t, Handler(), "?key=k"+inShard), "every backend of the shard is down")
	wantCause(t, causeUnavailable, "(1 of 31) failed because no backend of their shard takes calls")
}

func TestATenantWithNoSizeIsAskedForOne(t *testing.T) {
	h := newModel(t, caches(8), 160)
	page := getPage(t, h, submit(t, getPage(t, h, "?key=k"), "tenant", "acme"))
	wantText(t, page, "What size is this tenant's shard?")
	wantText(t, getPage(t, h, submit(t, page, "size", "3")), `The shard of "acme" is`, `Key "k"`)
}

func TestABusyTenantIsToldAsCallsInShards(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		key    func(int) string
		want   []string
	}{
		"many keys":      {`{"hotKeys":true}`, distinctKeys, []string{"shards warn"}},
		"ten keys":       {`{"hotKeys":true}`, func(i int) string { return distinctKeys(i % 10) }, []string{"shards warn"}},
		"keys untracked": {`{}`, distinctKeys, []string{"shards warn"}},
		"one hot key":    {`{"hotKeys":true}`, everyOther("celebrity"), []string{"shards warn", "hotKey warn"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := startOnOneServer(t, test.config, endpointsOf(caches(12)))
			f.pickIn(consistenthash.WithShard(t.Context(), "acme", 3), t, 2000, test.key)
			wantCause(t, causeShards, "100% of recent attempts were calls in shards")
			wantFindings(t, test.want...)
		})
	}
}

func TestAHotKeyInAShardIsLookedUpThere(t *testing.T) {
	f := startOnOneServer(t, `{"hotKeys":true}`, endpointsOf(caches(12)))
	inShard := consistenthash.WithShard(t.Context(), "acme", 3)
	f.pick(t, 1000, distinctKeys)
	f.pickIn(inShard, t, 1000, func(int) string { return "celebrity" })
	var route consistenthash.Route
	_, err := testkit.Call(consistenthash.WithKey(inShard, "celebrity"), f.conn, consistenthash.ReportRoute(&route))
	testkit.Must(t, err)
	if getLookup(t, "celebrity", "").Owner == text(route.Owner) {
		t.Fatal("the key has the same owner outside the shard, so this test shows nothing")
	}
	page := getPage(t, Handler(), "")
	wantText(t, page, `In the shard of "acme", one hot key, "celebrity"`, route.Owner+" had")
	wantText(t, getPage(t, Handler(), linkNamed(t, page, "celebrity")), `The shard of "acme" is`, "Its owner is "+route.Owner)
}

func TestShardsAreNotBlamedForAHotKeyOutsideThem(t *testing.T) {
	f := startOnOneServer(t, `{"hotKeys":true}`, endpointsOf(caches(5)))
	for tenant := range 500 {
		f.pickIn(consistenthash.WithShard(t.Context(), fmt.Sprint(tenant), 3), t, 3, func(i int) string { return fmt.Sprint(tenant, "/", i) })
	}
	f.pick(t, 1500, everyOther("celebrity"))
	wantCause(t, causeHotKey, `One hot key, "celebrity"`)
}
