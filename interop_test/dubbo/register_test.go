package dubbo

import (
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/dubbotest"
	"github.com/grpchash/grpchash/resolver/zookeeper"
)

// provideInGo registers a Go server that answers any method with its address.
func (w world) provideInGo(query string, parameters map[string]string, options ...grpc.ServerOption) *testkit.Server {
	w.t.Helper()
	address := fmt.Sprint("127.0.0.1:", dubbotest.NextPort())
	server := testkit.StartServerAt(w.t, address, append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(new(wrapperspb.StringValue)); err != nil {
			return err
		}
		return stream.SendMsg(wrapperspb.String(address))
	}))...)
	registration, err := zookeeper.Register(w.t.Context(), w.target(query), zookeeper.Provider{Address: address, Parameters: parameters})
	testkit.Must(w.t, err)
	w.t.Cleanup(registration.Close)
	return server
}

func testGoProviders(w world) {
	const variant = "group=blue&version=1.0.0"
	blue := consumer{Group: "blue", Version: "1.0.0"}
	java, golang := w.java(blue), w.golang(variant)
	inGo := []string{w.provideInGo(variant, nil).Addr, w.provideInGo(variant, map[string]string{"application": "locator-go"}).Addr}
	dubbotest.Agree(w.t, java, golang, dubbotest.Get, inGo...)

	w.t.Log("Java providers join at interface level")
	mixed := append(w.provide(2, provider{Group: "blue", Version: "1.0.0", RegisterMode: "interface"}), inGo...)
	dubbotest.Agree(w.t, java, golang, dubbotest.Get, mixed...)

	w.t.Log("one that is also an instance hides the rest, unless the level is forced")
	instance := w.provide(1, provider{Group: "blue", Version: "1.0.0"})
	dubbotest.Agree(w.t, java, golang, dubbotest.Get, instance...)
	blue.Parameters = migration("FORCE_INTERFACE").Parameters
	w.agree(blue, variant+"&migration=FORCE_INTERFACE", append(mixed, instance...)...)

	w.t.Log("a Go server is tagged")
	blue.Tag = "gray"
	gray := variant + "&migration=FORCE_INTERFACE&tag=gray"
	w.agree(blue, gray, w.provideInGo(gray, nil).Addr)
}

// Only dubbo-go's consumers follow this form. Java's do not know it.
func testDubboGoMethodSettings(w world) {
	parameters := map[string]string{"methods": "get", "methods.get.hash.nodes": "8"}
	providers := []string{w.provideInGo("", parameters).Addr, w.provideInGo("", parameters).Addr}
	dubbotest.Agree(w.t, w.java(consumer{}), w.golangWith(`{"replicas":160}`), dubbotest.Get, providers...)
	dubbotest.Agree(w.t, w.golangWith(`{"replicas":8}`), w.golang(""), dubbotest.Get, providers...)
}

// The consumer pings each second here, and not each minute.
func testIdlePings(w world) {
	strict := w.provideInGo("", nil)
	lenient := w.provideInGo("", nil, grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
		MinTime: time.Millisecond, PermitWithoutStream: true,
	}))
	java := w.java(consumer{Parameters: map[string]string{"heartbeat": "1000"}})
	java.Await(w.t, "Java", strict.Addr, lenient.Addr)
	// By the second time, the other connection has had more pings than a default server allows.
	dropped := strict.Connections() + 2
	testkit.Eventually(w.t, "the default server dropping the consumer twice", func() error {
		if n := strict.Connections(); n < dropped {
			return fmt.Errorf("it has had %d connection(s)", n)
		}
		return nil
	})
	if n := lenient.Connections(); n != 1 {
		w.t.Errorf("the server that allows pings has had %d connections, want 1", n)
	}
}
