package static_test

import (
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	_ "github.com/grpchash/grpchash/resolver/static"
)

func Example() {
	conn, err := grpc.NewClient("static:///127.0.0.1:50051,[::1]:50052",
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Println(conn.CanonicalTarget())
	// Output: static:///127.0.0.1:50051,[::1]:50052
}
