package peers

import (
	"context"
	"fmt"
	"testing"

	dskit "github.com/grafana/dskit/ring"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
	"github.com/grpchash/grpchash/resolver/attr"
)

const shardSize = 4

// tenants are few enough for dskit's cache of shards to be warm and small.
var tenants = testkit.Keys(100)

func (f zonedFleet) write(keys []string) error {
	return fanout.Write(context.Background(), f.conn, fakechannel.Method, 2, keys,
		func(key string) string { return key }, func(context.Context, string, []string) error { return nil })
}

// tenantsInTurn gives each lookup the next tenant.
type tenantsInTurn struct {
	view *consistenthash.View
	turn int
}

func (t *tenantsInTurn) next() string {
	t.turn = (t.turn + 1) % len(tenants)
	return tenants[t.turn]
}

func (t *tenantsInTurn) route(key string) int {
	return min(len(t.view.ForShard(t.next(), shardSize).Route(key).Backend), 1)
}

func routeInShard(view *consistenthash.View) func(key string) int {
	return (&tenantsInTurn{view: view}).route
}

func (f zonedFleet) peerGetInShard() func(key string) int {
	instances, hosts, zones := dskit.MakeBuffersForGet()
	var inTurn tenantsInTurn
	return func(key string) int {
		set, _ := f.peer.ShuffleShard(inTurn.next(), shardSize).Get(dskitToken(key), dskit.Write, instances, hosts, zones)
		return len(set.Instances)
	}
}

// unconnectedView shares so many backends among zones.
func unconnectedView(b *testing.B, backends, zones int) *consistenthash.View {
	var list []resolver.Endpoint
	for i, endpoint := range fakechannel.List(fakechannel.Addresses(backends)...).Endpoints {
		list = append(list, attr.SetZone(endpoint, fmt.Sprint("zone-", i%zones)))
	}
	view, err := consistenthash.NewView(consistenthash.Config{KeyHash: "xxhash"}, list)
	testkit.Must(b, err)
	return view
}

// printReplicaRows takes fleets of 100 backends: with one owner, and with three in three zones.
func printReplicaRows(b *testing.B, single, three zonedFleet) {
	row := func(work string, own func() cost, peerLabel string, peer func() cost) {
		costs := interleave(21, own, peer)
		printRatio(work, costs[0], peerLabel, costs[1])
	}
	row(fmt.Sprintf("`fanout.Write` of %d keys to 3 owners in three zones, xxhash, 100 backends", batchSize),
		batching(b, three.write), "dskit zone-aware `DoBatch`", batching(b, three.doBatch))

	work := fmt.Sprintf("`View.ForShard` of %d and `Route`, xxhash", shardSize)
	inHundred := lookingUp(b, 1, routeInShard(single.view))
	row(work+", 100 backends", inHundred, "dskit cached `ShuffleShard` and `Get`", lookingUp(b, 1, single.peerGetInShard()))
	row(work+", 10,000 backends", lookingUp(b, 1, routeInShard(unconnectedView(b, 10_000, 1))), "ours, 100 backends", inHundred)
	row(work+", 100 backends in three zones", lookingUp(b, 1, routeInShard(unconnectedView(b, 100, 3))), "ours, one zone", inHundred)

	large := unconnectedView(b, 300, 3)
	inShardOf := func(size int) func() cost {
		return func() cost {
			return measure(len(tenants), func() {
				for i, tenant := range tenants {
					if large.ForShard(tenant, size).Route(benchKeys[i]).Backend == "" {
						b.Fatalf("found no backend in the shard of %s", tenant)
					}
				}
			})
		}
	}
	for _, size := range []int{16, 64, 256} {
		row(fmt.Sprintf("`View.ForShard` of %d and `Route`, xxhash, 300 backends in three zones", size),
			inShardOf(size), fmt.Sprint("ours, a shard of ", shardSize), inShardOf(shardSize))
	}
}
