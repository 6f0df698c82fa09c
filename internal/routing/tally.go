package routing

import "slices"

// tallies count the backends that a walk has chosen, and their zones. They keep
// the cost of choosing a large shard from growing with the square of its size. A
// few backends are quicker to look through, and for those the tallies are nil.
type tallies struct{ byBackend, byZone tally }

// has reports whether backend is among chosen.
func (t *tallies) has(backend int, chosen []int) bool {
	if t == nil {
		return slices.Contains(chosen, backend)
	}
	return t.byBackend.slotOf(uint16(backend)).count > 0
}

// countIn returns how many of chosen are in a zone.
func (t *tallies) countIn(z *zoneRings, zone uint16, chosen []int) int {
	if t == nil {
		return z.countIn(zone, chosen)
	}
	return int(t.byZone.slotOf(zone).count)
}

// add counts a backend that has been chosen. With one zone, z is nil.
func (t *tallies) add(z *zoneRings, backend int) {
	t.byBackend.add(uint16(backend))
	if z != nil {
		t.byZone.add(z.zoneOf[backend])
	}
}

// A tally counts backends or zones by their numbers. It is a hash table that is
// never more than half full. A map of this size would allocate.
type tally [2 * maxShardSize]tallySlot

// A tallySlot is free while its count is 0.
type tallySlot struct{ number, count uint16 }

func (t *tally) slotOf(number uint16) *tallySlot {
	for i := uint(number); ; i++ {
		if slot := &t[i%uint(len(t))]; slot.count == 0 || slot.number == number {
			return slot
		}
	}
}

func (t *tally) add(number uint16) {
	slot := t.slotOf(number)
	slot.number = number
	slot.count++
}
