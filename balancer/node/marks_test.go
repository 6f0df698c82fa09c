package node_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

const markHeader = "x-hash-routed-to"

func TestMarkNeverChanges(t *testing.T) {
	// These are XXH64's published values.
	for identity, want := range map[string]string{"": "ef46db3751d8e999", "a": "d24ec4f1a98c6e5b"} {
		if got := rpc.MarkOf(identity); got != want {
			t.Errorf("the mark of %q is %s, want %s", identity, got, want)
		}
	}
}

func TestOrdinaryCallsOfThePolicyHaveNoMarkAndAreHeldWhereTheyLand(t *testing.T) {
	for _, config := range []string{`{}`, `{"owners":3}`, `{"owners":3,"zone":"zone-0"}`, `{"placement":"ring_hash"}`} {
		simulate(t, func(t *testing.T, f *fleet) {
			f.config = config
			f.plan(6)
			for i := range f.list {
				f.list[i] = attr.SetZone(f.list[i], fmt.Sprint("zone-", i%3))
			}
			f.onCall = func(ctx context.Context, s *server) error {
				if marks := metadata.ValueFromIncomingContext(ctx, markHeader); marks != nil {
					return fmt.Errorf("the call has the marks %q", marks)
				}
				if key := keyFromHeader(ctx, nil); key != "" {
					return context.Cause(s.hold(key))
				}
				return nil
			}
			f.start(6)
			// The second client is in another zone than the nodes' channels.
			for _, conn := range []*grpc.ClientConn{f.client(config), f.client(strings.Replace(config, "zone-0", "zone-1", 1))} {
				for i, key := range append(testkit.Keys(60), "") {
					testkit.Must(t, kinds[i%len(kinds)].on(withUser(t.Context(), key), conn).err)
				}
			}
			if got := f.forwarded(); got != 0 {
				t.Errorf("%s: %d calls were forwarded", config, got)
			}
		})
	}
}

// A Dubbo provider's token is such metadata.
func TestMarkedCallKeepsItsBackendsLatestMetadata(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		var seen metadata.MD
		f.onCall = func(ctx context.Context, _ *server) error {
			seen, _ = metadata.FromIncomingContext(ctx)
			return nil
		}
		f.start(1)
		c := f.newChannel(testkit.ServiceConfig(`{}`), f.list)
		c.conn.Connect()
		for _, token := range []string{"first", "second"} {
			c.setList([]resolver.Endpoint{resolverinfo.SetCallMetadata(f.list[0], metadata.Pairs("token", token))})
			testkit.Must(t, kinds[0].on(consistenthash.WithBackend(t.Context(), "node-0"), c.conn).err)
			if got := slices.Concat(seen["token"], seen[markHeader]); !slices.Equal(got, []string{token, rpc.MarkOf("node-0")}) {
				t.Errorf("with the token %q, the server got %q", token, got)
			}
		}
	})
}

// In each case the key is node-1's, and the client has its own reason to choose node-0.
func TestCallThatWasSentHereOnPurposeStays(t *testing.T) {
	type call func(ctx context.Context, f *fleet) outcome
	for name, call := range map[string]call{
		"aimed": func(ctx context.Context, f *fleet) outcome {
			return kinds[0].on(consistenthash.WithBackend(ctx, "node-0"), f.client(`{}`))
		},
		"in a shard": func(ctx context.Context, f *fleet) outcome {
			return kinds[1].on(consistenthash.WithShard(ctx, f.keyOrdered(0), 1), f.client(`{}`))
		},
		"failed over": func(ctx context.Context, f *fleet) outcome {
			list := slices.Clone(f.list)
			list[1] = testkit.NamedAt("node-1", "unreachable:1")
			return kinds[3].on(ctx, f.newChannel(testkit.ServiceConfig(`{}`), list).conn)
		},
		"retried": func(ctx context.Context, f *fleet) outcome {
			conn := f.newChannel(retryElsewhere, f.list, consistenthash.DialOptions()...).conn
			return kinds[0].on(metadata.AppendToOutgoingContext(ctx, "owner", "refuses"), conn)
		},
		"hedged": func(ctx context.Context, f *fleet) outcome {
			return kinds[0].on(metadata.AppendToOutgoingContext(ctx, "owner", "hangs"), f.client(`{"hedge":{"delay":"10ms"}}`))
		},
		"overflowed": func(ctx context.Context, f *fleet) outcome {
			conn := f.client(`{"boundedLoad":{"factor":1.1,"minInFlight":1}}`)
			_, err := testpb.NewTestServiceClient(conn).FullDuplexCall(ctx)
			testkit.Must(f.t, err)
			synctest.Wait()
			return kinds[2].on(ctx, conn)
		},
		"with joined marks": func(ctx context.Context, f *fleet) outcome {
			ctx = metadata.AppendToOutgoingContext(ctx, markHeader, "1", markHeader, "2, "+rpc.MarkOf("node-0"))
			return kinds[0].on(ctx, f.servers[0].direct())
		},
	} {
		for _, byAddress := range []bool{false, true} {
			simulate(t, func(t *testing.T, f *fleet) {
				f.plan(3)
				if byAddress {
					f.servers[0].id = f.servers[0].address
				}
				f.before = intercept(func(ctx context.Context) error {
					if metadata.ValueFromIncomingContext(ctx, markHeader) != nil {
						return nil
					}
					switch strings.Join(metadata.ValueFromIncomingContext(ctx, "owner"), "") {
					case "refuses":
						return status.Error(codes.Unavailable, "try another")
					case "hangs":
						<-ctx.Done()
					}
					return ctx.Err()
				})
				f.start(3)
				key := f.keyOrdered(1, 0)
				if o := call(withUser(t.Context(), key), f); o.err != nil || o.server() != "node-0" || f.forwarded() != 0 {
					t.Errorf("%s: served by %q with error %v, and %d forwarded", name, o.server(), o.err, f.forwarded())
				}
				// So one who forges the mark gains only this, and the server keeps nothing.
				wantCause(t, name, f.servers[0].hold(key), node.ErrNotServed)
			})
		}
	}
}

func TestMarksThatAHandlerPassesOnDoNotBindOtherServers(t *testing.T) {
	simulate(t, func(t *testing.T, front *fleet) {
		back := &fleet{t: t, network: front.network, config: `{}`, key: keyFromHeader}
		back.plan(4)
		back.servers, back.list = back.servers[2:], back.list[2:]
		back.start(2)
		key := testkit.Keys(100)[slices.IndexFunc(testkit.Keys(100), func(key string) bool {
			return back.view(back.list).Route(key).Backend == "node-3"
		})]
		toOther := back.servers[0].direct()
		front.onCall = func(ctx context.Context, _ *server) error {
			md, _ := metadata.FromIncomingContext(ctx)
			if o := kinds[0].on(metadata.NewOutgoingContext(ctx, md), toOther); o.server() != "node-3" {
				return fmt.Errorf("the handler's own call was served by %q: %w", o.server(), o.err)
			}
			return nil
		}
		front.start(2)
		conn := front.client(`{}`)
		for _, s := range front.servers {
			testkit.Must(t, kinds[0].on(withUser(t.Context(), key), s.direct()).err)
			testkit.Must(t, kinds[0].on(consistenthash.WithBackend(withUser(t.Context(), key), s.name), conn).err)
		}
	})
}
