package ringz

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

const unaryCall = "/grpc.testing.TestService/UnaryCall"

func getLookup(t *testing.T, key, method string) *lookup {
	t.Helper()
	return getChannel(t, url.Values{"key": {key}, "method": {method}}.Encode()).Lookup
}

func TestLookupAgreesWithRealCalls(t *testing.T) {
	for name, config := range map[string]string{
		"default":      `{}`,
		"xxhash":       `{"keyHash":"xxhash"}`,
		"no failover":  `{"failover":"none"}`,
		"hash no key":  `{"onMissingKey":"hash"}`,
		"fail no key":  `{"onMissingKey":"fail"}`,
		"other method": `{"methods":[{"name":"/grpc.testing.TestService/EmptyCall","replicas":8,"keyHash":"xxhash"}]}`,
		"method over service": `{"methods":[{"name":"` + unaryCall + `","replicas":8},
			{"name":"/grpc.testing.TestService/","replicas":16,"keyHash":"xxhash","failover":"none"}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t, config, caches(5))
			f.kill(t, "cache-1", "cache-3")
			for _, key := range append(testkit.Keys(30), "", " padded ", "a&b=c#d+%", "\xff\x00", "ключ") {
				l := getLookup(t, key, unaryCall)
				var route consistenthash.Route
				_, err := testkit.Call(consistenthash.WithKey(t.Context(), key), f.conn, consistenthash.ReportRoute(&route))
				switch {
				case err != nil || l.Outcome == outcomeFail:
					if err == nil || l.Outcome != outcomeFail {
						t.Errorf("key %q: lookup is %+v, but the call gave %v", key, l, err)
					}
				case l.Outcome == outcomeSpread:
					if route.Reason != consistenthash.ReasonNoKey || route.Owner != "" {
						t.Errorf("key %q is said to be spread, but took %+v", key, route)
					}
				case l.Owner != text(route.Owner) || l.Backend != text(route.Backend) || key != "" && string(l.Outcome) != route.Reason.String():
					t.Errorf("key %q: lookup is %+v, but the call took %+v", key, l, route)
				}
			}
		})
	}
}

func TestSuccessorsAreWhereCallsFailOver(t *testing.T) {
	f := startFleet(t, `{}`, caches(4))
	l := getLookup(t, "k", "")
	if len(l.Successors) != 3 {
		t.Fatalf("successors are %v, want the other three backends", l.Successors)
	}
	dead := []string{string(l.Owner)}
	for _, next := range l.Successors {
		f.kill(t, dead...)
		if got, err := testkit.Call(consistenthash.WithKey(t.Context(), "k"), f.conn); got != f.servers[string(next)].Addr {
			t.Fatalf("with %v dead the call reached %q (%v), want %s", dead, got, err, next)
		}
		wantText(t, getPage(t, Handler(), "?key=k"), "A call would now go to "+string(next)+", because its owner is down")
		dead = append(dead, string(next))
	}
}

func TestLookupFollowsBoundedLoad(t *testing.T) {
	members := caches(5)
	members[2].Weight = 3
	f := startFleet(t, `{"boundedLoad":{"factor":1.5,"minInFlight":2}}`, members)
	f.kill(t, "cache-4")
	hold := f.holdCalls(t)
	var outcomes []outcome
	for i := range 60 {
		l := getLookup(t, "celebrity", "")
		if got := hold("celebrity"); text(got) != l.Backend {
			t.Fatalf("call %d reached %s, but the lookup was %+v", i, got, l)
		}
		outcomes = append(outcomes, l.Outcome)
	}
	if !slices.Contains(outcomes, "overflow") {
		t.Errorf("no call overflowed: %v", outcomes)
	}
}

func TestLookupIgnoresTheBoundWithoutFailover(t *testing.T) {
	hold := startFleet(t, `{"boundedLoad":{},"methods":[{"name":"`+unaryCall+`","failover":"none"}]}`, caches(4)).holdCalls(t)
	for range 20 {
		if l := getLookup(t, "k", unaryCall); l.Outcome != "owner" || text(hold("k")) != l.Backend {
			t.Fatalf("lookup is %+v, want the owner", l)
		}
	}
}

func TestLookupSaysWhenACallWouldWait(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		down   bool
	}{
		"within connectGrace":       {`{"connectGrace":"60s"}`, false},
		"late, with nobody else up": {`{"connectGrace":"0.001s"}`, true},
		"late, with no failover":    {`{"connectGrace":"0.001s","failover":"none"}`, true},
	} {
		t.Run(name, func(t *testing.T) {
			silent := testkit.Listen(t, "127.0.0.1:0").Addr().String()
			conn, _ := dial(t, "cache", testkit.ServiceConfig(test.config), []resolver.Endpoint{endpoint(caches(1)[0], silent)})
			waitFor(t, 1, "connecting", func(b consistenthash.BackendSnapshot) bool { return b.Down == test.down })
			if l := getLookup(t, "k", ""); l.Outcome != outcomeWait {
				t.Errorf("lookup is %+v, want a wait", l)
			}
			ctx, cancel := context.WithTimeout(consistenthash.WithKey(t.Context(), "k"), 50*time.Millisecond)
			defer cancel()
			if _, err := testkit.Call(ctx, conn); status.Code(err) != codes.DeadlineExceeded {
				t.Errorf("the call gave %v, want it to wait", err)
			}
		})
	}
}

func TestLookupTakesAMethodAsPeopleTypeIt(t *testing.T) {
	startFleet(t, `{"methods":[{"name":"/shop.Cart/","replicas":8}]}`, caches(2))
	for _, method := range []string{"/shop.Cart/Get", " shop.Cart/Get\r\n", "/shop.Cart/", "shop.Cart"} {
		if l := getLookup(t, "k", method); l.Replicas != 8 {
			t.Errorf("method %q used %d replicas, want 8", method, l.Replicas)
		}
	}
	wantText(t, getPage(t, Handler(), "?key=k+&method=/shop.Cart/Get"), "16 points", "starts or ends with white space")
	wantText(t, getPage(t, Handler(), "?key=CORP%5C%5Calice"), "Each backslash that you type is hashed as it is")
}

// keyOwnedBy returns a key whose order starts with ids.
func keyOwnedBy(t *testing.T, ids ...string) string {
	t.Helper()
	c := newChannel(policy.Reports()[0], time.Now())
	for _, key := range testkit.Keys(1000) {
		if l := lookUp(c, query{key: new(text(key))}); slices.Equal(slices.Concat(l.Owners, l.Successors)[:len(ids)], texts(ids)) {
			return key
		}
	}
	t.Fatalf("no key's order starts with %v", ids)
	return ""
}

func TestAFullOwnerKeepsACallThatWouldWaitForItsSuccessor(t *testing.T) {
	members, f := caches(3), fleet{servers: map[string]*testkit.Server{"cache-0": testkit.StartServer(t), "cache-2": testkit.StartServer(t)}}
	silent := testkit.Listen(t, "127.0.0.1:0").Addr().String()
	f.conn, _ = dial(t, "cache", testkit.ServiceConfig(`{"connectGrace":"600s","failoverLimit":1,"boundedLoad":{"factor":1,"minInFlight":1}}`),
		[]resolver.Endpoint{endpoint(members[0], f.servers["cache-0"].Addr), endpoint(members[1], silent), endpoint(members[2], f.servers["cache-2"].Addr)})
	waitForReady(t, 2)
	key, hold := keyOwnedBy(t, "cache-0", "cache-1"), f.holdCalls(t)
	for range 5 {
		if l := getLookup(t, key, ""); l.Outcome == outcomeWait || text(hold(key)) != l.Backend {
			t.Fatalf("lookup is %+v, want where the call goes", l)
		}
	}
}

func TestNoKeyFailsWhenEveryBackendIsDown(t *testing.T) {
	f := startFleet(t, `{}`, caches(2))
	f.kill(t, "cache-0", "cache-1")
	if _, err := testkit.Call(t.Context(), f.conn); status.Code(err) != codes.Unavailable || getLookup(t, "", "").Outcome != outcomeFail {
		t.Errorf("the call gave %v and the lookup %+v, want both to fail", err, getLookup(t, "", ""))
	}
}

func TestLookupShowsEveryOwner(t *testing.T) {
	startOnOneServer(t, `{"owners":3,"failoverLimit":1}`, endpointsOf(caches(6)))
	l := getLookup(t, "k", "")
	if len(l.Owners) != 3 || !slices.Equal(l.Backends, l.Owners) || len(l.Successors) != 3 {
		t.Fatalf("lookup is %+v, want three owners that would all do, and three more", l)
	}
	wantText(t, getPage(t, Handler(), "?key=k"), "any of 3 of its owners",
		fmt.Sprintf("Its owners are %s ready, %s ready, %s ready.", l.Owners[0], l.Owners[1], l.Owners[2]), "no call go as far as "+string(l.Successors[1]))
}

func TestLookupSaysThatAnOwnerIsDraining(t *testing.T) {
	startOnOneServer(t, `{}`, withStatus(endpointsOf(caches(2)), attr.Draining, 0))
	wantText(t, getPage(t, Handler(), "?key="+keyOwnedBy(t, "cache-0")), "go to cache-1, because its owner is draining")
}
