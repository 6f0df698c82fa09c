package interop

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// Each case opens streams with one key, on every server that new calls take.
// Servers are named by their place in that key's order.
func TestStreamIsToldWhenNewCallsCanNoLongerTakeItsServer(t *testing.T) {
	type event func(*simulation, *client)
	mark := func(status attr.Status, places ...int) event {
		return func(s *simulation, c *client) { s.mark(c, status, s.at(places...)...) }
	}
	health := func(healthy bool, places ...int) event {
		return func(s *simulation, _ *client) { s.setHealthy(healthy, s.at(places...)...) }
	}
	list := func(places ...int) event {
		return func(s *simulation, c *client) { c.mustUpdate(s.list(s.at(places...)...)...) }
	}
	zones := func(letters string) event {
		return func(s *simulation, c *client) { s.setZones(letters); c.mustUpdate(s.list()...) }
	}
	const nowhere = -1
	for name, tc := range map[string]struct {
		config       string
		before, then event
		told         map[int]int // from the stream's server to the new one
	}{
		"the owner drains":            {`"owners":1`, nil, mark(attr.Draining, 0), map[int]int{0: 1}},
		"the owner is marked down":    {`"owners":1`, nil, mark(attr.Down, 0), map[int]int{0: 1}},
		"the owner stops draining":    {`"owners":1`, mark(attr.Draining, 0), mark(attr.Serving, 0), map[int]int{1: 0}},
		"the owner joins":             {`"owners":1`, list(1, 2), list(0, 1, 2), map[int]int{1: 0}},
		"a dead owner joins":          {`"owners":1`, func(s *simulation, c *client) { list(1, 2)(s, c); s.kill(s.ids[0]) }, list(0, 1, 2), nil},
		"another backend drains":      {`"owners":1`, nil, mark(attr.Draining, 1), nil},
		"all drain":                   {`"owners":1`, nil, mark(attr.Draining, 0, 1, 2, 3, 4), map[int]int{0: 0}},
		"all are marked down":         {`"owners":1`, nil, mark(attr.Down, 0, 1, 2, 3, 4), map[int]int{0: nowhere}},
		"it drains with no failover":  {`"failover":"none"`, nil, mark(attr.Draining, 0), map[int]int{0: nowhere}},
		"it is down with no failover": {`"failover":"none"`, nil, mark(attr.Down, 0), map[int]int{0: nowhere}},
		"one of three drains":         {`"owners":3`, nil, mark(attr.Draining, 1), map[int]int{1: 0}},
		"one of three fails":          {`"owners":3`, nil, health(false, 0), map[int]int{0: 1}},
		"one of three recovers":       {`"owners":3`, health(false, 0), health(true, 0), nil},
		"one of three leaves":         {`"owners":3`, nil, list(0, 1, 3, 4), map[int]int{2: 0}},
		"one of three is pushed out":  {`"owners":3`, list(0, 2, 3, 4), list(0, 1, 2, 3, 4), map[int]int{3: 0}},
		"a backend past three leaves": {`"owners":3`, nil, list(0, 1, 2, 4), nil},
		"an owner recovers after all": {`"owners":2`, health(false, 0, 1), health(true, 1), map[int]int{2: 1}},
		"zones choose another owner":  {`"owners":2`, nil, zones("aab"), map[int]int{1: 0}},
		"the local owner recovers":    {`"owners":3,"zone":"c"`, func(s *simulation, c *client) { zones("abc")(s, c); health(false, 2)(s, c) }, health(true, 2), map[int]int{0: 2, 1: 2}},
		"a local owner joins":         {`"owners":3,"zone":"b"`, func(s *simulation, c *client) { s.setZones("abaaa"); list(0, 2)(s, c) }, list(0, 1, 2), map[int]int{0: 1, 2: 1}},
		"a remote owner fails":        {`"owners":3,"zone":"c"`, zones("abc"), health(false, 0), nil},
		"the local owner drains":      {`"owners":3,"zone":"c"`, zones("abc"), mark(attr.Draining, 2), map[int]int{2: 0}},
	} {
		for _, connect := range []string{"eager", "lazy"} {
			runSimulated(t, name+" "+connect, 5, func(t *testing.T, s *simulation) {
				c := s.openConnectedTo(s.ids[0], `{"connect":"`+connect+`",`+tc.config+`}`, s.list())
				if tc.before != nil {
					tc.before(s, c)
				}
				for range 3 { // A lazy channel connects to one more owner with each call.
					c.mustCall(testkit.WithArgs(t.Context(), "key"))
					s.settle()
				}
				news := map[string]chan consistenthash.Route{}
				for range 50 {
					moved := make(chan consistenthash.Route, 1)
					server := c.openStream(testkit.WithArgs(t.Context(), "key"), nil, consistenthash.OnMove(func(to consistenthash.Route) { moved <- to }))
					news[server] = moved
				}
				for from := range tc.told {
					if news[s.ids[from]] == nil {
						t.Fatalf("no stream reached %d", from)
					}
				}
				tc.then(s, c)
				pass(time.Second)
				for server, moved := range news {
					from := slices.Index(s.ids, server)
					if want, told := tc.told[from]; told != (len(moved) > 0) {
						t.Errorf("the stream on %d: told = %v", from, !told)
					} else if told {
						if to := <-moved; slices.Index(s.ids, to.Backend) != want {
							t.Errorf("the stream on %d was told %+v, want %d of %v", from, to, want, s.ids)
						}
					}
				}
			})
		}
	}
}

func TestAimedStreamIsNeverTold(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		ctx := consistenthash.WithBackend(consistenthash.WithKey(t.Context(), "key"), s.ids[0])
		c.openDuplex(ctx, consistenthash.OnMove(func(to consistenthash.Route) { t.Errorf("told %+v", to) }))
		s.mark(c, attr.Draining, s.ids[0])
		c.mustUpdate(s.list(s.ids[1])...)
		s.settle()
	})
}

func TestStreamWithNowhereToGoIsToldSoThatItsServerCanStop(t *testing.T) {
	for name, tc := range map[string]struct {
		config  string
		servers int
	}{
		"no failover":    {`{"failover":"none"}`, 3},
		"a fleet of one": {`{}`, 1},
		"lazy":           {`{"failover":"none","connect":"lazy"}`, 3},
	} {
		runSimulated(t, name, tc.servers, func(t *testing.T, s *simulation) {
			c := s.open(tc.config, s.list())
			ctx, cancel := context.WithTimeout(testkit.WithArgs(t.Context(), "key"), time.Hour)
			defer cancel()
			c.openStream(ctx, nil, consistenthash.OnMove(func(consistenthash.Route) { cancel() }))
			s.settle()
			go s.servers[s.ids[0]].Drain()
			pass(time.Second)
			if ctx.Err() == nil {
				t.Error("the stream was not told")
			}
		})
	}
}

func TestStreamIsToldWhenANewProcessTakesOverItsAddress(t *testing.T) {
	for _, config := range []string{`{}`, lazyConfig} {
		simulate(t, 3, func(t *testing.T, s *simulation) {
			c, log, old := s.open(config, s.list()), new(moveLog), s.servers[s.ids[0]]
			c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t))
			s.start(s.ids[0])
			log.wantExactly(t, nil)
			go old.Drain()
			log.wantExactly(t, map[string]string{"key": s.ids[0]})
		})
	}
}

func TestStreamIsToldWhenItsSilentConnectionIsReplaced(t *testing.T) {
	for name, tc := range map[string]struct {
		silence func(*faultyFleet)
		to      int
		after   time.Duration
	}{
		"half-open": {func(f *faultyFleet) { f.Forget(f.victim) }, 0, 30 * time.Second},
		"frozen":    {func(f *faultyFleet) { f.Freeze(f.victim) }, 1, 6500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
				c, log := f.open(defaults, consistenthash.DialOptions()...), new(moveLog)
				c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t))
				log.wantExactly(t, nil)
				tc.silence(f)
				c.callBriefly("key")
				pass(tc.after - 4*time.Second)
				log.wantExactly(t, nil)
				pass(4 * time.Second)
				log.wantExactly(t, map[string]string{"key": f.servers[tc.to].Addr})
			})
		})
	}
}
