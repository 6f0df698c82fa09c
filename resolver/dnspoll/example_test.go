package dnspoll_test

import (
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	_ "github.com/grpchash/grpchash/balancer/consistenthash"
	_ "github.com/grpchash/grpchash/resolver/dnspoll"
)

// A StatefulSet's headless Service has SRV records for its port named "grpc".
// Each pod keeps its keys when it comes back with a new address.
func Example() {
	conn, err := grpc.NewClient("dnspoll:///_grpc._tcp.cache.prod.svc.cluster.local.?interval=2s",
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"consistent_hash":{}}]}`),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	// The name is looked up at the first call.
	fmt.Println(conn.GetState())
	// Output: IDLE
}
