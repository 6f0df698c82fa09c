package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

type backendCall = func(ctx context.Context, backend string) error

// A spreader is any of the package's functions, in the shape of ToAll.
type spreader func(context.Context, *grpc.ClientConn, backendCall) error

func toOwnersOf(key string) spreader {
	return func(ctx context.Context, conn *grpc.ClientConn, call backendCall) error {
		return fanout.ToOwners(ctx, conn, method, key, call)
	}
}

var spreaders = map[string]spreader{
	"ToAll":    fanout.ToAll,
	"ToOwners": toOwnersOf("alice"),
	"ByKey": func(ctx context.Context, conn *grpc.ClientConn, call backendCall) error {
		return fanout.ByKey(ctx, conn, method, testkit.Keys(100), itself, func(ctx context.Context, _ []string) error { return call(ctx, "") })
	},
}

// reach returns the servers that answered, in ascending order.
func (f *fleet) reach(t *testing.T, spread spreader) (reached []string, err error) {
	var mu sync.Mutex
	err = spread(testkit.Within(t, testkit.Patience), f.conn, func(ctx context.Context, backend string) error {
		server, err := f.call(ctx)
		if err != nil {
			return err
		}
		if server != backend {
			t.Errorf("the call for %s reached %s", backend, server)
		}
		mu.Lock()
		defer mu.Unlock()
		reached = append(reached, server)
		return nil
	})
	slices.Sort(reached)
	return reached, err
}

func TestToOwnersReachesAnOwnerInEachZone(t *testing.T) {
	for _, connect := range []string{"eager", "lazy"} {
		f := startFleet(t, 6, `,"connect":"`+connect+`","methods":[{"name":"`+method+`","owners":3}]`)
		endpoints, zoneOf := f.endpoints(), map[string]int{}
		for i, name := range f.names {
			endpoints[i], zoneOf[name] = attr.SetZone(endpoints[i], fmt.Sprint("zone-", i%3)), i%3
		}
		f.list(endpoints)
		for _, key := range testkit.Keys(20) {
			reached, err := f.reach(t, toOwnersOf(key))
			zones := map[int]bool{}
			for _, name := range reached {
				zones[zoneOf[name]] = true
			}
			if want := slices.Sorted(slices.Values(f.view(t).Owners(key))); err != nil || len(zones) != 3 || !slices.Equal(reached, want) {
				t.Fatalf("%s: %s reached %v in %d zones, want %v in 3: %v", connect, key, reached, len(zones), want, err)
			}
		}
	}
}

func TestNoBackendStandsInForAnOwnerThatIsDown(t *testing.T) {
	f := startFleet(t, 5, `,"owners":3,"retryElsewhere":true`)
	owners := slices.Sorted(slices.Values(f.view(t).Owners("alice")))
	f.kill(t, owners[0])
	reached, err := f.reach(t, toOwnersOf("alice"))
	if !slices.Equal(reached, owners[1:]) || !slices.Equal(failedBackends(t, err), owners[:1]) || status.Code(err) != codes.Unavailable {
		t.Errorf("of the owners %v, reached %v with %v", owners, reached, err)
	}
}

func TestToOwnersWithAnEmptyKey(t *testing.T) {
	for setting, want := range map[string]codes.Code{"spread": codes.InvalidArgument, "fail": codes.Internal, "hash": codes.OK} {
		reached, err := startFleet(t, 2, `,"onMissingKey":"`+setting+`"`).reach(t, toOwnersOf(""))
		if status.Code(err) != want || (len(reached) == 1) != (want == codes.OK) {
			t.Errorf("%s: reached %v with %v, want %v", setting, reached, err, want)
		}
	}
}

func TestToAllReachesDrainingBackendsAndNamesThoseThatAreDown(t *testing.T) {
	for _, connect := range []string{"eager", "lazy"} {
		f := startFleet(t, 5, `,"connect":"`+connect+`"`)
		endpoints := f.endpoints()
		endpoints[0], endpoints[1] = attr.SetStatus(endpoints[0], attr.Draining), attr.SetStatus(endpoints[1], attr.Down)
		f.list(endpoints)
		f.servers["node-3"].Kill()
		reached, err := f.reach(t, fanout.ToAll)
		if !slices.Equal(reached, []string{"node-0", "node-2", "node-4"}) || !slices.Equal(failedBackends(t, err), []string{"node-1", "node-3"}) {
			t.Errorf("%s: reached %v with %v", connect, reached, err)
		}
	}
}

func TestWorkInsideACallCanGoElsewhere(t *testing.T) {
	outer := startFleet(t, 4, "")
	// The other fleet has some of the same names, so an inherited aim could pass unseen.
	for _, inner := range []*fleet{outer, startFleet(t, 2, "")} {
		view := inner.view(t)
		wantOwner := func(ctx context.Context, key string) error {
			server, err := inner.call(ctx)
			if owner := view.Owners(key)[0]; err == nil && server != owner {
				return fmt.Errorf("%s reached %s, want %s", key, server, owner)
			}
			return err
		}
		err := fanout.ToAll(testkit.Within(t, testkit.Patience), outer.conn, func(ctx context.Context, _ string) error {
			return errors.Join(
				fanout.ByKey(ctx, inner.conn, method, testkit.Keys(50), itself, func(ctx context.Context, part []string) error { return wantOwner(ctx, part[0]) }),
				fanout.ToOwners(ctx, inner.conn, method, "alice", func(ctx context.Context, _ string) error { return wantOwner(ctx, "alice") }),
				wantOwner(consistenthash.WithKey(consistenthash.WithoutKey(ctx), "bob"), "bob"),
			)
		})
		if err != nil {
			t.Error(err)
		}
	}
}

func TestWorkThatCannotBeginSaysWhy(t *testing.T) {
	empty, closed, working := startFleet(t, 1, ""), startFleet(t, 1, ""), startFleet(t, 1, "")
	empty.list(nil)
	_ = closed.conn.Close()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	plain := testkit.Dial(t, "passthrough:///"+working.servers["node-0"].Addr, "{}")
	for _, test := range []struct {
		ctx  context.Context
		conn *grpc.ClientConn
		code codes.Code
		text string
	}{
		{testkit.Within(t, testkit.Patience), empty.conn, codes.Unavailable, "no backends"},
		{testkit.Within(t, testkit.Patience), closed.conn, codes.Canceled, "closed"},
		{testkit.Within(t, testkit.Patience), plain, codes.FailedPrecondition, "another policy"},
		{cancelled, working.conn, codes.Canceled, "context canceled"},
	} {
		for name, spread := range spreaders {
			err := spread(test.ctx, test.conn, func(ctx context.Context, _ string) error {
				// Such a call may be one that waits for ready.
				if name != "ByKey" || test.conn != empty.conn {
					t.Errorf("%s made a call", name)
				}
				_, err := empty.call(ctx)
				return err
			})
			failures := failuresOf(t, err)
			if status.Code(err) != test.code || len(failures) != 1 || !strings.Contains(err.Error(), test.text) {
				t.Fatalf("%s: got %v, want one failure, %v, with %q", name, err, test.code, test.text)
			}
			if name == "ByKey" && len(failures[0].Items) != 100 {
				t.Errorf("%v names %d of 100 items", err, len(failures[0].Items))
			}
			if test.ctx == cancelled && !errors.Is(err, context.Canceled) {
				t.Errorf("%s: %v is not context.Canceled", name, err)
			}
		}
	}
}

func TestOneFailureCancelsNothingAndCanBeUnwrapped(t *testing.T) {
	f := startFleet(t, 3, `,"owners":3`)
	for name, spread := range spreaders {
		var first sync.Once
		err := spread(testkit.Within(t, testkit.Patience), f.conn, func(ctx context.Context, _ string) (err error) {
			if first.Do(func() { err = &fs.PathError{Op: "read", Path: "shard", Err: fs.ErrClosed} }); err == nil {
				_, err = f.call(ctx)
			}
			return err
		})
		if _, ok := errors.AsType[*fs.PathError](err); !ok || !errors.Is(err, fs.ErrClosed) || len(failuresOf(t, err)) != 1 {
			t.Errorf("%s: got %v, want the one error that call returned", name, err)
		}
	}
}

func TestErrorTextStaysShort(t *testing.T) {
	cause := errors.New("no")
	err := &fanout.Error{Failures: []fanout.Failure{
		{Items: []int{4}, Err: cause}, {Backend: "a\n", Items: []int{1, 2}, Err: cause}, {Backend: "b", Err: cause},
		{Backend: "c", Err: cause}, {Backend: "d", Err: cause},
	}}
	if want := `fanout: nothing sent, for item 4: no; backend "a\n", for 2 items: no; backend "b": no; and 2 more`; err.Error() != want {
		t.Errorf("got  %s\nwant %s", err, want)
	}
}
