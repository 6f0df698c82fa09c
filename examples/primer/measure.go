package main

import (
	"errors"
	"fmt"
	"slices"
)

// An outcome is how one scheme fared.
type outcome struct {
	movedByJoin, movedByLeave float64 // fractions of the keys
	busiest, idlest           float64 // a server's keys over the mean
}

// measure routes keys to servers, then again with newcomer added, and again
// with the first server removed.
func measure(s scheme, servers []string, newcomer string, keys []string) (outcome, error) {
	before, err := s.build(servers)
	afterJoin, joinErr := s.build(append(slices.Clone(servers), newcomer))
	afterLeave, leaveErr := s.build(servers[1:])
	if err := errors.Join(err, joinErr, leaveErr); err != nil {
		return outcome{}, err
	}
	var movedByJoin, movedByLeave float64
	loads := make([]float64, len(servers))
	for _, key := range keys {
		server := before(key)
		loads[slices.Index(servers, server)]++
		if afterJoin(key) != server {
			movedByJoin++
		}
		if afterLeave(key) != server {
			movedByLeave++
		}
	}
	total := float64(len(keys))
	mean := total / float64(len(servers))
	return outcome{movedByJoin / total, movedByLeave / total, slices.Max(loads) / mean, slices.Min(loads) / mean}, nil
}

// scatteredAddresses returns n distinct IPv4 addresses, the same each time.
func scatteredAddresses(n int) []string {
	// An odd step visits every 32-bit number before it repeats one.
	const step = 0x9e3779b1
	addresses := make([]string, n)
	for i := range addresses {
		a := uint32(i+1) * step
		addresses[i] = fmt.Sprintf("%d.%d.%d.%d", byte(a>>24), byte(a>>16), byte(a>>8), byte(a))
	}
	return addresses
}
