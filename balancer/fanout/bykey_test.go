package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestPartsGoWhereSingleCallsGoAndKeepTheirOrder(t *testing.T) {
	f := startFleet(t, 5, `,"methods":[{"name":"`+method+`","keyHash":"xxhash"}]`)
	endpoints := f.endpoints()
	endpoints[3] = attr.SetStatus(endpoints[3], attr.Draining)
	f.list(endpoints)
	f.kill(t, "node-1")
	keys := append(testkit.Keys(100), "user-7")

	want := map[string][]string{}
	for _, key := range keys {
		server, err := f.call(consistenthash.WithKey(t.Context(), key))
		testkit.Must(t, err)
		want[server] = append(want[server], key)
	}
	d := f.send(t, keys)
	if d.err != nil || len(d.parts) != 3 {
		t.Fatalf("reached %d servers, want 3: %v", len(d.parts), d.err)
	}
	for server, parts := range d.parts {
		if len(parts) != 1 || !slices.Equal(parts[0], want[server]) {
			t.Errorf("%s got %q, want %q in one part", server, parts, want[server])
		}
	}
}

func TestNoItemsNeedNoChannel(t *testing.T) {
	if err := fanout.ByKey(t.Context(), nil, method, nil, itself, nil); err != nil {
		t.Error(err)
	}
}

func TestEmptyKeysFollowOnMissingKey(t *testing.T) {
	keys := append(make([]string, 200), "alice")
	for setting, servers := range map[string]int{"spread": 3, "hash": 1, "fail": 0} {
		t.Run(setting, func(t *testing.T) {
			f := startFleet(t, 3, `,"onMissingKey":"`+setting+`"`)
			f.connect(t)
			d, reached := f.send(t, keys), 0
			for _, parts := range d.parts {
				if slices.Contains(parts[0], "") {
					reached++
				}
			}
			if reached != servers || d.server["alice"] == "" {
				t.Errorf("empty keys reached %d servers, want %d; alice reached %q", reached, servers, d.server["alice"])
			}
			if setting == "fail" && (status.Code(d.err) != codes.Internal || !slices.Equal(failedBackends(t, d.err), []string{""})) {
				t.Errorf("got %v, want one INTERNAL failure with no backend", d.err)
			}
		})
	}
}

func TestKeysWithNoRouteFailWithTheirCause(t *testing.T) {
	f := startFleet(t, 3, `,"failover":"none"`)
	f.kill(t, "node-0")
	keys, view := testkit.Keys(100), f.view(t)
	d := f.send(t, keys)
	for _, key := range keys {
		if sent := d.attempts[key] > 0; sent == (view.Owners(key)[0] == "node-0") {
			t.Errorf("%s, owned by %v: sent is %v", key, view.Owners(key), sent)
		}
	}
	if status.Code(d.err) != codes.Unavailable || !strings.Contains(d.err.Error(), `owner is down and failover is "none"; backend "node-0"`) {
		t.Errorf("got %v, want UNAVAILABLE that names node-0", d.err)
	}
}

func TestWhenAFailedPartIsSentAgain(t *testing.T) {
	for _, test := range []struct {
		name, config string
		code         codes.Code
		mayTry       int
	}{
		{"not by default", ``, codes.Unavailable, 1},
		{"not for another code", `,"retryElsewhere":true`, codes.Internal, 1},
		{"not without failover", `,"retryElsewhere":true,"failover":"none"`, codes.Unavailable, 1},
		{"not if the method says no", `,"retryElsewhere":true,"methods":[{"name":"` + method + `","retryElsewhere":false}]`, codes.Unavailable, 1},
		{"among the owners", `,"retryElsewhere":true,"owners":2,"failover":"none"`, codes.Unavailable, 2},
		{"as far as the limit", `,"retryElsewhere":true,"failoverLimit":2`, codes.Unavailable, 3},
		{"until one answers", `,"methods":[{"name":"` + method + `","retryElsewhere":true}]`, codes.Unavailable, 5},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := startFleet(t, 5, test.config)
			f.connect(t)
			for _, name := range f.names[1:] {
				f.refuse(name, test.code)
			}
			keys, view := testkit.Keys(200), f.view(t)
			d := f.send(t, keys)
			for _, key := range keys {
				needed := 1 + slices.Index(slices.Collect(view.Order(key)), "node-0")
				if delivered := d.server[key] != ""; d.attempts[key] != min(needed, test.mayTry) || delivered != (needed <= test.mayTry) {
					t.Fatalf("%s needs %d attempts and may make %d; it made %d, and delivered is %v", key, needed, test.mayTry, d.attempts[key], delivered)
				}
			}
			for _, failure := range failuresOf(t, d.err) {
				last := slices.Collect(view.Order(keys[failure.Items[0]]))[test.mayTry-1]
				if failure.Backend != last || status.Convert(failure.Err).Message() != last+" refuses" {
					t.Errorf("got %+v, want the refusal of %s", failure, last)
				}
			}
		})
	}
}

func TestRetriesEndWhenEveryBackendHasRefused(t *testing.T) {
	f := startFleet(t, 4, `,"retryElsewhere":true`)
	f.connect(t)
	for _, name := range f.names {
		f.refuse(name, codes.Unavailable)
	}
	for key, attempts := range f.send(t, append(testkit.Keys(50), "")).attempts {
		if attempts != 4 {
			t.Errorf("%q was sent %d times to 4 backends", key, attempts)
		}
	}
}

func TestRetryDoesNotWaitForOtherParts(t *testing.T) {
	f := startFleet(t, 3, `,"retryElsewhere":true`)
	retried := make(chan struct{})
	var calls atomic.Int32
	ctx := testkit.Within(t, testkit.Patience)
	err := fanout.ByKey(ctx, f.conn, method, testkit.Keys(100), itself, func(context.Context, []string) error {
		switch calls.Add(1) {
		case 3:
			return fmt.Errorf("wrapped: %w", status.Error(codes.Unavailable, "not now"))
		case 4:
			close(retried)
		}
		select {
		case <-retried:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	if err != nil {
		t.Error(err)
	}
}

func TestCallMayChangeItsPart(t *testing.T) {
	f := startFleet(t, 4, `,"retryElsewhere":true`)
	f.connect(t)
	f.refuse("node-2", codes.Unavailable)
	keys := testkit.Keys(100)
	var mu sync.Mutex
	var delivered []string
	err := fanout.ByKey(testkit.Within(t, testkit.Patience), f.conn, method, keys, itself, func(ctx context.Context, part []string) error {
		_, err := f.call(ctx)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			delivered = append(delivered, part...)
		}
		clear(append(part, "one more"))
		clear(part)
		return err
	})
	if slices.Sort(delivered); err != nil || !slices.Equal(keys, testkit.Keys(100)) || !slices.Equal(delivered, slices.Sorted(slices.Values(keys))) {
		t.Errorf("got %v; delivered %q of %q", err, delivered, keys)
	}
}

func TestLazyChannelDialsOnlyTheBackendsOfItsKeys(t *testing.T) {
	f := startFleet(t, 10, `,"connect":"lazy"`)
	keys, view := testkit.Keys(3), f.view(t)
	d := f.send(t, keys)
	for _, key := range keys {
		if owner := view.Owners(key)[0]; d.server[key] != owner {
			t.Errorf("%s reached %q, want its owner %s: %v", key, d.server[key], owner, d.err)
		}
	}
	spare := 0
	for name, server := range f.servers {
		if len(d.parts[name]) == 0 {
			spare += server.Connections()
		} else if server.Connections() != 1 || len(d.parts[name]) != 1 {
			t.Errorf("%s has %d connections for %d parts", name, server.Connections(), len(d.parts[name]))
		}
	}
	if spare > 1 {
		t.Errorf("%d connections had no part, want only the one that a lazy channel keeps", spare)
	}
}

func TestEveryItemIsAccountedForUnderChurnAndKills(t *testing.T) {
	for _, config := range []string{``, `,"retryElsewhere":true`, `,"retryElsewhere":true,"owners":2,"failoverLimit":1,"connect":"lazy"`} {
		t.Run(config, func(t *testing.T) {
			f := startFleet(t, 6, config)
			keys, random := testkit.Keys(100), rand.New(rand.NewPCG(10, 11))

			// A fault strikes while a server holds a call, so that it falls inside a batch.
			held, release := make(chan string), make(chan struct{})
			for name, server := range f.servers {
				server.OnCall(func(context.Context) error {
					select {
					case held <- name:
						<-release
					default:
					}
					return nil
				})
			}
			var stop atomic.Bool
			var disturbed atomic.Int32
			var senders sync.WaitGroup
			defer senders.Wait()
			defer stop.Store(true)
			for range 3 {
				senders.Go(func() {
					for !stop.Load() {
						d := f.send(t, keys)
						resent := slices.ContainsFunc(keys, func(key string) bool { return d.attempts[key] > 1 })
						if d.err != nil || resent {
							disturbed.Add(1)
						}
						if config == "" && resent {
							t.Error("an item was sent twice without retryElsewhere")
						}
					}
				})
			}
			for range 30 {
				var victim string
				select {
				case victim = <-held:
				case <-testkit.Within(t, testkit.Patience).Done():
					t.Fatal("no call reached a server")
				}
				endpoints := f.endpoints()
				random.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
				endpoints[0] = attr.SetStatus(endpoints[0], attr.Status(random.IntN(3)))
				f.list(endpoints[:2+random.IntN(5)])
				f.servers[victim].Kill()
				release <- struct{}{}
				f.servers[victim].Restart(t)
			}
			testkit.Eventually(t, "a batch that met a fault", func() error {
				if disturbed.Load() == 0 {
					return errors.New("there was none")
				}
				return nil
			})
		})
	}
}
