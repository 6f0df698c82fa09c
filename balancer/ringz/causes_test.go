package ringz

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/testkit"
)

// getChannel returns the only channel's JSON. Its texts are still escaped.
func getChannel(t *testing.T, query string) *channel {
	t.Helper()
	var rep report
	if err := json.Unmarshal([]byte(get(t, Handler(), "?format=json&"+query)), &rep); err != nil {
		t.Fatal(err)
	}
	if len(rep.Channels) != 1 {
		t.Fatalf("got %d channels, want 1", len(rep.Channels))
	}
	return rep.Channels[0]
}

func wantCause(t *testing.T, want cause, phrases ...string) {
	t.Helper()
	if got := getChannel(t, "").Diagnosis; got.Cause != want {
		t.Errorf("diagnosis is %+v, want the cause %s", got, want)
	}
	for _, p := range elements(getPage(t, Handler(), ""), "p") {
		if strings.HasPrefix(attribute(p, "class"), "diagnosis") {
			wantText(t, p, phrases...)
			return
		}
	}
	t.Error("the page has no diagnosis")
}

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
		{"replicas 4", `{"replicas":4,"hotKeys":true}`, 1500, distinctKeys, nil, causeLopsidedRing, []string{"The ring is lopsided: with 4 replicas", "Raise replicas"}},
		{"a dead backend", hotKeysOn, 1000, distinctKeys, []string{"cache-2"}, causeFailover, []string{"diverted from a failed backend: cache-2 is down"}},
		{"no keys", hotKeysOn, 500, noKeys, nil, causeNoKey, []string{"100% of recent calls have no key"}},
		{"even load", hotKeysOn, 2000, distinctKeys, nil, causeNone, []string{"Load is even"}},

		{"8 keys with hotKeys off", `{}`, 1000, eightKeys, nil, causeUnevenKeys, []string{"The keys are uneven", `"hotKeys": true`}},
		{"one key at 20% with hotKeys off", `{}`, 1000, everyFifth("celebrity"), nil, causeUnevenKeys, []string{"The keys are uneven", `"hotKeys": true`}},
		{"some calls with no key", `{}`, 500, everyFifth(""), nil, causeNoKey, []string{"20% of recent calls have no key"}},
		{"no key, hashed", `{"onMissingKey":"hash","hotKeys":true}`, 1000, everyFifth(""), nil, causeNoKey, []string{"have no key", "owner of the empty key"}},
		{"a method's small ring", `{"methods":[{"name":"/grpc.testing.TestService/","replicas":4}]}`, 1500, distinctKeys, nil, causeLopsidedRing, []string{"A method's own ring is lopsided"}},
		{"a hot key beside an idle method's small ring", `{"hotKeys":true,"methods":[{"name":"/never.Called/","replicas":4}]}`, 3000, everyFifth("a"), nil, causeHotKey, []string{`One hot key, "a"`}},
		{"a hot key under the bound", `{"hotKeys":true,"boundedLoad":{}}`, 3000, everyFifth("celebrity"), nil, causeHotKey, []string{"acts only on a backend with minInFlight"}},
		{"one key on every call", hotKeysOn, 500, func(int) string { return "undefined" }, nil, causeFewKeys, []string{`mean to send the key "undefined"`}},
		{"only the called method fails over", `{"failover":"none","methods":[{"name":"/grpc.testing.TestService/","failover":"next"}]}`, 1000, distinctKeys, []string{"cache-2"}, causeFailover, []string{"cache-2 is down"}},
		{"a few calls with one key", hotKeysOn, 30, func(int) string { return "k" }, nil, causeTooFewCalls, []string{"30 recent calls over 5 backends"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := startFleet(t, test.config, caches(5))
			f.kill(t, test.dead...)
			f.call(t, test.calls, test.key)
			wantCause(t, test.want, test.says...)
		})
	}
}

func TestLoadInProportionToWeightIsEven(t *testing.T) {
	members := caches(4)
	members[1].Weight = 5
	startFleet(t, `{}`, members).call(t, 1000, distinctKeys)
	wantCause(t, causeNone, "Load is even")
}

func TestForgetsTrafficFromBeforeTheRingChanged(t *testing.T) {
	endpoints := endpointsOf(caches(5))
	conn, r := dial(t, "cache", testkit.ServiceConfig(`{"onMissingKey":"fail"}`), endpoints[:4], dialOnly(testkit.StartServer(t)))
	f := fleet{conn: conn}
	waitForReady(t, 4)
	f.call(t, 500, func(int) string { return "celebrity" })
	wantCause(t, causeUnevenKeys)
	f.try(t, 100, func(int) string { return "" })
	wantCause(t, causeNoKey)

	r.UpdateState(resolver.State{Endpoints: endpoints})
	waitForReady(t, 5)
	f.call(t, 500, distinctKeys)
	wantCause(t, causeNone)
}

func TestNamesABackendThatHasRecovered(t *testing.T) {
	f := startFleet(t, `{}`, caches(5))
	f.kill(t, "cache-2")
	f.call(t, 500, distinctKeys)
	f.servers["cache-2"].Restart(t)
	waitForReady(t, 5)
	wantCause(t, causeFailover, "now back")
}

func TestCallsLostWithoutFailoverAreNotBlamedOnKeys(t *testing.T) {
	for name, config := range map[string]string{
		"channel": `{"failover":"none"}`,
		"method":  `{"methods":[{"name":"/grpc.testing.TestService/","failover":"none"}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t, config, caches(3))
			f.kill(t, "cache-2")
			if f.try(t, 600, distinctKeys) == 0 {
				t.Fatal("no call failed")
			}
			wantCause(t, causeUnavailable, `cache-2 is down and failover is "none"`)
			wantText(t, getPage(t, Handler(), ""), "with the owner down")

			f.servers["cache-2"].Restart(t)
			waitForReady(t, 3)
			wantCause(t, causeUnavailable, "now back")
		})
	}
}

func TestNamesRefusedCalls(t *testing.T) {
	t.Run("all have no key", func(t *testing.T) {
		startFleet(t, `{"onMissingKey":"fail"}`, caches(2)).try(t, 20, func(int) string { return "" })
		wantCause(t, causeNoKey, "20 calls failed, 100% of recent ones, for having no key")
	})
	t.Run("some have no key", func(t *testing.T) {
		startFleet(t, `{"onMissingKey":"fail"}`, caches(2)).try(t, 500, everyFifth(""))
		wantCause(t, causeNoKey, "100 calls failed, 20% of recent ones")
	})
	t.Run("a bad key", func(t *testing.T) {
		f := startFleet(t, `{"indicesHeader":"x-indices"}`, caches(2))
		if _, err := testkit.Call(metadata.AppendToOutgoingContext(t.Context(), "x-indices", "first"), f.conn); err == nil {
			t.Fatal("the call did not fail")
		}
		wantCause(t, causeBadKey, "1 call failed", "could not be read")
	})
}

func TestNamesABackendThatFailedAfterTheLastCall(t *testing.T) {
	f := startFleet(t, `{}`, caches(4))
	f.call(t, 500, distinctKeys)
	f.kill(t, "cache-1", "cache-2")
	wantCause(t, causeFailover, "cache-1 and 1 other are down")
}

func TestNamesRetries(t *testing.T) {
	f := startFleetWith(t, `{"loadBalancingConfig":[{"consistent_hash":{"retryElsewhere":true}}],
		"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":2,"initialBackoff":"0.001s",
			"maxBackoff":"0.001s","backoffMultiplier":1,"retryableStatusCodes":["UNAVAILABLE"]}}]}`, caches(5))
	f.servers["cache-2"].OnCall(func(context.Context) error { return status.Error(codes.Unavailable, "sick") })
	f.call(t, 500, distinctKeys)
	wantCause(t, causeRetry, "diverted by retries")
}

func TestNamesOverflow(t *testing.T) {
	f := startFleet(t, `{"boundedLoad":{}}`, caches(5))
	hold := f.holdCalls(t)
	for range 150 {
		hold("celebrity")
	}
	wantCause(t, causeOverflow, "diverted by boundedLoad")
}

func TestNamesAChannelWithNothingUp(t *testing.T) {
	t.Run("all down", func(t *testing.T) {
		startFleet(t, `{}`, caches(2)).kill(t, "cache-0", "cache-1")
		wantCause(t, causeUnavailable, "Every backend is down")
	})
	t.Run("no backends", func(t *testing.T) {
		startFleet(t, `{}`, nil)
		wantCause(t, causeUnavailable, "no backends")
		wantText(t, getPage(t, Handler(), "?key=k"), "there are no backends")
	})
}
