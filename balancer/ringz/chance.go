package ringz

import "math"

const (
	// unevenLoad is the least multiple of a fair or expected share that is worth
	// an operator's time, however sure it is.
	unevenLoad = 1.2
	// falseAlarms is how often chance may pass for a cause, over a whole fleet.
	falseAlarms = 0.001
)

func fraction(part, whole uint64) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// excessive reports whether the share observed in so many draws is both well
// above the expected one and beyond chance, for the luckiest of some candidates.
func excessive(observed, expected, draws float64, candidates int) bool {
	return observed >= unevenLoad*expected && beyondChance(observed, expected, draws, candidates)
}

// beyondChance uses the Chernoff bound on a binomial tail. Unlike a count of
// standard deviations, it holds when each backend has had only a call or two.
func beyondChance(observed, expected, draws float64, candidates int) bool {
	if observed <= expected {
		return false
	}
	divergence := observed * math.Log(observed/expected)
	if observed < 1 {
		divergence += (1 - observed) * math.Log((1-observed)/(1-expected))
	}
	return draws*divergence > math.Log(float64(candidates)/falseAlarms)
}

// differsBeyondChance is beyondChance for a share that may have risen or fallen.
func differsBeyondChance(observed, expected, draws float64, candidates int) bool {
	return beyondChance(observed, expected, draws, candidates) || beyondChance(1-observed, 1-expected, draws, candidates)
}

// ordinaryPeak returns the multiple of its fair share that the largest of some
// backends owns on only one ring in a thousand. A share is a sum of exponential
// gaps, so this is the Wilson-Hilferty quantile of a gamma distribution.
func ordinaryPeak(backends, replicas int) float64 {
	z := math.Sqrt2 * math.Erfcinv(2*falseAlarms/float64(backends))
	variance := (1 - 1/float64(backends)) / (9 * float64(replicas))
	return math.Pow(1-variance+z*math.Sqrt(variance), 3)
}
