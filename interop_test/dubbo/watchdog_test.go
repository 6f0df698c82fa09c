package dubbo

import (
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/dubbotest"
)

// The provider has a JVM to itself, so that its log is its own and it can be frozen.
func testWatchdog(w world) {
	jvm := dubbotest.StartJVM(w.t)
	owner, standIn := jvm.Provide(w.t, provider{Registry: w.registry()}).Addr, w.provide(1, provider{})[0]
	w.checkQuestionsAreAnswered(jvm, owner)

	conn := testkit.Dial(w.t, "static:///"+owner+","+standIn, testkit.ServiceConfig(`{}`))
	var key string
	testkit.Eventually(w.t, "a key of the provider", func() error {
		key += "k"
		if got, err := w.invoke(w.t.Context(), conn, "get", key); got != owner {
			return fmt.Errorf("%q reached %q: %w", key, got, err)
		}
		return nil
	})
	awaitCallsReaching := func(want string) {
		began := time.Now()
		testkit.Eventually(w.t, "calls to reach "+want, func() error {
			if got, err := w.invoke(testkit.Within(w.t, 200*time.Millisecond), conn, "get", key); got != want {
				return fmt.Errorf("one reached %q: %w", got, err)
			}
			return nil
		})
		w.t.Logf("calls reached %s after %v", want, time.Since(began))
	}
	func() {
		defer jvm.Freeze(w.t)()
		awaitCallsReaching(standIn)
	}()
	awaitCallsReaching(owner)
}

// checkQuestionsAreAnswered has the watchdog ask many times as often as it can by default.
func (w world) checkQuestionsAreAnswered(jvm *dubbotest.JVM, address string) {
	tap := &testkit.Wiretap{Address: address}
	conn := testkit.Dial(w.t, "static:///"+address, testkit.ServiceConfig(`{"silenceTimeout":"30ms"}`), tap.DialOption())
	dubbotest.Channel(w.t, conn).Await(w.t, "Go", address)
	logged := len(jvm.Log())
	tap.AwaitAnswers(w.t, 100, 20*time.Millisecond, func(heldBack grpc.CallOption) {
		ctx, method := testkit.WithArgs(testkit.Within(w.t, testkit.Patience), "key"), "/"+dubbotest.Service+"/get"
		testkit.Must(w.t, conn.Invoke(ctx, method, wrapperspb.String("key"), new(wrapperspb.StringValue), heldBack))
	})
	// Only on a busy machine does so short a timeout cause a second connection, whose end may be logged.
	if log := jvm.Log()[logged:]; tap.GoAways.Load() > 0 || tap.Connections.Load() == 1 && log != "" {
		w.t.Errorf("the provider sent %d GOAWAY frames, and logged %q", tap.GoAways.Load(), log)
	}
}
