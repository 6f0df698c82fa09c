package dnsanswers

import "maps"

// subsetMemory is how many lookups a SubsetDetector remembers.
const subsetMemory = 30

// A SubsetDetector notices a server that gives a different part of its records
// each time. The sign is a record that twice comes back just as another leaves.
// In a rolling restart each comes back only once, and a backend that keeps
// crashing makes no other leave.
type SubsetDetector struct {
	now         int // counts lookups
	records     map[string]recordHistory
	recentUntil int
}

// A recordHistory gives times as numbers of lookups, and 0 for never.
type recordHistory struct{ seen, cameBack int }

// Observe takes one lookup's records, and reports whether the sign is recent.
func (d *SubsetDetector) Observe(records []string) bool {
	if d.records == nil {
		d.records = map[string]recordHistory{}
	}
	d.now++
	var returned []string
	for _, record := range records {
		history, known := d.records[record]
		if known && history.seen < d.now-1 {
			returned = append(returned, record)
		}
		history.seen = d.now
		d.records[record] = history
	}
	if d.anyJustLeft() {
		for _, record := range returned {
			if before := d.records[record].cameBack; before != 0 && d.now-before <= subsetMemory {
				d.recentUntil = d.now + subsetMemory
			}
			d.records[record] = recordHistory{seen: d.now, cameBack: d.now}
		}
	}
	maps.DeleteFunc(d.records, func(_ string, history recordHistory) bool { return d.now-history.seen >= subsetMemory })
	return d.now < d.recentUntil
}

func (d *SubsetDetector) anyJustLeft() bool {
	for _, history := range d.records {
		if history.seen == d.now-1 {
			return true
		}
	}
	return false
}
