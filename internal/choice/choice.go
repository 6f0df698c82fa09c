// Package choice keeps calls away from a key's slow or failing owners, and limits
// hedges. Any owner may serve a key, so nothing here moves one.
//
// A call draws two owners, and takes the one with fewer calls open for its weight.
// That alone would feed an owner that fails fast, and would not help a client that
// makes one call at a time. So an owner also rests after three bad answers in a row,
// and gets only a trial call now and then until it gives a good one, or no more bad ones.
//
// Nothing here takes a lock that a pick could wait for.
package choice

import (
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
)

// A Channel holds what one channel knows apart from its backends.
type Channel struct {
	clock   clock
	medians medians
	isFault func(codes.Code) bool
	onRest  func()
}

// NewChannel takes a function that says which codes are a server's fault, and one
// that is called when a backend begins to rest.
func NewChannel(isFault func(codes.Code) bool, onRest func()) *Channel {
	return &Channel{clock: clock{start: time.Now()}, isFault: isFault, onRest: onRest}
}

// A Chooser chooses among the backends of one list, which it names by their indices.
// Its fields do not change once it is in use.
type Chooser struct {
	Channel *Channel
	Owners  []Owner
}

// An Owner is a backend and its weight in the present list.
type Owner struct {
	*Backend
	Weight int64
}

// Choose returns one of several owners that are equally good but for their speed.
// It may overwrite the slice.
func (c *Chooser) Choose(owners []int) int {
	active := 0
	for _, i := range owners {
		if !c.IsResting(i) {
			owners[active] = i
			active++
		} else if c.TakeTrial(i) {
			return i
		}
	}
	switch active {
	case 0:
		return owners[rand.IntN(len(owners))]
	case 1:
		return owners[0]
	default:
		return c.lessBusy(drawTwo(owners[:active]))
	}
}

// IsResting reports whether calls avoid backend i when they have another owner.
func (c *Chooser) IsResting(i int) bool { return c.Owners[i].isResting(&c.Channel.clock) }

// TakeTrial reports whether a call should go to backend i, which is resting. If not,
// it counts the call as one that passed it.
func (c *Chooser) TakeTrial(i int) bool { return c.Owners[i].takeTrial(&c.Channel.clock) }

// drawTwo returns two different owners, in a random order.
func drawTwo(owners []int) (first, second int) {
	// Each half of one random number is scaled to its range, which spares a second draw.
	random, n := rand.Uint64(), uint64(len(owners))
	i, j := (random>>32)*n>>32, uint64(uint32(random))*(n-1)>>32
	if j >= i {
		j++
	}
	return owners[i], owners[j]
}

// lessBusy returns the first of two owners if they are equally busy.
func (c *Chooser) lessBusy(first, second int) int {
	now := c.Channel.clock.second()
	a, b := c.Owners[first], c.Owners[second]
	if b.open.sum(now)*a.Weight < a.open.sum(now)*b.Weight {
		return second
	}
	return first
}
