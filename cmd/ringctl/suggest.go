package main

import (
	"fmt"

	"github.com/grpchash/grpchash/balancer/ring"
)

// A suggestion describes a ring that was built and measured. If it does not
// reach Balance, it is the largest that the limits allow.
type suggestion struct {
	Balance      float64 `json:"balance"`
	Reached      bool    `json:"reached"`
	Replicas     int     `json:"replicas"`
	PeakOverMean float64 `json:"peakOverMean"`
	// Moved is the fraction of keys that changing to this ring would move.
	Moved float64 `json:"moved"`
	// Samples is how many keys Moved was counted over, unless it is exact.
	Samples int `json:"samples,omitempty"`
	// Even is what the even placement needs, where another falls short as it is.
	Even *suggestion `json:"even,omitempty"`

	unchanged bool // the fleet has this ring already
}

// suggest finds how f can reach balance with its own placement and, if that takes
// a change, with the even one.
func suggest(f fleet, balance float64) (*suggestion, error) {
	s, err := suggestReplicas(f, f, balance)
	if err != nil || f.ring.Placement() == ring.Even || s.Reached && s.unchanged {
		return s, err
	}
	even, err := f.changed(settings{Placement: new(ring.Even.String())})
	if err != nil {
		return nil, fmt.Errorf("with the even placement: %w", err)
	}
	s.Even, err = suggestReplicas(f, even, balance)
	return s, err
}

// changed returns f with some settings changed. Its warnings have been given already.
func (f fleet) changed(flags settings) (fleet, error) {
	return f.under(f.flags.overriddenBy(flags), func(string) {})
}

// suggestReplicas doubles the replicas of tried until peak over mean is at most
// balance. It does not look for the least number that works: that would be a lucky
// one, and the luck would end with the next change of backends.
func suggestReplicas(present, tried fleet, balance float64) (*suggestion, error) {
	most := tried.layout.MostReplicas()
	for tried.peakOverMean() > balance && tried.rule.Replicas < most {
		var err error
		if tried, err = tried.changed(settings{Replicas: new(min(2*tried.rule.Replicas, most))}); err != nil {
			return nil, err
		}
	}
	peak := tried.peakOverMean()
	s := &suggestion{Balance: balance, Reached: peak <= balance, Replicas: tried.rule.Replicas, PeakOverMean: peak}
	if tried.ring == present.ring {
		s.unchanged = true
		return s, nil
	}
	parts, samples := compare(present, tried)
	s.Samples = samples
	for owners, share := range parts {
		if owners.first != owners.second {
			s.Moved += share
		}
	}
	return s, nil
}

func (s suggestion) describe() string {
	switch {
	case s.Replicas == 0 && s.Reached:
		return "this ring is even enough already"
	case s.Replicas == 0:
		return "ring_hash has no replicas to raise; --min-ring-size gives it up to 4096 points"
	case !s.Reached:
		return fmt.Sprintf("out of reach: %d replicas, the limit for these backends, give %s", s.Replicas, ratio(s.PeakOverMean))
	case s.unchanged:
		return fmt.Sprintf("%d replicas are enough already", s.Replicas)
	}
	text := fmt.Sprintf("%d replicas give %s; the change moves %s of keys", s.Replicas, ratio(s.PeakOverMean), percent(s.Moved))
	if s.Samples > 0 {
		text += " (sampled)"
	}
	return text
}
