package kubernetes_test

import (
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/tools/clientcmd"

	_ "github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/resolver/kubernetes"
)

func Example() {
	conn, err := grpc.NewClient("kubernetes:///cart.shop:grpc",
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"consistent_hash":{}}]}`),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	// The watch begins with the first call.
	fmt.Println(conn.CanonicalTarget(), conn.GetState())
	// Output: kubernetes:///cart.shop:grpc IDLE
}

func ExampleWithConfig() {
	config, err := clientcmd.BuildConfigFromFlags("", "staging.kubeconfig")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient("kubernetes:///cart.shop:grpc",
		grpc.WithResolvers(kubernetes.NewBuilder(kubernetes.WithConfig(config))),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"consistent_hash":{}}]}`),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
}
