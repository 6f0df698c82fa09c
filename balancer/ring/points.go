package ring

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// pointsPerDigest is how many 32-bit points Dubbo cuts from one MD5 digest.
const pointsPerDigest = 4

// A point packs a hash and a member so that numeric order is ring order:
// ascending hash, then descending member.
type point uint64

func newPoint(hash uint32, member uint16) point { return point(hash)<<32 | point(^member) }

func (p point) hash() uint32   { return uint32(p >> 32) }
func (p point) member() uint16 { return ^uint16(p) }

// placeMembers returns the sorted points of the members listed in which.
func placeMembers(members []Member, which []uint16, replicas int) []point {
	size := 0
	for _, i := range which {
		size += members[i].Weight * replicas
	}
	points := make([]point, 0, size)
	// Greatest member first, since the sort keeps the order of equal hashes.
	for _, i := range slices.Backward(which) {
		prefix := digestPrefix(members[i].ID)
		for n := range members[i].Weight * replicas / pointsPerDigest {
			digest := md5Sum(prefix + strconv.Itoa(n))
			for word := range pointsPerDigest {
				points = append(points, newPoint(binary.LittleEndian.Uint32(digest[4*word:]), i))
			}
		}
	}
	return sortByHash(points)
}

// digestPrefix returns the text that goes before a digest's number. Dubbo puts
// nothing after an address. A name needs a separator, or digest 10 of
// "cache-1" would be digest 0 of "cache-11".
func digestPrefix(id string) string {
	if colon := strings.LastIndexByte(id, ':'); colon >= 0 {
		if _, err := strconv.ParseUint(id[colon+1:], 10, 16); err == nil {
			return id
		}
	}
	return id + "#"
}

// sortByHash is a stable radix sort. It is several times faster than
// slices.Sort here, and linear in the size of the fleet.
func sortByHash(points []point) []point {
	const digitBits = 11
	const digitMask = 1<<digitBits - 1
	sorted := make([]point, len(points))
	for shift := 32; shift < 64; shift += digitBits {
		var starts [digitMask + 2]int32
		for _, p := range points {
			starts[p>>shift&digitMask+1]++
		}
		for digit := range digitMask {
			starts[digit+1] += starts[digit]
		}
		for _, p := range points {
			next := &starts[p>>shift&digitMask]
			sorted[*next] = p
			*next++
		}
		points, sorted = sorted, points
	}
	return points
}

// indexByPrefix builds Ring.index. A small ring gets an entry for every one or
// two points. Past 64 kB, missing the cache costs more than a longer scan, so
// the index thins out, down to an entry for each cache line of points.
func indexByPrefix(hashes []uint32) (index []uint32, shift uint) {
	const cachedBits, sparsestBits = 14, 3
	denseBits := bits.Len(uint(len(hashes))) - 1
	prefixBits := min(denseBits, max(cachedBits, denseBits-sparsestBits))
	shift = uint(32 - prefixBits)
	index = make([]uint32, 1<<prefixBits)
	for _, hash := range hashes {
		index[hash>>shift]++
	}
	var below uint32
	for prefix, count := range index {
		index[prefix] = below
		below += count
	}
	return index, shift
}
