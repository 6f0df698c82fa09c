package fanout_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

var batchSeeds = flag.Int("batch-seeds", 120, "how many random cases compare a batch with single calls")

// A batchCase is a random fleet, config and history.
type batchCase struct {
	*simulation
	random       *rand.Rand
	config       consistenthash.Config
	methodFields string
	batch        batch
	shardSize    int
	overloaded   []string
	story        []string // for the message of a test that fails
}

// The fleet changes at churnAfter, while the parts wait for a connection or are yet to be called.
const (
	churnAfter = 50 * time.Millisecond
	queuedFor  = 100 * time.Millisecond
)

func (c *batchCase) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *batchCase) tell(words ...any) { c.story = append(c.story, fmt.Sprintln(words...)) }

func newBatchCase(s *simulation, random *rand.Rand) *batchCase {
	c := &batchCase{simulation: s, random: random, batch: batch{keys: testkit.Keys(24)}}
	c.config = consistenthash.Config{ConnectGrace: 200 * time.Millisecond, Owners: []int{1, 1, 2, 3}[random.IntN(4)]}
	switch random.IntN(4) {
	case 0:
		c.config.Failover = "none"
	case 1:
		c.config.FailoverLimit = new(1 + random.IntN(2))
	}
	if c.oneIn(3) {
		c.config.Connect = "lazy"
	}
	if c.oneIn(3) {
		c.config.Placement = "even"
	}
	if c.oneIn(3) {
		c.config.Zone = "a"
		s.setZones("abc")
	}
	if c.oneIn(5) {
		c.shardSize = 3
	}
	switch random.IntN(4) {
	case 0:
		c.methodFields = waitsForReady
	case 1:
		c.batch.options = []grpc.CallOption{grpc.WaitForReady(true)}
	}
	if c.oneIn(2) {
		c.batch.delay = queuedFor
	}
	if c.oneIn(3) && c.config.Failover == "" {
		c.config.RetryElsewhere = true
		c.methodFields += fiveAttempts // Single calls need it.
	}
	for _, id := range s.ids {
		c.giveFault(id)
	}
	return c
}

func (c *batchCase) giveFault(id string) {
	switch c.random.IntN(12) {
	case 0, 1:
		c.tell(id, "refuses")
		c.servers[id].Kill()
	case 2, 3:
		c.tell(id, "is a black hole")
		c.Delay(id, memnet.Never)
	case 4:
		c.statuses[id] = []attr.Status{attr.Draining, attr.Down, attr.Joining}[c.random.IntN(3)]
		c.tell(id, c.statuses[id])
	case 5, 6:
		// A round of retries comes later than a single call's retry, so the fleet must have changed before both.
		// Without retries, it is chance whether a call takes the owner that is overloaded.
		if c.batch.delay > 0 && len(c.overloaded) < 2 && (c.config.Owners == 1 || c.config.RetryElsewhere) {
			c.tell(id, "is overloaded")
			c.overloaded = append(c.overloaded, id)
		}
	}
}

func (c *batchCase) someOfTheFleet() []resolver.Endpoint {
	ids := slices.DeleteFunc(slices.Clone(c.ids), func(string) bool { return c.oneIn(4) })
	c.tell("listed:", ids)
	return c.list(ids...)
}

func (c *batchCase) answer(ctx context.Context, server string) error {
	if slices.Contains(c.overloaded, server) {
		return overloaded(ctx, server)
	}
	return nil
}

// run sends the batch on one channel and single calls on its twin. It returns each view that they had.
func (c *batchCase) run() (batched, single batchResult, views []*consistenthash.View) {
	config, err := json.Marshal(c.config)
	testkit.Must(c.t, err)
	c.tell(string(config), c.methodFields, "options:", len(c.batch.options), "delay:", c.batch.delay, "shard:", c.shardSize)
	list := c.someOfTheFleet()
	twins := []*client{c.newChannel(string(config), c.methodFields, list), c.newChannel(string(config), c.methodFields, list)}
	warm := c.oneIn(2)
	c.tell("warm:", warm)
	for _, twin := range twins {
		views = append(views, twin.view())
	}
	if warm {
		pass(time.Second)
	}

	ctx := testkit.Within(c.t, 10*time.Second)
	if c.shardSize > 0 {
		ctx = consistenthash.WithShard(ctx, "tenant", c.shardSize)
	}
	var senders sync.WaitGroup
	senders.Go(func() { batched = c.batch.send(ctx, twins[0]) })
	senders.Go(func() { single = c.batch.sendSingly(ctx, twins[1]) })
	pass(churnAfter)
	// A lazy channel's first connection is random, and then so is which calls are still waiting.
	byChance := c.config.Connect == "lazy" && (warm || c.config.Owners > 1) && c.batch.delay == 0
	// The change would fall between a single call's retries and the batch's.
	betweenRetries := c.config.RetryElsewhere && c.batch.delay == 0
	if !byChance && !betweenRetries && !c.oneIn(4) {
		victim := c.ids[c.random.IntN(len(c.ids))]
		c.tell("then", victim, "dies")
		c.servers[victim].Kill()
		synctest.Wait()
		list = c.someOfTheFleet()
		for _, twin := range twins {
			_ = twin.update(list...) // An empty list is an error, and takes effect.
		}
		views = append(views, twins[0].view())
	}
	senders.Wait()
	return batched, single, views
}

// equallyGood reports whether two backends are both the key's owners, of which a single call takes any.
func (c *batchCase) equallyGood(views []*consistenthash.View, key, a, b string) bool {
	return slices.ContainsFunc(views, func(view *consistenthash.View) bool {
		if c.shardSize > 0 {
			view = view.ForShard("tenant", c.shardSize)
		}
		return slices.Contains(view.Owners(key), a) && slices.Contains(view.Owners(key), b)
	})
}

func TestBatchFaresAsItsSingleCallsWould(t *testing.T) {
	var delivered, failed, moved int
	for seed := range uint64(*batchSeeds) {
		random := rand.New(rand.NewPCG(seed, 20))
		runSimulated(t, fmt.Sprint("seed ", seed), 1+random.IntN(8), func(t *testing.T, s *simulation) {
			c := newBatchCase(s, random)
			l := s.keepLedger(c.answer)
			batched, single, views := c.run()
			synctest.Wait()
			for _, key := range c.batch.keys {
				got, want := batched.server[key], single.server[key]
				sameCode := status.Code(batched.failed[key]) == status.Code(single.failed[key])
				if !sameCode || got != want && !c.equallyGood(views, key, got, want) {
					t.Fatalf("%s: the batch gave %q, %v; a single call %q, %v\n%v",
						key, got, batched.failed[key], want, single.failed[key], c.story)
				}
				if reached := l.servers[key]; !c.config.RetryElsewhere && len(reached) > 1 {
					t.Fatalf("%s was sent to %v without retryElsewhere\n%v", key, reached, c.story)
				}
				switch {
				case got == "":
					failed++
				case got != views[0].Route(key).Backend:
					moved++
				default:
					delivered++
				}
			}
		})
	}
	t.Logf("%d items went where the first view said, %d went elsewhere, and %d failed", delivered, moved, failed)
}
