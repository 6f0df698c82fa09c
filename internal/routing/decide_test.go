package routing_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/grpchash/grpchash/internal/routing"
)

// A situation is a random fleet, rule and call. It reaches mixes of states that
// real connections pass through too quickly to be tested.
type situation struct {
	routing.Fleet
	inFlight []int64
	tried    []bool
	call     routing.Call
	hash     uint32
}

func (s *situation) InFlightOn(i int) int64 { return s.inFlight[i] }

func (s *situation) InFlight() (all int64) {
	for _, n := range s.inFlight {
		all += n
	}
	return all
}

func (s *situation) String() string {
	var states []routing.State
	for i := range s.States {
		states = append(states, s.State(i))
	}
	return fmt.Sprintf("members %v in order %v, owners %d, reach %d, zone %q, bound %v, states %v, in flight %v, tried %v, call %+v",
		s.Members, s.order(), s.Default.Owners, s.Default.Reach(), s.Default.Zone, s.Default.BoundedLoad, states, s.inFlight, s.tried, s.call)
}

func (s *situation) order() []int { return slices.Collect(s.Order(s.Default, nil, s.hash)) }

func anyOf[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func randomLayout(t *testing.T, random *rand.Rand) *routing.Layout {
	members := make([]routing.Member, 1+random.IntN(10))
	for i := range members {
		members[i] = routing.Member{ID: fmt.Sprint(i), Weight: 1 + random.IntN(3), Zone: anyOf(random, "a", "a", "b", "")}
	}
	layout, err := routing.NewLayout(members, []routing.Rule{{
		Replicas: 4, Placement: anyOf(random, "dubbo", "even"), Owners: 1 + random.IntN(4), Zone: anyOf(random, "", "a", "b"),
		OnMissingKey: routing.MissingKeySpread, FailoverLimit: anyOf(random, nil, nil, new(0), new(1), new(3)), RetryElsewhere: true,
		BoundedLoad: anyOf(random, routing.Bound{}, routing.Bound{On: true, Factor: 1.25, MinInFlight: 2}),
	}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return layout
}

func forEachSituation(t *testing.T, check func(*situation)) {
	random := rand.New(rand.NewPCG(11, 11))
	for range 300 {
		layout := randomLayout(t, random)
		for range 40 {
			n := len(layout.Members)
			s := &situation{inFlight: make([]int64, n), tried: make([]bool, n), hash: random.Uint32()}
			s.Fleet = routing.Fleet{Layout: layout, States: make([]atomic.Uint32, n), Load: s}
			// A few states at a time make fleets that are all of a kind likely.
			var few [3]routing.State
			for i := range few {
				few[i] = anyOf(random, routing.Ready, routing.Ready, routing.Failed, routing.Failed, routing.Idle, routing.MarkedDown,
					routing.ConnectingInGrace, routing.ConnectingPastGrace, routing.Ready|routing.Draining, routing.Idle|routing.Draining)
			}
			retrying := random.IntN(2) == 0
			for i := range n {
				state := anyOf(random, few[:]...)
				s.States[i].Store(uint32(state))
				s.Counts.Add(layout, i, state, 1)
				s.inFlight[i], s.tried[i] = anyOf[int64](random, 0, 1, 20), retrying && random.IntN(2) == 0
			}
			if s.call.OutOfPatience = random.IntN(3) == 0; retrying {
				s.call.Tried = func(i int) bool { return s.tried[i] }
			}
			check(s)
		}
	}
}

func mayServe(state routing.State) bool { return state.TakesCalls() || state.IsConnecting() }

// checkDecision holds d to what is true of any call that may use only usable.
func checkDecision(t *testing.T, s *situation, d routing.Decision, usable []int) {
	t.Helper()
	var problem string
	switch {
	case (d.Verdict == routing.Fail) == slices.ContainsFunc(usable, func(i int) bool { return mayServe(s.State(i)) }):
		problem = "a call fails exactly when nothing that it may use can serve it"
	case d.Verdict == routing.Fail:
	case !slices.Contains(usable, d.Backend):
		problem = "a call stays within its reach"
	case d.Connect != routing.None && (!slices.Contains(usable, d.Connect) || s.State(d.Connect) != routing.Idle):
		problem = "a call dials only an idle backend within its reach"
	case d.Verdict == routing.Go && s.State(d.Backend) != routing.Ready:
		problem = "a call goes only to a ready backend"
	case d.Verdict == routing.Wait && !s.State(d.Backend).IsConnecting() && (s.State(d.Backend) != routing.Idle || d.Connect != d.Backend):
		problem = "a call waits only for a connection that is on its way"
	}
	if problem != "" {
		t.Fatalf("%s, but the decision is %+v with %v", problem, d, s)
	}
}

func TestKeyStaysWithinItsReachWhateverFailsRetriesOrFills(t *testing.T) {
	verdicts := map[routing.Verdict]int{}
	forEachSituation(t, func(s *situation) {
		order := s.order()
		usable, owners := order[:min(len(order), s.Default.Reach())], order[:min(len(order), s.Default.Owners)]
		d := s.DecideHash(s.Default, s.hash, &s.call)
		checkDecision(t, s, d, usable)
		if d.Owner != order[0] || d.Verdict != routing.Fail && (d.Reason == routing.ReasonOwner) != slices.Contains(owners, d.Backend) {
			t.Fatalf("the owner or the reason is wrong in %+v with %v", d, s)
		}
		untried := slices.ContainsFunc(usable, func(i int) bool { return s.State(i) == routing.Ready && !s.tried[i] })
		if d.Verdict == routing.Go && s.tried[d.Backend] && untried {
			t.Fatalf("a retry goes back too soon in %+v with %v", d, s)
		}
		verdicts[d.Verdict]++
	})
	if min(verdicts[routing.Go], verdicts[routing.Wait], verdicts[routing.Fail]) < 1000 {
		t.Errorf("the cases are too alike: %v", verdicts)
	}
}

func TestCallOutOfPatienceTakesAnyReadyBackendWithinReach(t *testing.T) {
	forEachSituation(t, func(s *situation) {
		order := s.order()
		s.call.OutOfPatience = true
		d := s.DecideHash(s.Default, s.hash, &s.call)
		if (d.Verdict == routing.Go) != slices.ContainsFunc(order[:min(len(order), s.Default.Reach())], func(i int) bool { return s.State(i) == routing.Ready }) {
			t.Fatalf("the decision is %+v with %v", d, s)
		}
	})
}

func TestCallWithNoKeyTakesAnyReadyBackendWithoutWaiting(t *testing.T) {
	forEachSituation(t, func(s *situation) {
		var d routing.Decision
		s.Decide(&d, s.Default, nil, &s.call)
		checkDecision(t, s, d, s.order())
		if ready := s.Counts.Of(routing.Ready) > 0; ready != (d.Verdict == routing.Go) || d.Owner != routing.None {
			t.Fatalf("the decision is %+v with %v", d, s)
		}
	})
}

func TestCallThatOverflowsLooksPastABackendThatIsConnecting(t *testing.T) {
	members := []routing.Member{{ID: "a", Weight: 1}, {ID: "b", Weight: 1}, {ID: "c", Weight: 1}}
	bound := routing.Bound{On: true, Factor: 1.25, MinInFlight: 2}
	layout, err := routing.NewLayout(members, []routing.Rule{{Replicas: 4, BoundedLoad: bound}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	order := slices.Collect(layout.Order(layout.Default, nil, 0))
	states, load := []routing.State{routing.Ready, routing.Ready, routing.Ready}, routing.FixedLoad{All: 20, Each: make([]int64, 3)}
	load.Each[order[0]], states[order[1]] = 20, routing.ConnectingInGrace
	fleet := routing.NewFleet(layout, states, load)
	if d := fleet.DecideHash(layout.Default, 0, new(routing.Call)); d.Verdict != routing.Go || d.Backend != order[2] {
		t.Errorf("the decision is %+v, in the order %v", d, order)
	}
}
