package peers

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/balancer"

	"github.com/grpchash/grpchash/balancer/consistenthash"
)

// picking returns a contestant whose connections have all settled.
func (p policy) picking(b *testing.B, backends, down int) (run func() cost, stop func()) {
	keys := benchKeys
	if down == backends {
		keys = keys[:4096] // ring_hash walks its whole ring for each.
	}
	channel, picks := p.offline(b, backends, down), p.picks(keys)
	for _, pick := range picks {
		if reached := route(channel, pick) != ""; reached != (down < backends) {
			b.Fatalf("%s with %d of %d down: reached a backend = %v", p.label, down, backends, reached)
		}
	}
	picker := channel.State().Picker
	return func() cost {
		return measure(len(picks), func() {
			for _, pick := range picks {
				result, _ := picker.Pick(pick)
				if p.answered && result.Done != nil {
					result.Done(balancer.DoneInfo{BytesSent: true, BytesReceived: true})
				}
			}
		})
	}, channel.Close
}

func BenchmarkPicks(b *testing.B) {
	row := func(work string, own, peer policy, backends, down int) {
		runOwn, stopOwn := own.picking(b, backends, down)
		defer stopOwn()
		runPeer, stopPeer := peer.picking(b, backends, down)
		defer stopPeer()
		costs := interleave(21, runOwn, runPeer)
		printRatio(work, costs[0], peer.label, costs[1])
	}
	withKey := ours.keyedBy(consistenthash.WithKey)

	printRatioHeader()
	for _, n := range []int{10, 100, 1000} {
		row(fmt.Sprintf("Pick, 1 header, %d backends", n), ours, ringHash, n, 0)
	}
	row("Pick, 8 headers, 1000 backends", ours.keyedBy(amongEightHeaders), ringHash.keyedBy(amongEightHeaders), 1000, 0)
	answered := ours
	answered.answered = true
	row("Pick and its answer, 1 header, 1000 backends", answered, ringHash, 1000, 0)
	row("Pick, `WithKey`, 100 backends", withKey, ringHash, 100, 0)
	row("Pick, `WithKey` and xxhash, 100 backends", withKey.with(xxHash), authzed, 100, 0)
	row("Pick, 990 of 1000 down", ours, ringHash, 1000, 990)
	row("Pick, all 1000 down", ours, ringHash, 1000, 1000)
	// The choice among owners counts open calls, so its picks must end as real ones do.
	threeOwners := answered.keyedBy(consistenthash.WithKey).with(xxHash).with(`"owners":3`)
	row("Pick and its answer, `owners: 3`, `WithKey` and xxhash, 100 backends", threeOwners,
		authzed.configured("authzed, `spread: 3`", `{"spread":3}`), 100, 0)

	even := oursEven.with(xxHash)
	row("Even pick, `WithKey` and xxhash, 100 backends", even.keyedBy(consistenthash.WithKey), authzed, 100, 0)
	row("Even pick, 1 header and xxhash, 1000 backends", even, ringHash, 1000, 0)
	row("Even pick, 1 header and xxhash, 990 of 1000 down", even, ringHash, 1000, 990)
	for _, n := range []int{100, 1000} {
		row(fmt.Sprintf("ring_hash placement's pick, 1 header, %d backends", n), oursRingHash, ringHash, n, 0)
	}
}
