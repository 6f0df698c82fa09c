package fanout_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

var historySeeds = flag.Int("history-seeds", 8, "how many random histories of joins and drains are checked")

const editsInAHistory = 16

// A history is a store whose list is edited at random, by the manual's steps, while two clients write and read.
// It makes too many calls for each to go to a server, so only the channels are real.
type history struct {
	*store
	weakness weakness
	random   *rand.Rand
	clients  [2]*client
	ahead    *client // It is given the lists that the next edit could make.
	keys     []string
	shard    int // its size, or zero for none
	weights  map[string]uint32
	listed   []string
	spare    []string
	dead     string
	// blocked says that the dead node has made the hand-over fail, so that nothing may finish.
	blocked bool
	story   []string

	// lossSeed, unless it is zero, chooses a third of the nodes to lose the calls that are made to them.
	lossSeed atomic.Uint32
	deadNow  atomic.Pointer[string]
	// only, unless it is nil, has the only nodes that calls reach.
	only atomic.Pointer[[]string]
}

// A weakness is a departure from the manual, which the check must notice.
type weakness string

const (
	noWeakness            weakness = ""
	keepsOnlyWhatItOwns   weakness = "a node keeps only what it owns"
	keepsOnlyWhatIsNext   weakness = "a node keeps only what it will own"
	ignoresFailures       weakness = "a hand-over's failure is ignored"
	needsOnlyOne          weakness = "a hand-over needs only one owner"
	handsOverOnlyAtAStart weakness = "nothing is handed over after an edit that finishes or abandons"
	startsAndFinishes     weakness = "an edit both starts and finishes"
)

func newHistory(s *simulation, seed uint64, w weakness) *history {
	h := &history{store: s.newStore(), weakness: w, random: rand.New(rand.NewPCG(seed, 29)), weights: map[string]uint32{}}
	nodes, zones := nodeNames(5+editsInAHistory*3), 1+h.random.IntN(4)
	for _, node := range nodes {
		s.Delay(node, memnet.Never)
		s.zones[node], h.weights[node] = fmt.Sprint("zone-", h.random.IntN(zones)), 1+h.random.Uint32N(3)
	}
	h.keys, h.listed, h.spare = testkit.Keys(60), slices.Clone(nodes[:5]), nodes[5:]
	h.shard = []int{0, 0, 3, 5}[h.random.IntN(4)]
	config := fmt.Sprintf(`{"connect":"lazy","replicas":16,"placement":%q,"methods":[{"name":%q,"owners":3}]}`,
		[]string{"dubbo", "even"}[h.random.IntN(2)], unaryMethod)
	for i := range h.clients {
		h.clients[i] = s.open(config, h.endpoints())
	}
	h.ahead = s.open(config, h.endpoints())
	h.deadNow.Store(new(""))
	h.deliver = func(_ context.Context, _ *client, node string) error {
		seed, only := h.lossSeed.Load(), h.only.Load()
		unlucky := seed != 0 && rand.NewPCG(uint64(seed), uint64(crc32.ChecksumIEEE([]byte(node)))).Uint64()%3 == 0
		if unlucky || node == *h.deadNow.Load() || only != nil && !slices.Contains(*only, node) {
			return status.Error(codes.Unavailable, "the call was lost")
		}
		return nil
	}
	return h
}

func (h *history) endpoints() (list []resolver.Endpoint) {
	for i, endpoint := range h.list(h.listed...) {
		list = append(list, weight.Set(endpoint, weight.EndpointInfo{Weight: h.weights[h.listed[i]]}))
	}
	return list
}

func (h *history) context() context.Context {
	if h.shard == 0 {
		return h.t.Context()
	}
	return consistenthash.WithShard(h.t.Context(), "tenant", h.shard)
}

func (h *history) viewAt(c *client) *consistenthash.View {
	if h.shard == 0 {
		return c.view()
	}
	return c.view().ForShard("tenant", h.shard)
}

// losingCalls runs work while some nodes lose the calls to them.
func (h *history) losingCalls(work func() error) error {
	h.lossSeed.Store(1 + h.random.Uint32N(1<<30))
	defer h.lossSeed.Store(0)
	return work()
}

func (h *history) withStatus(statuses ...attr.Status) []string {
	return slices.DeleteFunc(slices.Clone(h.listed), func(node string) bool { return !slices.Contains(statuses, h.statuses[node]) })
}

func (h *history) anyOf(nodes []string) string { return nodes[h.random.IntN(len(nodes))] }

func (h *history) set(node string, status attr.Status) {
	h.statuses[node] = status
	h.story = append(h.story, fmt.Sprint(node, " is ", status))
}

func (h *history) unlist(node string) {
	h.listed = slices.DeleteFunc(h.listed, func(id string) bool { return id == node })
	h.story = append(h.story, node+" is unlisted")
	if node == h.dead {
		h.dead = ""
	}
}

// start begins some joins and drains. Four nodes always serve, so three are left when a dead one is drained.
func (h *history) start() {
	for range 1 + h.random.IntN(3) {
		if serving := h.withStatus(attr.Serving); len(serving) > 4 && h.random.IntN(2) == 0 {
			h.set(h.anyOf(serving), attr.Draining)
		} else {
			h.listed, h.spare = append(h.listed, h.spare[0]), h.spare[1:]
			h.set(h.listed[len(h.listed)-1], attr.Joining)
		}
	}
}

func (h *history) finish(node string) {
	if h.statuses[node] == attr.Joining {
		h.set(node, attr.Serving)
	} else {
		h.unlist(node)
	}
}

func (h *history) abandon(node string) {
	if h.statuses[node] == attr.Joining {
		h.unlist(node)
	} else {
		h.set(node, attr.Serving)
	}
}

// edit changes the list, and reports whether it only started something.
func (h *history) edit() (started bool) {
	changing, choice := h.withStatus(attr.Joining, attr.Draining), h.random.IntN(6)
	switch {
	case h.blocked && h.statuses[h.dead] == attr.Joining:
		h.abandon(h.dead)
	case h.blocked:
		h.set(h.dead, attr.Draining)
		return true
	case len(changing) == 0 || choice < 2:
		h.start()
		return true
	case choice == 2:
		h.abandon(h.anyOf(changing))
	default:
		h.finish(h.anyOf(changing))
		if h.weakness == startsAndFinishes {
			h.start()
		}
	}
	return false
}

// use writes a few keys, which leaves the rest to the hand-over, and has each client read.
func (h *history) use() error {
	for _, c := range h.clients {
		// A write that misses its quorum is not acknowledged.
		_ = h.losingCalls(func() error { return h.write(h.context(), c, h.anyOf(h.keys)) })
	}
	return errors.Join(h.readAt(h.clients[0]), h.readAt(h.clients[1]))
}

// writeBarely writes the keys that have two or more new keepers, to as few nodes as make
// both quorums. If only some of those changes end, a majority of the owners can lack such a write.
func (h *history) writeBarely() {
	defer h.only.Store(nil)
	c := h.clients[0]
	view := h.viewAt(c)
	for _, key := range h.keys {
		owners, next, reached := view.Owners(key), view.NextOwners(key), view.Keepers(key)
		if len(reached) < len(owners)+2 {
			continue
		}
		reached = without(reached, h.dead)
		h.random.Shuffle(len(reached), func(i, j int) { reached[i], reached[j] = reached[j], reached[i] })
		for _, node := range reached {
			if fewer := without(reached, node); len(without(owners, fewer...)) < majority && len(without(next, fewer...)) < majority {
				reached = fewer
			}
		}
		h.only.Store(&reached)
		testkit.Must(h.t, h.write(h.context(), c, key))
	}
}

func without(nodes []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return slices.Contains(unwanted, node) })
}

// readAt reads the keys that a majority of their owners lack, and a few others.
func (h *history) readAt(c *client) error {
	defer pass(time.Millisecond)
	view := h.viewAt(c)
	for _, key := range h.keys {
		holders := slices.DeleteFunc(view.Owners(key), func(node string) bool { return h.versionAt(node, key) < h.acknowledged[key] })
		if len(holders) >= majority && h.random.IntN(len(h.keys)) > 1 {
			continue
		}
		if err := h.read(h.context(), c, key); err != nil {
			return err
		}
	}
	return nil
}

// readAhead reads as if the next edit abandoned every change, and as if it finished them all. While a
// change lasts, a read has two quorums, so one can hide that a hand-over left the other short.
func (h *history) readAhead() error {
	for _, leaving := range []attr.Status{attr.Joining, attr.Draining} {
		var list []resolver.Endpoint
		for i, endpoint := range h.endpoints() {
			if h.statuses[h.listed[i]] != leaving {
				list = append(list, attr.SetStatus(endpoint, attr.Serving))
			}
		}
		h.ahead.mustUpdate(list...)
		if err := h.readAt(h.ahead); err != nil {
			return fmt.Errorf("once the %v nodes are unlisted and the rest serve, %w", leaving, err)
		}
	}
	return nil
}

// handOverFrom runs a node's hand-over while some nodes are unreachable, and again for the keys that failed when they are back.
func (h *history) handOverFrom(node string, lossSeed uint32) {
	c, held, need := h.clients[0], h.held(node), majority
	if h.weakness == needsOnlyOne {
		need = 1
	}
	keys := slices.Sorted(maps.Keys(held))
	var err error
	for _, seed := range []uint32{lossSeed, 0} {
		h.lossSeed.Store(seed)
		err = fanout.HandOver(h.context(), c.ClientConn, unaryMethod, need, keys, sameKey, h.putting(c, held))
		if err == nil || h.weakness == ignoresFailures {
			return
		}
		var failed []string
		for _, failure := range failuresIn(h.t, err) {
			for _, i := range failure.Items {
				failed = append(failed, keys[i])
			}
		}
		keys = setOf(failed)
	}
	if h.blocked = true; !slices.Equal(setOf(failedBackends(h.t, err)), []string{h.dead}) {
		h.t.Fatal(err)
	}
}

func (h *history) dropFrom(node string) {
	c, keys := h.clients[0], slices.Collect(maps.Keys(h.held(node)))
	view := h.viewAt(c)
	switch h.weakness {
	case keepsOnlyWhatItOwns:
		keys = slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(view.Owners(key), node) })
	case keepsOnlyWhatIsNext:
		keys = slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(view.NextOwners(key), node) })
	default:
		keys = h.droppable(h.context(), c, node, keys)
	}
	h.drop(node, keys)
}

// step takes the manual's three steps once.
func (h *history) step() error {
	if h.dead == "" && h.random.IntN(6) == 0 {
		h.dead = h.anyOf(h.listed)
		h.deadNow.Store(new(h.dead))
		h.story = append(h.story, h.dead+" dies")
	}
	started := h.edit()
	h.story = append(h.story, "\n")

	// The clients hear of it one after the other.
	first := h.random.IntN(2)
	h.clients[first].mustUpdate(h.endpoints()...)
	if err := h.use(); err != nil {
		return err
	}
	h.clients[1-first].mustUpdate(h.endpoints()...)

	h.blocked = false
	lossSeed := h.random.Uint32()
	live := slices.DeleteFunc(slices.Clone(h.listed), func(node string) bool { return node == h.dead })
	for _, node := range live {
		if started || h.weakness != handsOverOnlyAtAStart {
			h.handOverFrom(node, lossSeed)
		}
		_ = h.losingCalls(func() error { return h.write(h.context(), h.clients[first], h.keys[0]) })
	}
	for _, node := range live {
		if !h.blocked && h.random.IntN(4) > 0 {
			h.dropFrom(node)
		}
	}
	if !h.blocked {
		if err := h.readAhead(); err != nil {
			return err
		}
		h.writeBarely()
	}
	return h.use()
}

// runHistory returns the first read that failed or missed a write.
func runHistory(t *testing.T, seed uint64, w weakness) (err error) {
	simulate(t, 0, func(_ *testing.T, s *simulation) {
		h := newHistory(s, seed, w)
		for _, key := range h.keys {
			for h.losingCalls(func() error { return h.write(h.context(), h.clients[0], key) }) != nil {
				continue
			}
		}
		for edits := 0; edits < editsInAHistory && err == nil; edits++ {
			if err = h.step(); err != nil {
				err = fmt.Errorf("seed %d: %w, after:\n%s", seed, err, strings.Join(h.story, "; "))
			}
		}
		pass(time.Second)
	})
	return err
}

func TestNoHistoryOfJoinsAndDrainsLosesOrMissesAWrite(t *testing.T) {
	for seed := range uint64(*historySeeds) {
		testkit.Must(t, runHistory(t, seed, noWeakness))
	}
}

func TestHistoriesNoticeAWeakerHandOverOrFewerKeepers(t *testing.T) {
	for _, w := range []weakness{
		keepsOnlyWhatItOwns, keepsOnlyWhatIsNext, ignoresFailures, needsOnlyOne, handsOverOnlyAtAStart, startsAndFinishes,
	} {
		var err error
		seed := uint64(0)
		for ; err == nil && seed < uint64(*historySeeds); seed++ {
			err = runHistory(t, seed, w)
		}
		if !errors.Is(err, errMissed) {
			t.Errorf("if %s, no read misses a write: %v", w, err)
		}
		t.Logf("if %s, it takes %d histories", w, seed)
	}
}
