package main

import (
	"fmt"
	"strings"

	"github.com/grpchash/grpchash/resolver/attr"
)

// A change is what happens to a backend that OLD and NEW list differently.
type change struct {
	ID       string  `json:"id"`
	What     string  `json:"what"` // for people to read
	OldShare float64 `json:"oldShare"`
	NewShare float64 `json:"newShare"`
}

func findChanges(before, after fleet, heirs []int) (changes []change) {
	sharesBefore, sharesAfter := before.shares(), after.shares()
	pointsBefore, pointsAfter := before.relativeWeights(), after.relativeWeights()
	matched := make([]bool, len(after.backends))
	for i, b := range before.backends {
		heir := heirs[i]
		if heir == gone {
			changes = append(changes, change{b.ID, "leaves", sharesBefore[i], 0})
			continue
		}
		matched[heir] = true
		onlyScaled := pointsBefore[i] > 0 && pointsBefore[i] == pointsAfter[heir]
		if what := describeChange(before, i, after, heir, onlyScaled); what != "" {
			changes = append(changes, change{b.ID, what, sharesBefore[i], sharesAfter[heir]})
		}
	}
	for i, b := range after.backends {
		if !matched[i] {
			what := "joins"
			if b.Status == attr.Joining {
				what = "listed as joining"
			} else if status := after.status(i); status != serving {
				what += ", " + status
			}
			changes = append(changes, change{b.ID, what, 0, sharesAfter[i]})
		}
	}
	return changes
}

func describeChange(from fleet, i int, to fleet, heir int, onlyScaled bool) string {
	before, after := from.backends[i], to.backends[heir]
	var parts []string
	if before.ID != after.ID {
		parts = append(parts, "renamed "+display(after.ID))
	}
	if before.AddressSet != after.AddressSet {
		parts = append(parts, fmt.Sprintf("address %s to %s", displayOrDash(before.AddressSet), displayOrDash(after.AddressSet)))
	}
	if before.Weight != after.Weight && !onlyScaled {
		parts = append(parts, fmt.Sprintf("weight %d to %d", before.Weight, after.Weight))
	}
	if before.Zone != after.Zone {
		parts = append(parts, fmt.Sprintf("zone %s to %s", displayOrDash(before.Zone), displayOrDash(after.Zone)))
	}
	if was, is := from.status(i), to.status(heir); was != is {
		parts = append(parts, was+" to "+is)
	}
	return strings.Join(parts, ", ")
}

// relativeWeights returns each backend's ring points under an xds target, and zeros under any
// other. xDS rescales every weight when one changes, so only the points show a real change.
func (f fleet) relativeWeights() []int {
	points := make([]int, len(f.backends))
	if !f.rule.XDS || f.rule.IsRingHash() {
		return points
	}
	for i, m := range f.ring.Members() {
		points[i] = m.Weight * f.ring.Replicas()
	}
	return points
}
