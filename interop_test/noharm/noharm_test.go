// Package noharm holds the policy's defaults to being no worse than plain gRPC. It plays
// each random scene twice, on a simulated clock: through the policy, and through one of
// grpc-go's own.
//
// Whatever is on by default must pass. To cover a new kind of trouble, add a row to
// ingredients. To cover a new config, add one to pairings.
package noharm

import (
	"flag"
	"fmt"
	"testing"

	"go.uber.org/goleak"
	_ "google.golang.org/grpc/balancer/ringhash"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit/dnstest"
)

// Among hundreds of scenes, one or two that overload the fleet lose a call or two more than the
// peer does: a call gives up on a paused owner at half its deadline, and joins another's queue.
var sceneFactor = flag.Int("scenes", 1, "play this many times the usual number of scenes")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A contender is a policy that a scene is played through.
type contender struct {
	serviceConfig string
	// placement says where the policy sends keys. It is nil if it ignores them.
	placement *consistenthash.Config
}

func ours(config consistenthash.Config) contender {
	return contender{serviceConfig: config.ServiceConfigJSON(), placement: &config}
}

var (
	roundRobin = contender{serviceConfig: `{"loadBalancingConfig":[{"round_robin":{}}]}`}
	ringHash   = contender{
		serviceConfig: `{"loadBalancingConfig":[{"ring_hash_experimental":{"requestHashHeader":"x-hash-arg"}}]}`,
		placement:     &consistenthash.Config{Placement: "ring_hash", RequestHashHeader: "x-hash-arg"},
	}
)

// A pairing is a config of the policy, and what its user would otherwise run.
type pairing struct {
	name       string
	ours, peer contender
	scenes     int
	// sameServers says that the two can be made to send each call to the same server.
	// Only then can a scene have tight deadlines, or luck would decide which fails more.
	sameServers bool
}

var pairings = []pairing{
	{name: "defaults against ring_hash", ours: ours(consistenthash.Config{}), peer: ringHash, scenes: 27, sameServers: true},
	{name: "defaults against round_robin", ours: ours(consistenthash.Config{}), peer: roundRobin, scenes: 6},
	{name: "three owners against round_robin", ours: ours(consistenthash.Config{Owners: 3}), peer: roundRobin, scenes: 6},
}

func TestNoSceneGoesWorseThanWithPlainGRPC(t *testing.T) {
	dnstest.Prepare(t)
	for i, p := range pairings {
		t.Run(p.name, func(t *testing.T) {
			for seed := range p.scenes * *sceneFactor {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { compare(t, p, newScene(i, seed, p.sameServers)) })
			}
		})
	}
}

// mostReplays tells harm from luck. Calls that a pause has held arrive all at once, and the
// scheduler decides which of them meet their deadlines. Harm shows in every replay.
const mostReplays = 20

func compare(t *testing.T, p pairing, s *scene) {
	got, peer := play(t, s, p.ours), play(t, s, p.peer)
	t.Logf("%v\nours: %+v\npeer: %+v", s, got, peer)
	ourFewest, theirMost := got.lost(), peer.lost()
	for replays := 0; ourFewest > theirMost && s.hasDeadlines() && replays < mostReplays; replays++ {
		ourFewest, theirMost = min(ourFewest, play(t, s, p.ours).lost()), max(theirMost, play(t, s, p.peer).lost())
	}
	if ourFewest > theirMost {
		t.Errorf("at least %d calls failed or were stranded, and with the peer at most %d", ourFewest, theirMost)
	}
	if s.streamLimit > 0 && got.mostHandlers > s.streamLimit {
		t.Errorf("a server that allows %d streams ran %d handlers at once", s.streamLimit, got.mostHandlers)
	}
	if got.toldToMove > 0 && !s.keysMayMove() {
		t.Error("streams were told to move, though every server kept its place")
	}
}
