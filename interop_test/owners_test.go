package interop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

// at returns the servers at the given places in the order of "key".
func (s *simulation) at(places ...int) (ids []string) {
	for _, place := range places {
		ids = append(ids, s.ids[place])
	}
	return ids
}

func TestCallsGoToAnyReadyOwner(t *testing.T) {
	for name, tc := range map[string]struct {
		config, zones string
		killed, want  []int
	}{
		"three owners":              {`{"owners":3}`, "a", nil, []int{0, 1, 2}},
		"one is down":               {`{"owners":3}`, "a", []int{0}, []int{1, 2}},
		"all are down":              {`{"owners":3}`, "a", []int{0, 1, 2}, []int{3}},
		"any owner, or an error":    {`{"owners":3,"failover":"none"}`, "a", []int{0, 1}, []int{2}},
		"more owners than backends": {`{"owners":16}`, "ab", nil, []int{0, 1, 2, 3, 4, 5}},
		"one for each zone":         {`{"owners":3}`, "aababc", nil, []int{0, 2, 5}},
		"fewer zones than owners":   {`{"owners":3}`, "aaaaab", nil, []int{0, 1, 5}},
		"more zones than owners":    {`{"owners":2}`, "aabcde", nil, []int{0, 2}},
		"past zoned owners":         {`{"owners":2}`, "aaaaab", []int{0, 5}, []int{1}},
		"the local owner":           {`{"owners":3,"zone":"c"}`, "aababc", nil, []int{5}},
		"two local owners":          {`{"owners":3,"zone":"a"}`, "aaaaab", nil, []int{0, 1}},
		"the local owner is down":   {`{"owners":3,"zone":"b"}`, "aababc", []int{2}, []int{0, 5}},
		"no local owner":            {`{"owners":2,"zone":"c"}`, "aababc", nil, []int{0, 2}},
		"a zone but one owner":      {`{"zone":"b"}`, "ab", nil, []int{0}},
	} {
		runSimulated(t, name, 6, func(t *testing.T, s *simulation) {
			s.setZones(tc.zones)
			c := s.open(tc.config, s.list())
			s.kill(s.at(tc.killed...)...)
			wantSet(t, "calls reached", c.serversOf("key"), s.at(tc.want...)...)
			if picks, owned := c.picks(), slices.Contains(c.view().Owners("key"), s.ids[tc.want[0]]); (picks.Owner == picks.Total()) != owned {
				t.Errorf("picks = %+v", picks)
			}
		})
	}
}

func TestNoCallCrossesAZoneWhileItsLocalOwnerIsUp(t *testing.T) {
	for _, config := range []string{`"placement":"dubbo"`, `"placement":"even"`, `"connect":"lazy"`, `"boundedLoad":{}`} {
		runSimulated(t, config, 9, func(t *testing.T, s *simulation) {
			s.setZones("abc")
			c := s.open(`{"owners":3,"zone":"b",`+config+`}`, s.list())
			for _, down := range []string{"", s.ids[1]} {
				if down != "" {
					s.kill(down)
				}
				view := c.view()
				for key, server := range c.routes() {
					owners := view.Owners(key)
					wantSet(t, "the zones of a key's owners", []string{s.zones[owners[0]], s.zones[owners[1]], s.zones[owners[2]]}, "a", "b", "c")
					if crossed := s.zones[server] != "b"; !slices.Contains(owners, server) || crossed != slices.Contains(owners, down) {
						t.Fatalf("with %q down, %q of %v reached %s in zone %s", down, key, owners, server, s.zones[server])
					}
				}
			}
		})
	}
}

func TestCallWaitsForNoOwnerWhileAnotherIsReady(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		s.Delay(s.ids[0], memnet.Never)
		c := s.open(`{"owners":2,"connectGrace":"1h"}`, s.list())
		wantSet(t, "calls reached", c.serversOf("key"), s.ids[1])
		if got := c.view().Route("key").Backend; got != s.ids[1] {
			t.Errorf("the view names %s", got)
		}
	})
}

func TestFailoverLimitContainsARequestThatCrashesServers(t *testing.T) {
	for config, want := range map[string]int{
		`{}`:                  20,
		`{"failoverLimit":2}`: 3,
		`{"failoverLimit":2,"retryElsewhere":true,"boundedLoad":{}}`:     3,
		`{"failoverLimit":2,"retryElsewhere":true,"connect":"lazy"}`:     3,
		`{"failoverLimit":2,"owners":3}`:                                 5,
		`{"failover":"none","owners":2}`:                                 2,
		`{"methods":[{"name":"` + unaryMethod + `","failoverLimit":0}]}`: 1,
	} {
		runSimulated(t, config, 20, func(t *testing.T, s *simulation) {
			s.attempts = 2
			c := s.open(config, s.list())
			s.answerWith(func(ctx context.Context, server string) error {
				go s.servers[server].Kill()
				<-ctx.Done()
				return nil
			})
			for range 30 {
				_, err := c.call("key")
				wantError(t, err, codes.Unavailable)
			}
			wantSet(t, "the request reached", s.takeReached(), s.ids[:want]...)
		})
	}
}

func TestLoadMovesAmongTheOwnersAndThenAsFarAsTheLimit(t *testing.T) {
	for config, want := range map[string]int{
		`"owners":3,"failover":"none"`:            3,
		`"owners":2,"failoverLimit":2`:            4,
		`"failoverLimit":1`:                       2,
		`"failoverLimit":0`:                       1,
		`"owners":2,"failoverLimit":1,"zone":"b"`: 3,
		`"failoverLimit":2,"connect":"lazy"`:      3,
	} {
		runSimulated(t, config, 12, func(t *testing.T, s *simulation) {
			s.setZones("ab")
			c := s.open(`{"boundedLoad":{"minInFlight":2},`+config+`}`, s.list())
			reached := s.hold(consistenthash.WithKey(t.Context(), "key"), c, 30)
			wantSet(t, "30 calls in flight reached", reached, s.ids[:want]...)
			owners := c.view().Owners("key")
			wantSet(t, "the first of them reached", reached[:2*len(owners)], owners...)
		})
	}
}

func TestCallThatFailsAtTheLimitSaysWhyItPassedEachBackend(t *testing.T) {
	for config, counted := range map[string]consistenthash.FailedPicks{
		`{"failoverLimit":3}`:                  {FailoverLimit: 1},
		`{"failoverLimit":3,"connect":"lazy"}`: {FailoverLimit: 1},
		`{"owners":2,"failoverLimit":2}`:       {FailoverLimit: 1},
		`{"owners":4,"failoverLimit":0}`:       {OwnerDown: 1},
		`{"owners":4,"failover":"none"}`:       {OwnerDown: 1},
	} {
		runSimulated(t, config, 6, func(t *testing.T, s *simulation) {
			s.statuses[s.ids[0]], s.statuses[s.ids[1]] = attr.Draining, attr.Down
			s.kill(s.ids[2])
			s.setHealthy(false, s.ids[3])
			c := s.open(config, s.list())
			_, err := c.call("key")
			wantError(t, err, codes.Unavailable, "failover")
			parts := strings.Split(err.Error(), "; backend ")[1:]
			for i, why := range []string{"draining", "marked it down", "dialing", "NOT_SERVING"} {
				if len(parts) != 4 || !strings.Contains(parts[i], s.ids[i]) || !strings.Contains(parts[i], why) {
					t.Fatalf("error = %v; want %q for %s, and four backends", err, why, s.ids[i])
				}
			}
			if got := c.snapshot().FailedPicks; got != counted {
				t.Errorf("failed picks = %+v, want %+v", got, counted)
			}
			c.mustCall(t.Context()) // The limit is a key's, so a call with none has none.
		})
	}
}

func TestFingerprintDiffersExactlyWhenOwnersCan(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		// Each group is configs and zones that must agree.
		groups := [][][2]string{
			{{`{}`, "a"}, {`{}`, "ab"}, {`{"owners":1,"zone":"a","failoverLimit":1,"connect":"lazy","placement":"dubbo"}`, "abc"}},
			{{`{"placement":"even"}`, "a"}, {`{"placement":"even"}`, "ab"}},
			{{`{"owners":2}`, "a"}, {`{"owners":2}`, "b"}},
			{{`{"owners":2}`, "ab"}, {`{"owners":2,"zone":"a"}`, "ab"}, {`{"owners":2,"zone":"b"}`, "ab"}},
			{{`{"owners":2}`, "aabb"}},
			{{`{"owners":2}`, "abcd"}},
			{{`{"owners":3}`, "ab"}},
			{{`{"owners":2,"placement":"even"}`, "ab"}},
			{{`{"methods":[{"name":"/a/","owners":4}]}`, "ab"}},
			{{`{"methods":[{"name":"/a/","owners":4}]}`, "aabb"}},
		}
		c := s.open(`{}`, s.list())
		if snapshot := c.snapshot(); snapshot.Fingerprint != snapshot.Rings[160].Fingerprint() {
			t.Errorf("the default fingerprint, %s, is not the ring's", snapshot.Fingerprint)
		}
		groupOf := map[string]int{}
		for i, group := range groups {
			for _, channel := range group {
				s.setZones(channel[1])
				s.statuses[s.ids[0]] = (s.statuses[s.ids[0]] + 1) % 3
				s.configure(c, channel[0], s.list())
				groupOf[c.snapshot().Fingerprint] = i
				if len(groupOf) != i+1 {
					t.Fatalf("after %v, the groups have the fingerprints %v", channel, groupOf)
				}
			}
		}
	})
}

func (c *client) wantWarning(fragment string) {
	c.t.Helper()
	warnings := c.snapshot().Warnings
	if fragment == "" && len(warnings) > 0 || fragment != "" && (len(warnings) != 1 || !strings.Contains(warnings[0], fragment)) {
		c.t.Errorf("warnings = %q, want %q", warnings, fragment)
	}
}

func TestZonesThatCannotWorkAreWarnedOf(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		for _, step := range []struct{ config, zone0, zone1, warning string }{
			{`{"owners":2,"zone":"west"}`, "east", "West", `zone "west"`},
			{`{"owners":2,"zone":"west"}`, "east", "west", ""},
			{`{"owners":2,"zone":"west"}`, "", "", `zone "west"`},
			{`{"owners":2}`, "", "", ""},
			{`{"owners":2}`, "east", "", "1 of 2 backends have no zone"},
			{`{}`, "east", "", ""},
			{`{"zone":"east"}`, "east", "west", "owners is 1"},
			{`{"zone":"east","methods":[{"name":"/a/","owners":2}]}`, "east", "west", ""},
			{`{"owners":2,"failover":"none","retryElsewhere":true,"boundedLoad":{}}`, "", "", ""},
		} {
			s.zones[s.ids[0]], s.zones[s.ids[1]] = step.zone0, step.zone1
			s.configure(c, step.config, s.list())
			c.wantWarning(step.warning)
		}
	})
}

func TestPickAmongOwnersAllocatesNothing(t *testing.T) {
	for name, zoneOf := range map[string]func(i int) int{
		"one zone":    func(int) int { return 0 },
		"three zones": func(i int) int { return i % 3 },
		"a tiny zone": func(i int) int { return min(i, 1) },
	} {
		for _, settings := range []string{`"keyHash":"xxhash"`, `"placement":"even","zone":"0"`, `"failoverLimit":20,"boundedLoad":{}`} {
			runSimulated(t, name+" "+settings, 0, func(t *testing.T, _ *simulation) {
				c, addresses := fakechannel.New(t, consistenthash.Name, `{"replicas":16,"owners":3,`+settings+`}`), fakechannel.Addresses(100)
				defer c.Close()
				c.Refuses = func(address string) bool { return slices.Index(addresses, address) >= 50 }
				var list resolver.State
				for i, address := range addresses {
					list.Endpoints = append(list.Endpoints, attr.SetZone(testkit.EndpointAt(address), fmt.Sprint(zoneOf(i))))
				}
				testkit.Must(t, c.Update(list))
				synctest.Wait() // Redials allocate too, and the count is the whole process's.
				for _, key := range testkit.Keys(30) {
					ctx := consistenthash.WithKey(t.Context(), key)
					// Under -race a sync.Pool drops a quarter of its items. Over enough runs that rounds down to 0.
					if got := testing.AllocsPerRun(120, func() {
						if _, err := c.Route(ctx); err != nil {
							t.Fatal(err)
						}
					}); got != 0 {
						t.Errorf("%v allocations for %q", got, key)
					}
				}
			})
		}
	}
}
