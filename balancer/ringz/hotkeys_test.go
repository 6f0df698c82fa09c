package ringz

import (
	"math/rand/v2"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/traffic"
)

// sample passes calls through the policy's own sampler.
func (m *model) sample(calls int, key func(i int) string) {
	summary := new(traffic.KeySummary)
	for i := range calls {
		k := key(i)
		summary.Record(ring.MD5(k), []string{k}, traffic.Use{Owner: m.send(ring.MD5(k), 1).ID})
	}
	m.HotKeys, m.DistinctKeys = traffic.HotKeys(summary)
}

func TestListsOnlyKeysThatAreBusyBeyondChance(t *testing.T) {
	random, keys := rand.New(rand.NewPCG(1, 2)), testkit.Keys(1000)
	anyKey := func(int) string { return oneOf(random, keys...) }
	listedAfter := func(calls int, key func(int) string) (sampled int, listed []hotKey) {
		m := newModelWith(t, `"hotKeys":true`, endpointsOf(caches(5)))
		m.sample(calls, key)
		return len(m.HotKeys), getChannels(t, m, "")[0].HotKeys
	}

	// The sampler cannot be seeded, and chance may pass one key in a thousand runs.
	noise, shown := 0, 0
	for _, calls := range []int{10_000, 20_000, 100_000} {
		sampled, listed := listedAfter(calls, anyKey)
		noise, shown = noise+sampled, shown+len(listed)
	}
	if noise < 20 || shown > 1 {
		t.Errorf("of %d keys that chance put in the sample, %d are listed", noise, shown)
	}

	_, listed := listedAfter(50_000, func(i int) string {
		if i%50 == 0 {
			return "busy"
		}
		return anyKey(i)
	})
	if len(listed) == 0 || listed[0].Key != "busy" {
		t.Errorf("the list is %v, want the key with 2%% of the calls", listed)
	}
	if _, listed := listedAfter(10_000, func(i int) string { return keys[i%8] }); len(listed) != 8 {
		t.Errorf("the list is %v, want all of the 8 keys that there are", listed)
	}
}

func TestAHotKeyIsLookedUpUnderItsMethod(t *testing.T) {
	f := startFleet(t, `{"hotKeys":true,"methods":[{"name":"/a.Idle/"},{"name":"`+unaryCall+`","keyHash":"xxhash"}]}`, caches(5))
	f.pick(t, 2000, func(i int) string { return distinctKeys(i % 4) })
	page, underMethod := getPage(t, Handler(), ""), 0
	for _, k := range getChannel(t, "").HotKeys {
		settings := "the top level's settings"
		if k.Method != "" {
			settings = "the settings of " + unaryCall
			underMethod++
		}
		wantText(t, getPage(t, Handler(), linkNamed(t, page, string(k.Key))), settings+". Its owner is "+string(k.Owner))
	}
	if underMethod == 0 {
		t.Error("no key has another owner under the method's settings")
	}
}
