package fanout_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/resolver/attr"
)

// Two of three owners are enough to write, and to read.
func ExampleWrite() {
	cache := startCache(consistenthash.Config{Owners: 3}, 3)
	defer cache.stop()
	ctx, conn, keys, values := context.Background(), cache.conn, []string{"alice"}, map[string]string{"alice": "42"}
	keyOf := func(key string) string { return key }
	cache.servers["cache-1"].Stop()

	err := fanout.Write(ctx, conn, "/shop.Cache/PutMany", 2, keys, keyOf,
		func(ctx context.Context, _ string, part []string) error { return cache.PutMany(ctx, part, values) })
	if err != nil {
		log.Fatal(err)
	}
	replies, err := fanout.Read(ctx, conn, "/shop.Cache/GetMany", 2, keys, keyOf,
		func(ctx context.Context, _ string, part []string) (map[string]string, error) {
			return cache.GetMany(ctx, part)
		})

	fmt.Println(replies, err)
	// Output: [map[alice:42] map[alice:42]] <nil>
}

// While cache-3 joins, cache-1 hands its data over. Once cache-3 serves, cache-1 drops what it no longer keeps.
func ExampleHandOver() {
	cache := startCache(consistenthash.Config{Owners: 3}, 3)
	defer cache.stop()
	ctx, conn, keyOf := context.Background(), cache.conn, func(key string) string { return key }
	keys := []string{"alice", "bob", "carol", "dave", "erin"}
	cache.fill(keys)
	self, values := "cache-1", maps.Clone(cache.data["cache-1"])

	cache.growTo(4, attr.Joining)
	err := fanout.HandOver(ctx, conn, "/shop.Cache/PutMany", 2, keys, keyOf,
		func(ctx context.Context, _ string, part []string) error { return cache.PutMany(ctx, part, values) })
	fmt.Println("cache-3 has", slices.Sorted(maps.Keys(cache.data["cache-3"])), err)

	cache.finishJoins()
	stale, err := fanout.Droppable(ctx, conn, "/shop.Cache/PutMany", self, keys, keyOf)
	fmt.Println("cache-1 may drop", stale, err)
	// Output:
	// cache-3 has [alice bob carol dave] <nil>
	// cache-1 may drop [alice bob carol] <nil>
}
