package main

import (
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

const hashSpace = 1 << 32

// sampleSize is how many keys are tried where arcs do not decide owners. It is
// a power of two. Tests lower it, since the race detector makes lookups slow.
var sampleSize = 1 << 20

// A pair is two indices of ring members.
type pair struct{ first, second uint16 }

func newPair(first, second int) pair { return pair{uint16(first), uint16(second)} }

// compare yields the first owners in a and in b of parts of all keys, and each
// part's fraction. Samples is how many keys stand for all, or 0 if the parts are exact.
func compare(a, b fleet) (parts iter.Seq2[pair, float64], samples int) {
	if a.ring.Placement() == ring.Dubbo && b.ring.Placement() == ring.Dubbo && a.rule.KeyHash == b.rule.KeyHash {
		return arcs(a.ring, b.ring), 0
	}
	return func(yield func(pair, float64) bool) {
		for key := range sampledKeys {
			if !yield(newPair(a.firstOwner(key), b.firstOwner(key)), 1/float64(sampleSize)) {
				return
			}
		}
	}, sampleSize
}

// A sampledShare is a fraction of all keys, counted over some of them.
type sampledShare struct {
	Share   float64 `json:"share"`
	Samples int     `json:"samples"`
}

func (s *sampledShare) String() string {
	return fmt.Sprintf("%s of keys, sampled from %d", percent(s.Share), s.Samples)
}

// ownersChanged returns the fraction of keys whose set of owners is not the same.
func ownersChanged(before, after fleet) *sampledShare {
	heirs := matchBackends(before, after)
	var oldBuffer, newBuffer routing.OwnerBuffer
	changed := 0
	for key := range sampledKeys {
		was := before.owners(key, nil, &oldBuffer)
		is := after.owners(key, nil, &newBuffer)
		if len(was) != len(is) || slices.ContainsFunc(was, func(i int) bool { return !slices.Contains(is, heirs[i]) }) {
			changed++
		}
	}
	return &sampledShare{float64(changed) / float64(sampleSize), sampleSize}
}

// sampledKeys yields sampleSize keys, the same ones on every run.
func sampledKeys(yield func(string) bool) {
	for i := range sampleSize {
		if !yield(strconv.Itoa(i)) {
			return
		}
	}
}

// arcs cuts the circle at the points of both rings. For each piece it yields
// the owners in a and in b, and the fraction of all hashes in it. Fractions
// are multiples of 2^-32, so their sums are exact.
func arcs(a, b *ring.Ring) iter.Seq2[pair, float64] {
	return func(yield func(pair, float64) bool) {
		cuts := append(make([]uint32, 0, 1+a.Size()+b.Size()), hashSpace-1)
		for _, r := range []*ring.Ring{a, b} {
			for hash := range r.Points(0) {
				cuts = append(cuts, hash)
			}
		}
		slices.Sort(cuts)
		previous := int64(-1)
		for _, hash := range slices.Compact(cuts) {
			// No point lies inside a piece, so all its hashes have the owners of its last.
			if !yield(newPair(a.OwnerIndex(hash), b.OwnerIndex(hash)), float64(int64(hash)-previous)/hashSpace) {
				return
			}
			previous = int64(hash)
		}
	}
}
