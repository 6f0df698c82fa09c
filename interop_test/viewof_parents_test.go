package interop

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/roundrobin"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
)

func init() {
	balancer.Register(mixedBuilder{name: "test_round_robin_first", roundRobinAt: 0})
	balancer.Register(mixedBuilder{name: "test_round_robin_second", roundRobinAt: 1})
}

// mixedBuilder makes the parent of fallbackBuilder, with round_robin as one child.
type mixedBuilder struct {
	name         string
	roundRobinAt int
}

func (b mixedBuilder) Name() string { return b.name }

func (b mixedBuilder) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	policies := []string{consistenthash.Name, consistenthash.Name}
	policies[b.roundRobinAt] = roundrobin.Name
	p := &fallbackParent{cc: cc}
	for i, name := range policies {
		p.children[i] = balancer.Get(name).Build(fallbackChild{cc, p, i}, opts)
	}
	return p
}

func (s *simulation) openUnder(parent string, list []resolver.Endpoint) *client {
	return dialWith(s.t, `{"loadBalancingConfig":[{"`+parent+`":{}}]}`, list, s.DialOption())
}

func (c *client) wantAnotherPolicyInUse() {
	c.t.Helper()
	const cause = `"consistent_hash" is not the policy in use`
	wantError(c.t, c.viewError(time.Second), codes.FailedPrecondition, cause)
	wantError(c.t, fanout.ToAll(c.t.Context(), c.ClientConn, mustNotCall(c.t)), codes.FailedPrecondition, cause)
	call := mustNotCall(c.t)
	wantError(c.t, fanout.ToOwners(c.t.Context(), c.ClientConn, unaryMethod, "key", call), codes.FailedPrecondition, cause)
	err := fanout.ByKey(c.t.Context(), c.ClientConn, unaryMethod, sampleKeys, sameKey,
		func(ctx context.Context, _ []string) error { return call(ctx, "") })
	wantError(c.t, err, codes.FailedPrecondition, cause)
}

func TestViewOfSaysWhenCallsHaveFailedOverToAnotherPolicy(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		s.setZones("aabb")
		c := s.warm(s.openUnder("test_round_robin_second", s.list()))
		c.wantViewOf(s.ids[:2]...)
		s.kill(s.ids[:2]...)
		if server := c.mustCall(t.Context()); !slices.Contains(s.ids[2:], server) {
			t.Fatalf("a call reached %s", server)
		}
		c.wantAnotherPolicyInUse()
		s.start(s.ids[0])
		c.wantViewOf(s.ids[:2]...)
	})
}

// The policy stays ready, and only its lack of picks shows that the parent has left it.
func TestViewOfSaysWithinAMinuteThatCallsHaveReturnedToAnotherPolicy(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		s.setZones("aabb")
		s.kill(s.ids[:2]...)
		c := s.openUnder("test_round_robin_first", s.list())
		c.mustCall(t.Context())
		c.wantViewOf(s.ids[2:]...)
		c.mustCall(t.Context())
		s.start(s.ids[0])
		for range 6 {
			pass(10 * time.Second)
			_ = c.viewError(time.Second)
		}
		c.wantAnotherPolicyInUse()
	})
}

func TestBatchUnderWayFollowsItsParentToAnotherChild(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		s.setZones("aabb")
		c := s.warm(s.openUnderParent(`{}`))
		for _, id := range s.ids[:2] {
			time.AfterFunc(time.Second/2, s.servers[id].Kill)
		}
		began := time.Now()
		testkit.Must(t, fanout.ByKey(t.Context(), c.ClientConn, unaryMethod, sampleKeys, sameKey,
			func(ctx context.Context, part []string) error {
				time.Sleep(time.Second - time.Since(began))
				server, err := c.reach(ctx)
				for _, key := range part {
					if owner := c.view().Owners(key)[0]; err == nil && (server != owner || !slices.Contains(s.ids[2:], server)) {
						t.Errorf("%s reached %s, want %s", key, server, owner)
					}
				}
				return err
			}))
	})
}
