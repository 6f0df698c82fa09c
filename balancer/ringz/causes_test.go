package ringz

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestNamesTheCauseOfRealTraffic(t *testing.T) {
	eightKeys := func(i int) string { return distinctKeys(i % 8) }
	noKeys := func(int) string { return "" }
	const hotKeysOn = `{"hotKeys":true}`
	for _, test := range []struct {
		name, config string
		calls        int
		key          func(int) string
		dead         []string
		want         cause
		says         []string
	}{
		{"8 distinct keys", hotKeysOn, 1000, eightKeys, nil, causeFewKeys, []string{"too few distinct keys, about 8 for 5 backends"}},
		// Enough calls that the policy's random sample cannot miss the key.
		{"one key at 20%", hotKeysOn, 3000, everyFifth("celebrity"), nil, causeHotKey, []string{`One hot key, "celebrity"`, "boundedLoad"}},
		{"replicas 4", `{"replicas":4,"hotKeys":true}`, 1500, distinctKeys, nil, causeLopsidedRing, []string{"The ring is lopsided: with 4 replicas", "Raise replicas", `"placement": "even"`, "moves nearly every key and ends agreement with Dubbo"}},
		{"a dead backend", hotKeysOn, 1000, distinctKeys, []string{"cache-2"}, causeFailover, []string{"cache-2 is down", "went past their owner"}},
		{"no keys", hotKeysOn, 500, noKeys, nil, causeNoKey, []string{"100% of attempts", "(500 of 500) had no key", `header "x-hash-arg"`}},
		{"even load", hotKeysOn, 2000, distinctKeys, nil, causeNone, []string{"Load is even"}},

		{"8 keys with hotKeys off", `{}`, 1000, eightKeys, nil, causeUnevenKeys, []string{"Load was uneven", `"hotKeys": true`}},
		{"one key at 20% with hotKeys off", `{}`, 1000, everyFifth("celebrity"), nil, causeUnevenKeys, []string{"Load was uneven", `"hotKeys": true`}},
		{"some calls with no key", `{}`, 500, everyFifth(""), nil, causeNoKey, []string{"20% of attempts", "had no key"}},
		{"no key, hashed", `{"onMissingKey":"hash","hotKeys":true}`, 1000, everyFifth(""), nil, causeNoKey, []string{"had no key", "owner of the empty key"}},
		{"a method's small ring", `{"methods":[{"name":"/grpc.testing.TestService/","replicas":4}]}`, 1500, distinctKeys, nil, causeLopsidedRing, []string{"A method's own ring is lopsided"}},
		{"a hot key beside an idle method's small ring", `{"hotKeys":true,"methods":[{"name":"/never.Called/","replicas":4}]}`, 3000, everyFifth("a"), nil, causeHotKey, []string{`One hot key, "a"`}},
		{"a hot key under the bound", `{"hotKeys":true,"boundedLoad":{}}`, 3000, everyFifth("celebrity"), nil, causeHotKey, []string{"acts only on a backend with minInFlight"}},
		{"one key on every call", hotKeysOn, 500, func(int) string { return "undefined" }, nil, causeFewKeys, []string{`mean to send the key "undefined"`}},
		{"only the called method fails over", `{"failover":"none","methods":[{"name":"/grpc.testing.TestService/","failover":"next"}]}`, 1000, distinctKeys, []string{"cache-2"}, causeFailover, []string{"cache-2 is down"}},
		{"a few calls with one key", hotKeysOn, 30, func(int) string { return "k" }, nil, causeTooFewCalls, []string{"30 recent attempts over 5 backends"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := startFleet(t, test.config, caches(5))
			f.kill(t, test.dead...)
			f.pick(t, test.calls, test.key)
			wantCause(t, test.want, test.says...)
		})
	}
}

func TestLoadInProportionToWeightIsEven(t *testing.T) {
	members := caches(4)
	members[1].Weight = 5
	startFleet(t, `{}`, members).pick(t, 1000, distinctKeys)
	wantCause(t, causeNone, "Load is even")
}

func TestForgetsTrafficFromBeforeTheRingChanged(t *testing.T) {
	endpoints := endpointsOf(caches(5))
	conn, r := dial(t, "cache", testkit.ServiceConfig(`{"onMissingKey":"fail"}`), endpoints[:4], dialOnly(testkit.StartServer(t)))
	f := fleet{conn: conn}
	waitForReady(t, 4)
	f.pick(t, 500, func(int) string { return "celebrity" })
	wantCause(t, causeUnevenKeys)
	f.try(t, 100, func(int) string { return "" })
	wantCause(t, causeNoKey)

	r.UpdateState(resolver.State{Endpoints: endpoints})
	waitForReady(t, 5)
	f.pick(t, 500, distinctKeys)
	wantCause(t, causeNone)
}

func TestNamesRefusedCalls(t *testing.T) {
	t.Run("all have no key", func(t *testing.T) {
		startFleet(t, `{"onMissingKey":"fail"}`, caches(2)).try(t, 20, func(int) string { return "" })
		wantCause(t, causeNoKey, "(20 of 20) failed for having no key")
	})
	t.Run("some have no key", func(t *testing.T) {
		startFleet(t, `{"onMissingKey":"fail"}`, caches(2)).try(t, 500, everyFifth(""))
		wantCause(t, causeNoKey, "20% of attempts", "(100 of 500) failed")
	})
	t.Run("a bad key", func(t *testing.T) {
		f := startFleet(t, `{"indicesHeader":"x-indices"}`, caches(2))
		if _, err := testkit.Call(metadata.AppendToOutgoingContext(t.Context(), "x-indices", "first"), f.conn); err == nil {
			t.Fatal("the call did not fail")
		}
		wantCause(t, causeBadKey, "(1 of 1) failed", "could not be read")
	})
}

func TestNamesRetries(t *testing.T) {
	f := startFleetWith(t, `{"loadBalancingConfig":[{"consistent_hash":{"retryElsewhere":true}}],
		"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":2,"initialBackoff":"0.001s",
			"maxBackoff":"0.001s","backoffMultiplier":1,"retryableStatusCodes":["ABORTED"]}}]}`, caches(5))
	// It is a code that does not point at the server, so only the retries show.
	f.answerWith(codes.Aborted, "cache-2")
	f.call(t, 500, distinctKeys)
	wantCause(t, causeRetry, "were retries that went elsewhere")
}

func TestNamesOverflow(t *testing.T) {
	f := startFleet(t, `{"boundedLoad":{}}`, caches(5))
	hold := f.holdCalls(t)
	for range 150 {
		hold("celebrity")
	}
	wantCause(t, causeOverflow, "diverted by boundedLoad")
}

func TestAimedCallsAreShownAndAreNoSkew(t *testing.T) {
	f := startFleet(t, `{}`, caches(4))
	aim := func(id string, calls int) {
		for range calls {
			_, _ = testkit.Call(consistenthash.WithBackend(t.Context(), id), f.conn)
		}
	}
	aim("cache-1", 500)
	wantCause(t, causeTooFewCalls, "0 recent attempts", "aimed calls aside")
	f.pick(t, 1000, distinctKeys)
	wantCause(t, causeNone, "Load is even")
	wantText(t, getPage(t, Handler(), ""), "1,000 owner, 500 direct", "500 aimed")
	if got := getChannel(t, "").RecentPicks; got["direct"] != 500 || got["total"] != 1500 {
		t.Errorf("the recent picks are %v, want 500 direct of 1,500", got)
	}

	aim("nobody", 500)
	wantCause(t, causeUnavailable, "(500 of 2,000) failed because they were aimed at a backend")
}

func TestOwnersZonesAndDrainingAreNoSkew(t *testing.T) {
	const readsInZone = `{"zone":"a","methods":[{"name":"` + unaryCall + `","owners":3}]}`
	for name, test := range map[string]struct {
		config    string
		endpoints []resolver.Endpoint
	}{
		"several owners":                 {`{"owners":3}`, threeZones()},
		"a client zone":                  {`{"owners":3,"zone":"a"}`, threeZones()},
		"a client zone for one method":   {readsInZone, threeZones()},
		"a client zone that is not used": {`{"zone":"a","methods":[{"name":"/never.Called/","owners":3}]}`, threeZones()},
		"more zones than owners":         {`{"owners":2,"zone":"a"}`, threeZones()},
		"a tiny client zone":             {`{"owners":2,"zone":"a"}`, inZones(endpointsOf(caches(6)), "a", "b", "b", "b", "b", "b")},
		"one of three draining":          {`{}`, withStatus(endpointsOf(caches(3)), attr.Draining, 1)},
		"one of three owners draining":   {`{"owners":3}`, withStatus(endpointsOf(caches(4)), attr.Draining, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			startOnOneServer(t, test.config, test.endpoints).pick(t, 1500, distinctKeys)
			wantCause(t, causeNone)
		})
	}

	t.Run("but a hot key is, wherever it goes", func(t *testing.T) {
		for _, zone := range []string{"a", "b", "c"} {
			f := startOnOneServer(t, `{"owners":3,"hotKeys":true,"zone":"`+zone+`"}`, threeZones())
			f.pick(t, 2000, func(i int) string { return []string{"celebrity", distinctKeys(i)}[i%2] })
			wantCause(t, causeHotKey, `"celebrity"`, string(getLookup(t, "celebrity", "").Backend)+" had")
			_ = f.conn.Close()
		}
	})
}

func TestNamesOwnersThatCannotBeEven(t *testing.T) {
	t.Run("a small zone", func(t *testing.T) {
		startOnOneServer(t, `{"owners":2}`, inZones(endpointsOf(caches(5)), "a", "b", "b", "b", "b")).pick(t, 1000, distinctKeys)
		wantCause(t, causeUnevenOwners, `zone "a" gets about 50% of the calls with 20% of the weight`)
	})
	t.Run("a heavy backend", func(t *testing.T) {
		members := caches(3)
		members[1].Weight = 5
		startOnOneServer(t, `{"owners":3}`, endpointsOf(members)).pick(t, 1000, distinctKeys)
		wantCause(t, causeUnevenOwners, "cache-1 cannot take what its weight calls for")
	})
}
