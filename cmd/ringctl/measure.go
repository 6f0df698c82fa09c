package main

import "github.com/grpchash/grpchash/resolver/attr"

// shares returns the fraction of keys for which each backend is first.
func (f fleet) shares() []float64 {
	shares := make([]float64, len(f.backends))
	if f.ring != nil {
		copy(shares, f.ring.Shares())
	}
	return shares
}

// fairShares returns what each backend would own on a perfect ring.
func (f fleet) fairShares() []float64 {
	var total float64
	shares := make([]float64, len(f.backends))
	for i, b := range f.backends {
		if b.Status != attr.Joining {
			shares[i] = float64(b.Weight)
			total += shares[i]
		}
	}
	for i := range shares {
		shares[i] /= total
	}
	return shares
}

// A portion is a backend's part of the ring, or of some keys.
type portion struct {
	Share    float64 `json:"share"`
	OverMean float64 `json:"overMean"`
}

func newPortion(share, fair float64) portion {
	if fair == 0 {
		return portion{} // It is joining.
	}
	return portion{share, share / fair}
}

// peakOverMean returns the greatest ratio of a backend's share to its fair one.
func (f fleet) peakOverMean() float64 {
	var peak float64
	shares := f.shares()
	for i, fair := range f.fairShares() {
		peak = max(peak, newPortion(shares[i], fair).OverMean)
	}
	return peak
}

// A ringSummary is what every report says about a ring.
type ringSummary struct {
	Placement    string  `json:"placement"`
	Replicas     int     `json:"replicas"` // 0 under ring_hash
	Points       int     `json:"points"`
	Fingerprint  string  `json:"fingerprint"`
	List         string  `json:"list"`
	PeakOverMean float64 `json:"peakOverMean"`
	KeyHash      string  `json:"keyHash,omitempty"` // ring_hash has its own
	Owners       int     `json:"owners"`
	// NotServing is the fraction of keys whose first owner is draining, down or failed.
	NotServing float64 `json:"notServing"`
}

func (f fleet) summary() ringSummary {
	s := ringSummary{
		Placement:    f.ring.Placement().String(),
		Replicas:     f.rule.Replicas,
		Points:       f.ring.Size(),
		Fingerprint:  f.layout.Fingerprint(),
		List:         f.layout.ListDigest(),
		PeakOverMean: f.peakOverMean(),
		KeyHash:      f.rule.KeyHash,
		Owners:       f.rule.Owners,
	}
	for i, share := range f.shares() {
		if f.status(i) != serving {
			s.NotServing += share
		}
	}
	return s
}
