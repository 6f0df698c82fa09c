package ringz

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
)

// A model is a snapshot filled in by hand, for fleets too many or large to start.
type model struct{ consistenthash.Snapshot }

func newModel(t *testing.T, members []ring.Member, replicas int) *model {
	t.Helper()
	r, err := ring.New(members, replicas)
	if err != nil {
		t.Fatal(err)
	}
	m := &model{consistenthash.Snapshot{
		ID:     1,
		Target: "fleet:///model",
		Config: consistenthash.Config{Replicas: replicas, KeyHash: "md5", OnMissingKey: "spread", Failover: "next"},
		Rings:  map[int]*ring.Ring{replicas: r},
	}}
	shares := r.Shares()
	for i, member := range r.Members() {
		m.Backends = append(m.Backends, consistenthash.BackendSnapshot{ID: member.ID, Weight: member.Weight, Share: shares[i], State: connectivity.Ready})
	}
	return m
}

// send counts calls with one key, and returns the backend that got them.
func (m *model) send(hash uint32, calls int) *consistenthash.BackendSnapshot {
	b := &m.Backends[mainRing(m.Snapshot).OwnerIndex(hash)]
	b.RecentPicks.Owner += uint64(calls)
	return b
}

func (m *model) sendKeys(random *rand.Rand, keys, callsEach int) {
	for range keys {
		m.send(random.Uint32(), callsEach)
	}
	m.DistinctKeys += keys
}

func (m *model) sendHotKey(key string, calls, outOf int) {
	owner := m.send(ring.MD5(key), calls)
	m.HotKeys = append(m.HotKeys, consistenthash.HotKey{Key: key, Owner: owner.ID, Share: float64(calls) / float64(outOf)})
	m.DistinctKeys++
}

func (m *model) diagnose() diagnosis { return diagnose(newChannel(m.Snapshot)) }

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
	for _, size := range []struct{ backends, fleets int }{{1, 2}, {2, 60}, {3, 60}, {5, 60}, {20, 30}, {100, 6}, {1000, 2}} {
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
				m.Backends[i].RecentPicks.Owner = uint64(m.Backends[i].Share * 1e12)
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
			m := newModel(t, members, test.replicas)
			m.Config.HotKeys = true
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
		if c := newChannel(m.Snapshot); busiestFirst(c.Backends)[0].Load >= unevenLoad {
			overloaded++
			if got := diagnose(c); got.Cause != causeHotKey {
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
	for i := range dead.RecentPicks.Owner {
		m.Backends[100+i].RecentPicks.Failover++
	}
	dead.Down, dead.RecentPicks.Owner = true, 0
	if got := m.diagnose(); got.Cause != causeFailover {
		t.Errorf("diagnosis is %+v, want the dead backend", got)
	}

	m.sendHotKey("hot", 25_000, 125_000)
	if got := m.diagnose(); got.Cause != causeHotKey {
		t.Errorf("diagnosis is %+v, want the hot key, which matters more", got)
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
