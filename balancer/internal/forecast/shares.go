// Package forecast asks routing where a channel would send calls. The debug page and
// the metrics hold real traffic against the answers.
package forecast

import (
	"math"

	"github.com/grpchash/grpchash/internal/routing"
)

// Shares that cannot be read off the ring are sampled from so many hashes.
const (
	samplesPerBackend = 2000
	maxSamples        = 1 << 18
)

// SamplesEach returns how many hashes a plan samples for each backend of a fleet.
func SamplesEach(backends int) int { return min(samplesPerBackend, maxSamples/backends) }

// A Plan is how a rule would share out endless, equally busy keys.
type Plan struct {
	*routing.Rule
	Shares  []float64 // by backend
	Samples float64   // infinite if the shares are exact
}

// Plans returns one for each ring and number of owners, the top level's first.
// The fleet must have backends.
func Plans(fleet *routing.Fleet) (plans []Plan) {
	type shape struct{ replicas, owners int }
	seen := make(map[shape]bool)
	for i := range fleet.Rules {
		rule := &fleet.Rules[i]
		if s := (shape{rule.Replicas, rule.Owners}); !seen[s] {
			seen[s] = true
			plans = append(plans, newPlan(fleet, rule))
		}
	}
	return plans
}

func newPlan(fleet *routing.Fleet, rule *routing.Rule) Plan {
	members, takingCalls := len(fleet.Members), 0
	for i := range members {
		if fleet.State(i).TakesCalls() {
			takingCalls++
		}
	}
	shares := make([]float64, members)
	if rule.Owners == 1 && rule.Ring() != nil && takingCalls+fleet.Counts.Joining() == members {
		copy(shares, rule.Ring().Shares())
		return Plan{rule, shares, math.Inf(1)}
	}
	// The fewer take calls, the longer each search is, and the fewer samples will do.
	samples := SamplesEach(members) * takingCalls
	p := Plan{rule, shares, float64(samples)}
	for n := range samples {
		_, choices := Decide(fleet, rule, SpacedHash(n, samples), routing.Call{IgnoreLoad: true, IdleIsReady: true})
		for _, i := range choices {
			p.Shares[i] += 1 / float64(samples*len(choices))
		}
	}
	return p
}

// HashSpace is the number of hashes.
const HashSpace = 1 << 32

// SpacedHash returns the ith of n hashes that are evenly spaced round the ring.
func SpacedHash(i, n int) uint32 { return uint32((float64(i) + 0.5) / float64(n) * HashSpace) }

// Decide returns routing's decision, and every backend that it could as well
// have named.
func Decide(fleet *routing.Fleet, rule *routing.Rule, hash uint32, call routing.Call) (d routing.Decision, choices []int) {
	// Routing offers each of the equally good owners to Prefers, in order.
	call.InOrder = true
	call.Prefers = func(i int) bool {
		choices = append(choices, i)
		return false
	}
	d = fleet.DecideHash(rule, hash, &call)
	if choices == nil && d.Backend != routing.None {
		choices = []int{d.Backend}
	}
	return d, choices
}
