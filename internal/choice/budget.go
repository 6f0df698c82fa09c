package choice

import "time"

const (
	// A Budget counts the present period and the one before it.
	budgetPeriod = 10 * time.Second
	// spareHedges are allowed on top of the share, so that a quiet channel can hedge too.
	spareHedges = 100
)

// A Budget keeps a channel's hedges to a share of its calls, so that a fleet which is
// slow all over does not get twice the load. Its methods take the time since the
// channel began. The zero Budget is ready to use.
type Budget struct{ calls, hedges recentCount }

// CountCall counts a call that may be hedged.
func (b *Budget) CountCall(now time.Duration) { b.calls.add(periodAt(now)) }

// Spend counts a hedge and reports true, unless that would pass the share.
func (b *Budget) Spend(now time.Duration, share float64) bool {
	period := periodAt(now)
	// Counting first keeps hedges that come at once from all taking the last place.
	b.hedges.add(period)
	if float64(b.hedges.sum(period)) > share*float64(b.calls.sum(period))+spareHedges {
		b.hedges.remove(period)
		return false
	}
	return true
}

func periodAt(now time.Duration) uint32 { return uint32(now/budgetPeriod) + 1 }
