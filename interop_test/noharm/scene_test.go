package noharm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/grpchash/grpchash/internal/testkit/dnstest"
)

const (
	sceneLength = 70 * time.Second // in which calls start; it spans two DNS refreshes
	sceneCalls  = 100
	sceneKeys   = 24
	forever     = 1000 * time.Hour
)

// A scene is a fleet, its traffic and what happens to it. Nothing in it is broken for
// good, so a policy that did nothing but wait would get every patient call through.
type scene struct {
	random *rand.Rand
	notes  []string

	servers []string   // all that run
	lists   [][]string // each list that the resolver gives, from the first
	overDNS bool       // whether that resolver is grpc-go's dns

	streamLimit, workers int // of each server; zero for no limit
	// awayFactor multiplies the cost of a call that misses its key's first owner, as a cold cache would.
	awayFactor int
	// stubborn says that handlers go on working after their callers have gone.
	stubborn bool
	// tokenWait is how long credentials take over a new token, every tokenLife.
	tokenWait, tokenLife time.Duration

	calls   []call
	streams []stream
	events  []event
}

type call struct {
	at, cost, deadline time.Duration // a deadline of zero is none
	key, replyBytes    int
}

type stream struct {
	at, lasts time.Duration
	key       int
	ticks     bool // whether it sends a message every few seconds
}

type event struct {
	at time.Duration
	do func(*stage)
}

// Each ingredient is in some of the scenes. One may build on those before it.
var ingredients = []func(*scene){
	limitStreams,
	limitWorkers,
	slowLink,
	slowCredentials,
	shortPauses,
	longStreams,
	dnsFaults,
	listChanges,
	coldCaches,
	stubbornHandlers,
}

func newScene(family, seed int, sameServers bool) *scene {
	s := &scene{random: rand.New(rand.NewPCG(uint64(family), uint64(seed))), awayFactor: 1}
	s.servers = dnstest.Backends(3 + s.random.IntN(2))
	s.lists = [][]string{s.servers}
	for range sceneCalls {
		s.calls = append(s.calls, call{at: s.sometime(), key: s.random.IntN(sceneKeys)})
	}
	for i, add := range ingredients {
		if s.random.IntN(5) < 2 || i == seed%len(ingredients) {
			add(s)
		}
	}
	// Only the policy follows DNS, so under that resolver the two never have quite the same list.
	s.setLoad(sameServers && !s.overDNS)
	return s
}

// setLoad gives the calls costs that keep the servers busy, or a little more than that.
func (s *scene) setLoad(withDeadlines bool) {
	busy := oneOf(s, 0.3, 0.7, 0.7, 1.2)
	mean := time.Duration(busy * float64(sceneLength) * float64(len(s.servers)*s.slots()) / sceneCalls)
	var deadline time.Duration
	if withDeadlines {
		deadline = oneOf(s, 0, max(5*time.Second, 2*mean), 3*mean, 6*mean)
	}
	for i := range s.calls {
		s.calls[i].cost, s.calls[i].deadline = s.between(mean/10, 2*mean), deadline
	}
	s.note("%.0f%% busy with calls of about %v and deadlines of %v", 100*busy, mean, deadline)
}

// slots returns how many calls a server works on at once, or a few if it has no limit.
func (s *scene) slots() int {
	slots := 4
	for _, limit := range []int{s.streamLimit, s.workers} {
		if limit > 0 {
			slots = min(slots, limit)
		}
	}
	return slots
}

func limitStreams(s *scene) {
	s.streamLimit = oneOf(s, 1, 2, 4)
	s.note("MaxConcurrentStreams(%d)", s.streamLimit)
}

func limitWorkers(s *scene) {
	s.workers = oneOf(s, 1, 2, 4)
	s.note("%d workers", s.workers)
}

func slowLink(s *scene) {
	server, latency := oneOf(s, s.servers...), oneOf(s, 0, 50*time.Millisecond, 400*time.Millisecond)
	bytesPerSecond := oneOf(s, 10_000, 30_000)
	s.at(0, func(on *stage) {
		on.network.SetLatency(server, latency)
		on.network.SetBandwidth(server, bytesPerSecond)
	})
	for i := range sceneCalls / 16 {
		s.calls[i].replyBytes = 80_000
	}
	s.note("large replies, and %s is %v away at %d B/s", server, latency, bytesPerSecond)
}

func slowCredentials(s *scene) {
	s.tokenWait, s.tokenLife = s.between(time.Second, 4*time.Second), s.between(10*time.Second, 30*time.Second)
	s.note("a token takes %v every %v", s.tokenWait, s.tokenLife)
}

func shortPauses(s *scene) {
	// Each has a third of the scene to itself, so that two do not add up to a long one.
	for third := range time.Duration(3) {
		server, length := oneOf(s, s.servers...), s.between(time.Second, 5*time.Second)
		at := third*sceneLength/3 + s.between(0, sceneLength/6)
		s.at(at, func(on *stage) {
			defer on.network.Freeze(server)()
			time.Sleep(length)
		})
		s.note("%s pauses at %v for %v", server, at, length)
	}
}

// longStreams may fill a server for a while. Those that never end leave it a slot.
func longStreams(s *scene) {
	count, key := 1+s.random.IntN(6), s.random.IntN(sceneKeys)
	for i := range count {
		lasts := s.between(10*time.Second, 40*time.Second)
		if i < s.slots()-1 {
			lasts = forever
		}
		s.streams = append(s.streams, stream{at: s.between(0, sceneLength/4), lasts: lasts, key: key, ticks: s.random.IntN(2) == 0})
	}
	s.note("%d long streams", count)
}

func dnsFaults(s *scene) {
	s.overDNS = true
	if s.random.IntN(3) == 0 {
		records := len(s.servers) - 1
		s.at(0, func(on *stage) { on.names.GiveAtMost(records) })
		s.note("DNS gives only %d records", records)
		return
	}
	code := oneOf(s, dnsmessage.RCodeNameError, dnsmessage.RCodeRefused, dnsmessage.RCodeServerFailure)
	at, length := s.between(time.Second, 30*time.Second), s.between(30*time.Second, time.Minute)
	s.at(at, func(on *stage) {
		on.names.AnswerWith(code)
		time.Sleep(length)
		on.names.AnswerWith(dnsmessage.RCodeSuccess)
	})
	s.note("DNS answers %v at %v for %v", code, at, length)
}

// listChanges replaces a server as a rollout would: one joins, and another leaves and then stops gracefully.
func listChanges(s *scene) {
	leaver, joinsAt := oneOf(s, s.servers...), s.between(0, sceneLength/2)
	leavesAt := joinsAt + s.between(time.Second, sceneLength/3)
	s.servers = dnstest.Backends(len(s.servers) + 1)
	larger := s.servers
	smaller := slices.DeleteFunc(slices.Clone(larger), func(server string) bool { return server == leaver })
	s.lists = append(s.lists, larger, smaller)
	s.at(joinsAt, func(on *stage) { on.list(larger) })
	s.at(leavesAt, func(on *stage) { on.list(smaller) })
	s.at(leavesAt+10*time.Second, func(on *stage) { go on.servers[leaver].Drain() })
	s.note("a server joins at %v, and %s leaves at %v", joinsAt, leaver, leavesAt)
}

func coldCaches(s *scene) {
	s.awayFactor = 5
	s.note("a key costs %d times as much away from its owner", s.awayFactor)
}

func stubbornHandlers(s *scene) {
	s.stubborn = true
	s.note("handlers ignore their contexts")
}

func (s *scene) hasDeadlines() bool { return s.calls[0].deadline > 0 }

func (s *scene) keysMayMove() bool { return len(s.lists) > 1 || s.overDNS }

func (s *scene) at(when time.Duration, do func(*stage)) { s.events = append(s.events, event{when, do}) }

func (s *scene) note(format string, args ...any) {
	for i, arg := range args {
		if d, ok := arg.(time.Duration); ok {
			args[i] = d.Round(10 * time.Millisecond)
		}
	}
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

func (s *scene) String() string {
	return fmt.Sprintf("%d servers; %s", len(s.lists[0]), strings.Join(s.notes, "; "))
}

// between draws to the nanosecond, so that no two things happen at once and race.
func (s *scene) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.random.Int64N(int64(most-least)))
}

func (s *scene) sometime() time.Duration { return s.between(0, sceneLength) }

func oneOf[T any](s *scene, choices ...T) T { return choices[s.random.IntN(len(choices))] }
