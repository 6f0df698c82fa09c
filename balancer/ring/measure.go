package ring

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
)

const hashSpace = 1 << 32

// Shares returns the exact fraction of all hashes that each member owns, in
// the order of [Ring.Members].
func (r *Ring) Shares() []float64 { return slices.Clone(r.shares()) }

// Fingerprint returns 16 hexadecimal digits that are equal for two rings when
// they give every hash the same owner and the same successors, and otherwise
// differ. It is the same in every process and release.
func (r *Ring) Fingerprint() string { return r.fingerprint() }

func (r *Ring) measureShares() []float64 {
	shares := make([]float64, len(r.members))
	previous := int64(r.hashes[len(r.hashes)-1]) - hashSpace
	for hash, member := range r.Points(0) {
		shares[member] += float64(int64(hash)-previous) / hashSpace
		previous = int64(hash)
	}
	return shares
}

func (r *Ring) digestRoutes() string {
	digest := sha256.New()
	w := bufio.NewWriter(digest)
	// Writing to a hash cannot fail.
	write := func(b []byte) { _, _ = w.Write(b) }

	write(binary.AppendUvarint(nil, uint64(len(r.members))))
	for _, m := range r.members {
		write(append(binary.AppendUvarint(w.AvailableBuffer(), uint64(len(m.ID))), m.ID...))
	}
	for i, member := range r.owners {
		// A point followed by another of the same member decides nothing.
		if member != r.owners[(i+1)%len(r.owners)] {
			point := binary.BigEndian.AppendUint32(w.AvailableBuffer(), r.hashes[i])
			write(binary.BigEndian.AppendUint16(point, member))
		}
	}
	_ = w.Flush()
	return hex.EncodeToString(digest.Sum(nil)[:8])
}
