package ringz

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

func randomFleet(random *rand.Rand, n, maxWeight int) []ring.Member {
	members := make([]ring.Member, n)
	for i := range members {
		members[i] = ring.Member{ID: fmt.Sprintf("pod-%d-%x", i, random.Uint32()), Weight: 1 + random.IntN(maxWeight)}
	}
	return members
}

func TestDefaultRingsAndChanceRaiseFewFalseAlarms(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	judged, alarms := 0, 0
	for _, size := range []struct{ backends, fleets int }{{1, 2}, {2, 40}, {3, 40}, {5, 40}, {20, 15}, {100, 4}, {1000, 1}} {
		for fleet := range size.fleets {
			m := newModel(t, randomFleet(random, size.backends, 1+2*(fleet%2)), ring.DefaultReplicas)
			judge := func() {
				judged++
				if d := m.diagnose(); d.Cause != causeNone && d.Cause != causeTooFewCalls {
					alarms++
					t.Logf("%d backends: %s", size.backends, d.Summary)
				}
			}
			for _, more := range []int{10, 90, 200, 700, 4000} {
				m.sendKeys(random, more, 1)
				judge()
			}
			// With endless calls, only the ring's own unevenness is left.
			for i := range m.Backends {
				m.Backends[i].Recent.Picks.Owner = uint64(m.Backends[i].Share * 1e12)
			}
			judge()
		}
	}
	if float64(alarms) > 2*falseAlarms*float64(judged) {
		t.Errorf("%d false alarms in %d judgements", alarms, judged)
	}
}

func TestNamesTheCauseInAnyFleet(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, backends := range []int{10, 10, 10, 50, 50, 1000} {
		members, calls := randomFleet(random, backends, 1), 100*backends+2000
		for _, test := range []struct {
			want     cause
			replicas int
			load     func(*model)
		}{
			{causeFewKeys, 160, func(m *model) {
				for key := range 8 {
					m.sendHotKey(fmt.Sprint(key), calls/8, calls)
				}
			}},
			{causeFewKeys, 160, func(m *model) {
				for key := range 8 {
					m.sendHotKey(fmt.Sprint(key), calls/8, calls*51/50)
				}
				m.sendKeys(random, calls/50, 1)
			}},
			{causeFewKeys, 160, func(m *model) { m.sendHotKey("only", calls, calls) }},
			{causeHotKey, 160, func(m *model) {
				m.sendHotKey("hot", calls/5, calls)
				m.sendKeys(random, calls*4/5, 1)
			}},
			{causeHotKey, 160, func(m *model) {
				m.sendHotKey("hot", 9*calls, 10*calls)
				m.sendKeys(random, 10, calls/10)
			}},
			{causeLopsidedRing, 4, func(m *model) { m.sendKeys(random, calls, 1) }},
		} {
			m := newModelWith(t, fmt.Sprintf(`"hotKeys":true,"replicas":%d`, test.replicas), endpointsOf(members))
			test.load(m)
			if got := m.diagnose(); got.Cause != test.want {
				t.Errorf("%d backends: diagnosis is %+v, want the cause %s", backends, got, test.want)
			}
		}
	}
}

// On two backends, such a key adds at most a fifth to its owner's ring share.
func TestAHotKeyOnTwoBackendsIsNotPutDownToChance(t *testing.T) {
	random, overloaded := rand.New(rand.NewPCG(9, 10)), 0
	for range 20 {
		m := newModel(t, randomFleet(random, 2, 1), 160)
		m.sendHotKey("hot", 4000, 20_000)
		m.sendKeys(random, 16_000, 1)
		if c := m.channel(); busiestFirst(c.Backends)[0].Load >= unevenLoad {
			overloaded++
			if got := m.diagnose(); got.Cause != causeHotKey {
				t.Errorf("diagnosis is %+v, want the hot key", got)
			}
		}
	}
	if overloaded == 0 {
		t.Error("no backend was overloaded")
	}
}

func TestOneDeadBackendInAThousand(t *testing.T) {
	m := newModel(t, caches(1000), 160)
	m.sendKeys(rand.New(rand.NewPCG(5, 6)), 100_000, 1)
	dead := &m.Backends[7]
	for i := range dead.Recent.Picks.Owner {
		m.Backends[100+i].Recent.Picks.Failover++
	}
	dead.Recent.Picks.Owner = 0
	m.setState(routing.Failed, 7)
	if got := m.diagnose(); got.Cause != causeFailover {
		t.Errorf("diagnosis is %+v, want the dead backend", got)
	}

	m.sendHotKey("hot", 25_000, 125_000)
	if got := m.diagnose(); got.Cause != causeHotKey || !strings.Contains(got.Also, "is down") {
		t.Errorf("diagnosis is %+v, want the hot key, which costs more calls, and then the dead backend", got)
	}
}

func TestBackendsThatSharePointsMakeADefaultRingLopsided(t *testing.T) {
	// Dubbo hashes an address and a number with nothing between, so the points
	// of port 1 and number 10 are those of port 11 and number 0.
	var members []ring.Member
	for _, port := range []int{1, 11, 12, 13} {
		members = append(members, ring.Member{ID: fmt.Sprint("10.0.0.1:", port)})
	}
	m := newModel(t, members, 160)
	m.sendKeys(rand.New(rand.NewPCG(7, 8)), 20_000, 1)
	if got := m.diagnose(); got.Cause != causeLopsidedRing {
		t.Errorf("diagnosis is %+v, want a lopsided ring", got)
	}
}

func TestOwnersZonesDrainingAndPlacementRaiseFewFalseAlarms(t *testing.T) {
	const fleets = 24
	random, alarms := rand.New(rand.NewPCG(11, 12)), 0
	for range fleets {
		endpoints := inZones(endpointsOf(randomFleet(random, 3*(2+random.IntN(9)), 1)), "a", "b", "c")
		if random.IntN(2) == 0 {
			withStatus(endpoints, attr.Draining, random.IntN(len(endpoints)))
		}
		config := fmt.Sprintf(`"owners":%d,"placement":%q%s`, 1+random.IntN(4), oneOf(random, "dubbo", "even"), oneOf(random, "", `,"zone":"a"`))
		m := newModelWith(t, config, endpoints)
		m.sendKeys(random, 8000, 1)
		if d := m.diagnose(); d.Cause != causeNone {
			alarms++
			t.Logf("%d backends with %s: %s", len(endpoints), config, d.Summary)
		}
	}
	if alarms > 1 {
		t.Errorf("%d false alarms in %d fleets", alarms, fleets)
	}
}

func TestTheEvenPlacementIsHeldToItsOwnStandard(t *testing.T) {
	members := caches(50)
	dubbo, even := newModel(t, members, 160), newModelWith(t, `"placement":"even"`, endpointsOf(members))
	if usual, got := lopsidedAt(50, dubbo.Fleet.Default), lopsidedAt(50, even.Fleet.Default); got != unevenLoad || usual < 1.3 {
		t.Errorf("a ring is lopsided from %.2f, or with the even placement %.2f; want about 1.35 and 1.2", usual, got)
	}

	// These share most of their points, which no placement can mend.
	sharing := []ring.Member{{ID: "10.0.0.1:1"}, {ID: "10.0.0.1:11"}, {ID: "10.0.0.1:12"}, {ID: "10.0.0.1:13"}}
	m := newModelWith(t, `"placement":"even"`, endpointsOf(sharing))
	m.sendKeys(rand.New(rand.NewPCG(7, 8)), 20_000, 1)
	if d := m.diagnose(); d.Cause != causeLopsidedRing || strings.Contains(d.Remedy, "placement") {
		t.Errorf("diagnosis is %+v, want a lopsided ring and no offer of the placement that it has", d)
	}
}

func TestAdviceForMoreReplicasOffersTheEvenPlacement(t *testing.T) {
	m := newModel(t, caches(200), 160)
	for i := range m.Backends {
		m.Backends[i].Recent.Picks.Owner = uint64(m.Backends[i].Share * 1e9)
	}
	if d := m.diagnose(); d.Cause != causeNone || !strings.Contains(d.Remedy, "more replicas") || !strings.Contains(d.Remedy, `"placement": "even"`) {
		t.Errorf("diagnosis is %+v, want both remedies for an ordinary ring", d)
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
