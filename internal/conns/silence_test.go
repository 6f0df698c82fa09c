package conns

import (
	"net"
	"testing"
	"time"

	"golang.org/x/net/http2"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

// withReadyServer runs a test on a pool whose one server has been ready for a while.
func withReadyServer(t *testing.T, test func(t *testing.T, f *fixture, address string)) {
	withFixture(t, 1, func(t *testing.T, f *fixture) {
		f.list(f.servers...)
		pass(time.Second)
		f.wantHistory(inGrace, ready)
		test(t, f, f.servers[0].Addr)
	})
}

// callInVain starts a watch, and returns when the given time has passed since.
func (f *fixture) callInVain(since time.Duration) {
	f.t.Helper()
	began := time.Now()
	if f.call() == nil {
		f.t.Fatal("the call was answered")
	}
	pass(since - time.Since(began))
}

func TestFrozenServerIsWaitedForThenPassedThenFailed(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		thaw, first := f.Freeze(address), f.first().Connection()
		f.callInVain(999 * time.Millisecond)
		f.wantOpen(true)
		pass(500 * time.Millisecond)
		f.wantOpen(true, true)
		f.wantHistory(ready)
		pass(time.Millisecond)
		f.wantHistory(ready, inGrace)
		pass(5*time.Second - time.Millisecond)
		f.wantHistory(inGrace)
		pass(time.Millisecond)
		f.wantHistory(inGrace, pastGrace)
		if !f.status(0).Silent {
			t.Error("it is not reported as silent")
		}
		pass(15 * time.Second)
		f.wantHistory(pastGrace, failed)

		thaw()
		pass(time.Millisecond)
		f.wantHistory(failed, ready)
		if f.first().Connection() != first || f.silences.Load() != 1 {
			t.Errorf("calls use connection %d, after %d silences; the first was %d", f.first().Connection(), f.silences.Load(), first)
		}
	})
}

func TestShorterConnectGraceShortensTheWaitForASilentServer(t *testing.T) {
	withReadyServer(t, func(_ *testing.T, f *fixture, address string) {
		f.rule.ConnectGrace = 100 * time.Millisecond
		f.list(f.servers...)
		f.Freeze(address)
		f.callInVain(2500 * time.Millisecond)
		f.wantHistory(ready, inGrace, pastGrace)
	})
}

func TestShorterTimeoutAppliesToAWatchThatIsUnderWay(t *testing.T) {
	withReadyServer(t, func(_ *testing.T, f *fixture, address string) {
		f.rule.SilenceTimeout = time.Minute
		f.list(f.servers...)
		f.Freeze(address)
		f.callInVain(time.Second)
		f.rule.SilenceTimeout = 1500 * time.Millisecond
		f.list(f.servers...)
		f.callInVain(1500 * time.Millisecond)
		f.wantHistory(ready, inGrace)
	})
}

func TestServerThatResumesIsDialledNoMore(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		f.Listen(t, address).Close() // A second connection is refused.
		thaw := f.Freeze(address)
		f.callInVain(time.Second)
		f.servers[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
		pass(time.Minute)
		thaw()
		pass(time.Millisecond)
		dials := f.dials()
		pass(time.Minute)
		f.pool.mu.Lock()
		defer f.pool.mu.Unlock()
		if f.dials() > dials || f.pool.budget.unpaced > 0 {
			t.Errorf("it was dialled %d more times, and holds %d places of the budget", f.dials()-dials, f.pool.budget.unpaced)
		}
	})
}

func TestSecondConnectionIsNotUsedIfTheFirstAnswersJustAfterIt(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		resume, first := f.Stall(address), f.first().Connection()
		f.Delay(address, 2*time.Second)
		f.callInVain(3200 * time.Millisecond)
		f.wantHistory(ready, inGrace)
		resume()
		pass(unusedSpareLife - time.Second)
		f.wantOpen(true, true)
		pass(2 * time.Second)
		f.wantOpen(true, false)
		if f.first().Connection() != first {
			t.Error("calls have left the first connection")
		}
	})
}

func TestSecondConnectionThatIsGreetedLateIsUsedAStepLater(t *testing.T) {
	withReadyServer(t, func(_ *testing.T, f *fixture, address string) {
		f.Forget(address)
		f.Delay(address, 2*time.Second)
		f.callInVain(3250 * time.Millisecond)
		f.wantHistory(ready, inGrace, ready)
	})
}

func TestCallsGoBackToAStalledConnectionAndTheOtherIsKeptAsTheSpare(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		first := f.first().Connection()
		resume := f.Stall(address)
		f.callInVain(1500 * time.Millisecond)
		second := f.first().Connection()
		testkit.Must(t, f.call())
		resume()
		pass(10 * time.Minute)
		if second == first || f.first().Connection() != first || !f.first().HasConnection(second) {
			t.Errorf("calls went from %d to %d, and now use %d", first, second, f.first().Connection())
		}

		f.connection(0).blocked.Store(true)
		f.callInVain(1500 * time.Millisecond)
		if got := f.first().Connection(); got != second {
			t.Errorf("calls use %d, and not the spare", got)
		}
		f.wantOpen(true, true)
		f.wantHistory(ready)
		_ = f.connection(0).Close()
	})
}

func TestCallsDoNotGoBackToAConnectionThatWasGivenUp(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		first := f.first().Connection()
		resume := f.Stall(address)
		f.callInVain(giveUpAfter - time.Millisecond)
		before := f.first().HasConnection(first)
		pass(time.Millisecond)
		if after := f.first().HasConnection(first); !before || after {
			t.Errorf("it counted as open before: %v, and after: %v", before, after)
		}
		resume()
		pass(10 * time.Minute)
		f.wantOpen(true, true)
		if f.first().Connection() == first {
			t.Error("calls went back")
		}
	})
}

func TestServerThatRefusesNewConnectionsIsReachedOverItsSpare(t *testing.T) {
	for _, stall := range []time.Duration{2 * time.Second, giveUpAfter + time.Second} {
		withReadyServer(t, func(t *testing.T, f *fixture, address string) {
			resume := f.Stall(address)
			f.callInVain(stall)
			resume()
			pass(time.Second)
			f.Listen(t, address).Close()
			inUse := 0
			if stall > giveUpAfter {
				inUse = 1
			}
			_ = f.connection(inUse).Conn.Close()
			pass(time.Second)
			testkit.Must(t, f.call())
		})
	}
}

func TestDeadSpareIsReplaced(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		time.AfterFunc(1200*time.Millisecond, f.Freeze(address))
		f.callInVain(5 * time.Second)
		f.Forget(address)
		f.callInVain(1750 * time.Millisecond)
		testkit.Must(t, f.call())
		f.wantOpen(true, false, true)
	})
}

func TestServerThatDiesWhileSilentFailsAtOnce(t *testing.T) {
	withReadyServer(t, func(_ *testing.T, f *fixture, address string) {
		thaw := f.Freeze(address)
		f.servers[0].Kill()
		f.callInVain(3 * time.Second)
		f.wantHistory(ready, inGrace)
		thaw() // Only now does the client hear that its connection has closed.
		pass(time.Millisecond)
		f.wantHistory(inGrace, failed)
	})
}

func TestUnhealthyServerFailsAtOnceOnItsSecondConnection(t *testing.T) {
	withReadyServer(t, func(_ *testing.T, f *fixture, address string) {
		f.Forget(address)
		f.servers[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
		f.callInVain(1500 * time.Millisecond)
		f.wantHistory(ready, failed)
	})
}

func TestBytesOnADrainingConnectionDoNotEndTheNewOnesWatch(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		stream, err := testpb.NewTestServiceClient(f.conn).FullDuplexCall(t.Context())
		testkit.Must(t, err)
		go func() {
			for stream.Send(new(testpb.StreamingOutputCallRequest)) == nil {
				_, _ = stream.Recv()
				select {
				case <-time.After(100 * time.Millisecond):
				case <-t.Context().Done():
				}
			}
		}()
		pass(time.Second)
		f.Serve(t, address)
		go f.servers[0].Drain()
		pass(time.Second)
		f.connection(1).blocked.Store(true)
		f.callInVain(1500 * time.Millisecond)
		if got := f.silences.Load(); got != 1 {
			t.Errorf("%d silences", got)
		}
		_ = f.connection(1).Close()
	})
}

// objectToSettings is a server that greets, and hangs up in anger at the next SETTINGS frame.
func objectToSettings(conn net.Conn) {
	defer conn.Close()
	if _, err := conn.Read(make([]byte, len(http2.ClientPreface))); err != nil {
		return
	}
	framer := http2.NewFramer(conn, conn)
	_ = framer.WriteSettings()
	for settings := 0; settings < 2; {
		frame, err := framer.ReadFrame()
		if err != nil {
			return
		}
		if f, ok := frame.(*http2.SettingsFrame); ok && !f.IsAck() {
			settings++
		}
	}
	_ = framer.WriteGoAway(0, http2.ErrCodeEnhanceYourCalm, []byte("too much overhead"))
}

func TestServerThatObjectsIsNotAskedAgain(t *testing.T) {
	withFixture(t, 0, func(t *testing.T, f *fixture) {
		listener := f.Listen(t, "strict:1")
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go objectToSettings(conn)
			}
		}()
		f.withoutHealthChecks = true
		f.listEndpoints(testkit.EndpointAt("strict:1"))
		for range 5 {
			f.callInVain(5 * time.Second)
		}
		f.wantOpen(false, true)
		if got := f.silences.Load(); got > 0 {
			t.Errorf("%d silences", got)
		}
	})
}

func TestConnectionsAreWrappedOnlyWhileTheWatchdogIsOn(t *testing.T) {
	withFixture(t, 1, func(t *testing.T, f *fixture) {
		isWrapped := func() bool { return f.first().watchdog.wire.Load() != nil }
		reconnect := func(timeout time.Duration) {
			f.rule.SilenceTimeout = timeout
			f.list(f.servers...)
			pass(time.Second)
			_ = f.connection(f.dials() - 1).Conn.Close()
			pass(time.Second)
		}
		reconnect(0)
		if isWrapped() || f.bundles > 0 {
			t.Errorf("while it was off, %d SubConns got credentials; wrapped: %v", f.bundles, isWrapped())
		}
		if reconnect(time.Second); !isWrapped() {
			t.Error("once it was on, the next connection was not wrapped")
		}
		if reconnect(0); isWrapped() {
			t.Error("once it was off again, the next connection was wrapped")
		}
	})
}

func TestCloseEndsEveryConnectionAndReport(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		f.Forget(address)
		f.callInVain(2 * time.Second)
		f.Freeze(address)
		f.callInVain(2 * time.Second)
		f.wantHistory(ready, inGrace)
		testkit.Must(t, f.conn.Close())
		pass(10 * time.Minute)
		f.wantOpen(false, false)
		f.wantHistory(inGrace)
	})
}
