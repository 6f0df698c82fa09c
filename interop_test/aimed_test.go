package interop

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

// callKinds make one call of each kind, and return the server that answered.
var callKinds = map[string]func(context.Context, *grpc.ClientConn, ...grpc.CallOption) (string, error){
	"unary": testkit.Call,
	"server stream": func(ctx context.Context, conn *grpc.ClientConn, options ...grpc.CallOption) (string, error) {
		stream, err := testpb.NewTestServiceClient(conn).StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{}, options...)
		if err != nil {
			return "", err
		}
		response, err := stream.Recv()
		return string(response.GetPayload().GetBody()), err
	},
	"duplex stream": func(ctx context.Context, conn *grpc.ClientConn, options ...grpc.CallOption) (string, error) {
		stream, err := testpb.NewTestServiceClient(conn).FullDuplexCall(ctx, options...)
		if err != nil {
			return "", err
		}
		_ = stream.Send(&testpb.StreamingOutputCallRequest{}) // Recv gives the error.
		response, err := stream.Recv()
		return string(response.GetPayload().GetBody()), err
	},
}

func TestAimedCallReachesItsBackendOrSaysWhyNot(t *testing.T) {
	const target = "node-0:1"
	for name, tc := range map[string]struct {
		delay time.Duration // of its connection
		event func(*simulation, *client)
		code  codes.Code
		why   string
	}{
		"ready":           {},
		"slow to connect": {delay: 3 * time.Second},
		"draining":        {event: func(s *simulation, c *client) { s.mark(c, attr.Draining, target) }},
		"all draining":    {event: func(s *simulation, c *client) { s.mark(c, attr.Draining, s.ids...) }},
		"black hole":      {delay: memnet.Never, code: codes.DeadlineExceeded},
		"killed":          {0, func(s *simulation, _ *client) { s.kill(target) }, codes.Unavailable, "refused"},
		"unhealthy":       {0, func(s *simulation, _ *client) { s.setHealthy(false, target) }, codes.Unavailable, "NOT_SERVING"},
		"marked down":     {0, func(s *simulation, c *client) { s.mark(c, attr.Down, target) }, codes.Unavailable, "marked it down"},
		"not listed":      {0, func(s *simulation, c *client) { c.mustUpdate(s.list("node-1:1")...) }, codes.Unavailable, "unknown"},
		"no backends":     {0, func(_ *simulation, c *client) { _ = c.update() }, codes.Unavailable, "unknown"},
		"draining, killed": {0, func(s *simulation, c *client) {
			s.mark(c, attr.Draining, target)
			s.kill(target)
		}, codes.Unavailable, "refused"},
	} {
		for _, connect := range []string{"eager", "lazy"} {
			runSimulated(t, name+" "+connect, 2, func(t *testing.T, s *simulation) {
				s.attempts = 3
				s.Delay(target, tc.delay)
				c := s.open(`{"connect":"`+connect+`","retryElsewhere":true,"boundedLoad":{},"onMissingKey":"fail","fields":["no_such_field"]}`, s.list())
				if tc.event != nil {
					tc.event(s, c)
				}
				for kind, call := range callKinds {
					ctx, cancel := context.WithTimeout(consistenthash.WithBackend(t.Context(), target), 4*time.Second)
					defer cancel()
					var route consistenthash.Route
					server, err := call(ctx, c.ClientConn, consistenthash.ReportRoute(&route))
					if tc.code == codes.Unavailable {
						wantError(t, err, tc.code, target, tc.why)
					} else if tc.code != codes.OK {
						wantError(t, err, tc.code)
					} else if server != target || route != (consistenthash.Route{Backend: target, Reason: consistenthash.ReasonDirect}) {
						t.Errorf("a %s call went by %+v to %q: %v", kind, route, server, err)
					}
				}
				if slices.Contains(s.takeReached(), "node-1:1") {
					t.Error("a call strayed")
				}
			})
		}
	}
}

func TestAimedCallThatWaitsForReadyWaitsForItsBackend(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *simulation) {
		s.kill(s.ids[1])
		c := s.open(`{}`, s.list(s.ids[0]))
		go func() {
			pass(time.Second)
			c.mustUpdate(s.list()...)
			time.AfterFunc(time.Second, func() { s.Serve(t, s.ids[1]) })
		}()
		if got := c.mustCall(consistenthash.WithBackend(t.Context(), s.ids[1]), grpc.WaitForReady(true)); got != s.ids[1] {
			t.Errorf("the call reached %s", got)
		}
	})
}

func TestAimedCallIgnoresRetryElsewhereAndTheLoadBound(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		s.attempts = 4
		c, target := s.open(`{"retryElsewhere":true,"boundedLoad":{"minInFlight":1},"hotKeys":true}`, s.list()), s.ids[0]
		aimed := consistenthash.WithBackend(testkit.WithArgs(t.Context(), "key"), target)
		s.answerWith(overloaded)
		for kind, call := range callKinds {
			_, err := call(aimed, c.ClientConn)
			if reached := s.takeReached(); err == nil || !slices.Equal(reached, slices.Repeat([]string{target}, 4)) {
				t.Errorf("a %s call reached %v: %v", kind, reached, err)
			}
		}
		wantSet(t, "held calls reached", s.hold(aimed, c, 10), target)

		snapshot := c.snapshot()
		b := snapshot.Backends[slices.Index(setOf(s.ids), target)]
		if b.Picks != (consistenthash.Picks{Direct: 22}) || b.InFlight != 10 || snapshot.HotKeys != nil {
			t.Errorf("the channel is %+v", snapshot)
		}
		// They are load all the same.
		wantSet(t, "the key overflows to", c.serversOf("key"), s.ids[1])
	})
}

func TestAimNeedsNoDialOptionsAndTakesOnlyAnIdentity(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	c := dial(t, `{}`, testkit.NamedEndpoints(servers...))
	if got := c.mustCall(consistenthash.WithBackend(t.Context(), "cache-1")); got != servers[1].Addr {
		t.Errorf("the call reached %s", got)
	}
	for _, id := range []string{"", "cache-", "Cache-1", servers[1].Addr} {
		_, err := testkit.Call(consistenthash.WithBackend(t.Context(), id), c.ClientConn)
		wantError(t, err, codes.Unavailable, `"`+id+`"`, "unknown")
	}
	if got := c.snapshot().FailedPicks; got != (consistenthash.FailedPicks{UnknownBackend: 4}) {
		t.Errorf("failed picks = %+v", got)
	}
}

func TestWhatAContextSaysOfItsCalls(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, plain := s.open(`{}`, s.list()), t.Context()
		keyed := consistenthash.WithKey(plain, "k")
		all := consistenthash.WithBackend(consistenthash.WithKey(consistenthash.WithArguments(plain, "argument"), "k"), s.ids[2])
		dropped := consistenthash.WithoutKey(all)
		for name, tc := range map[string]struct {
			ctx               context.Context
			reason            consistenthash.Reason
			routedBy, holding string
		}{
			"nothing":               {plain, consistenthash.ReasonNoKey, "", ""},
			"a key":                 {keyed, consistenthash.ReasonOwner, "k", "k"},
			"a second key":          {consistenthash.WithKey(keyed, "l"), consistenthash.ReasonOwner, "l", "l"},
			"a key, then an aim":    {all, consistenthash.ReasonDirect, "", "k"},
			"an aim, then a key":    {consistenthash.WithKey(all, "l"), consistenthash.ReasonDirect, "", "l"},
			"a key, then arguments": {consistenthash.WithArguments(keyed, "a"), consistenthash.ReasonOwner, "a", ""},
			"arguments, then a key": {consistenthash.WithKey(consistenthash.WithArguments(plain, "a"), "l"), consistenthash.ReasonOwner, "l", "l"},
			"all dropped":           {dropped, consistenthash.ReasonNoKey, "", ""},
			"nothing dropped":       {consistenthash.WithoutKey(plain), consistenthash.ReasonNoKey, "", ""},
			"dropped, then a key":   {consistenthash.WithKey(dropped, "l"), consistenthash.ReasonOwner, "l", "l"},
			"dropped, arguments":    {consistenthash.WithArguments(dropped, "a"), consistenthash.ReasonOwner, "a", ""},
			"a header is kept":      {consistenthash.WithoutKey(testkit.WithArgs(all, "h")), consistenthash.ReasonOwner, "h", ""},
		} {
			for kind, call := range callKinds {
				var route consistenthash.Route
				if _, err := call(tc.ctx, c.ClientConn, consistenthash.ReportRoute(&route)); err != nil || route.Reason != tc.reason || route.Key != tc.routedBy {
					t.Errorf("%s: a %s call went by %+v: %v", name, kind, route, err)
				}
			}
			if key, ok := consistenthash.KeyFromContext(tc.ctx); key != tc.holding || ok != (key != "") {
				t.Errorf("%s: KeyFromContext = %q, %v", name, key, ok)
			}
		}
		if key, ok := consistenthash.KeyFromContext(consistenthash.WithKey(keyed, "")); key != "" || !ok {
			t.Errorf("an empty key: KeyFromContext = %q, %v", key, ok)
		}
	})
}
