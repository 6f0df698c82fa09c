package ring_test

import (
	"fmt"
	"log"

	"github.com/grpchash/grpchash/balancer/ring"
)

// A server asks whether a key is its own, and who takes over if it fails.
func Example() {
	const self = "cache-1"
	r, err := ring.New([]ring.Member{{ID: "cache-0"}, {ID: "cache-1"}, {ID: "cache-2"}}, ring.DefaultReplicas)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("mine:", r.Owner("alice") == self)

	members := r.Members()
	for i := range r.Walk(ring.MD5("alice")) {
		fmt.Println(members[i].ID)
	}
	// Output:
	// mine: false
	// cache-0
	// cache-2
	// cache-1
}
