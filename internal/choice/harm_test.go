package choice_test

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/choice"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

// A scene is a healthy fleet whose servers queue their calls, and three owners for
// each key. The calls are simulated, since real ones would take minutes, but routing
// and the choice are those of a channel.
type scene struct {
	clients int
	weights []int // also each server's number of workers
	busy    float64
	// work draws a call's method and how long a worker spends on it. The default is
	// an exponential time with a mean of 10 ms.
	work     func(*rand.Rand) (method string, took time.Duration)
	meanWork time.Duration

	streams     int     // how many each client keeps open to each of the first three servers
	hotShare    float64 // of the calls that have one key
	poisonShare float64 // of the calls that have one key, on which every server fails at once
	// impatientShare of the callers give up after 2 ms, half of them by a deadline.
	impatientShare float64
}

func equalWeights(servers, weight int) []int { return slices.Repeat([]int{weight}, servers) }

var scenes = map[string]scene{
	"100 clients, 70% busy": {clients: 100, weights: equalWeights(7, 1), busy: 0.7},
	"100 clients, 90% busy": {clients: 100, weights: equalWeights(7, 1), busy: 0.9},
	"methods of 1 ms and 500 ms": {
		clients: 10, weights: equalWeights(7, 8), busy: 0.7, meanWork: 51 * time.Millisecond,
		work: func(random *rand.Rand) (string, time.Duration) {
			if random.IntN(10) == 0 {
				return "/a.B/Scan", 500 * time.Millisecond
			}
			return "/a.B/Get", time.Millisecond
		},
	},
	"one method that hits or misses a cache": {
		clients: 3, weights: equalWeights(7, 4), busy: 0.8, meanWork: 20600 * time.Microsecond,
		work: func(random *rand.Rand) (string, time.Duration) {
			if random.IntN(10) < 4 {
				return "/a.B/Get", 50 * time.Millisecond
			}
			return "/a.B/Get", time.Millisecond
		},
	},
	"long-lived streams on some owners": {clients: 3, weights: equalWeights(7, 1), busy: 0.7, streams: 50},
	"a hot key":                         {clients: 10, weights: equalWeights(7, 1), busy: 0.5, hotShare: 0.4},
	"a key on which every server fails": {clients: 10, weights: equalWeights(7, 1), busy: 0.7, poisonShare: 0.2},
	"unequal weights":                   {clients: 10, weights: []int{1, 1, 1, 2, 2, 4, 4}, busy: 0.6},
	"1,000 backends, rarely called":     {clients: 1, weights: equalWeights(1000, 1), busy: 0.005},
	"callers that give up early":        {clients: 10, weights: equalWeights(7, 1), busy: 0.7, impatientShare: 0.5},
}

const callsInScene = 10_000

func TestChoiceIsNoWorseThanRandomOnHealthyFleets(t *testing.T) {
	for name, s := range scenes {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// The draws are not seeded. Bad luck evens out in the sum of more runs, and harm does not.
				const mostRuns = 20
				var randomSum, chosenSum latencies
				for range mostRuns {
					random, chosen := s.run(t, false), s.run(t, true)
					t.Logf("at random: %v; by choice: %v", random, chosen)
					randomSum, chosenSum = randomSum.plus(random), chosenSum.plus(chosen)
					if chosenSum.mean <= randomSum.mean*21/20 && chosenSum.p99 <= randomSum.p99*11/10 {
						return
					}
				}
				t.Error("the choice is worse")
			})
		})
	}
}

type latencies struct{ mean, p99 time.Duration }

func (l latencies) plus(m latencies) latencies { return latencies{l.mean + m.mean, l.p99 + m.p99} }

func (l latencies) String() string {
	return fmt.Sprintf("mean %v, p99 %v", l.mean.Round(100*time.Microsecond), l.p99.Round(100*time.Microsecond))
}

// run makes the same calls each time, and measures those that were waited for and could succeed.
func (s scene) run(t *testing.T, chooses bool) latencies {
	if s.work == nil {
		s.meanWork = 10 * time.Millisecond
		s.work = func(random *rand.Rand) (string, time.Duration) {
			return "/a.B/Get", time.Duration(random.ExpFloat64() * float64(s.meanWork))
		}
	}
	clients := s.newClients(t, chooses)
	var workers int
	freeAt := make([][]time.Time, len(s.weights)) // for each server's workers
	for i, weight := range s.weights {
		workers += weight
		freeAt[i] = make([]time.Time, weight)
	}
	meanGap := float64(s.meanWork) / s.busy / float64(workers) * (1 - s.poisonShare)

	random := rand.New(rand.NewPCG(1, 2))
	var ends callEnds
	var took []time.Duration
	now := time.Now()
	for range callsInScene {
		now = now.Add(time.Duration(random.ExpFloat64() * meanGap))
		if chooses { // A random choice reads no clock, and moving it is most of the test's time.
			ends.runUntil(now)
		}
		client, hash, kind := clients[random.IntN(len(clients))], random.Uint32(), random.Float64()
		method, work := s.work(random)
		if kind < s.hotShare+s.poisonShare {
			hash = 0
		}
		server := client.DecideHash(client.Default, hash, new(routing.Call)).Backend
		end := callEnd{at: now, info: balancer.DoneInfo{BytesSent: true, BytesReceived: true}}
		if kind < s.poisonShare {
			end.info.Err = status.Error(codes.Internal, "bad row")
		} else {
			worker := &freeAt[server][slices.Index(freeAt[server], slices.MinFunc(freeAt[server], time.Time.Compare))]
			*worker = slices.MaxFunc([]time.Time{*worker, now}, time.Time.Compare).Add(work)
			end.at = *worker
		}
		if giveUp := now.Add(2 * time.Millisecond); kind < s.impatientShare && giveUp.Before(end.at) {
			code := []codes.Code{codes.Canceled, codes.DeadlineExceeded}[hash%2]
			end = callEnd{at: giveUp, info: balancer.DoneInfo{BytesSent: true, Err: status.Error(code, "gave up")}}
		}
		if kind >= s.impatientShare+s.poisonShare {
			took = append(took, end.at.Sub(now))
		}
		if chooses {
			end.done = client.Chooser.Begin(server, balancer.PickInfo{Ctx: t.Context(), FullMethodName: method}, nil)
			heap.Push(&ends, end)
		}
	}

	slices.Sort(took)
	var total time.Duration
	for _, d := range took {
		total += d
	}
	return latencies{mean: total / time.Duration(len(took)), p99: took[len(took)*99/100]}
}

func (s scene) newClients(t *testing.T, chooses bool) (clients []*routing.Fleet) {
	var members []routing.Member
	for i, weight := range s.weights {
		members = append(members, routing.Member{ID: fmt.Sprintf("server-%04d", i), Weight: weight})
	}
	replicas := max(7000/len(members)/4*4, 16)
	layout, err := routing.NewLayout(members, []routing.Rule{{Placement: "dubbo", Replicas: replicas, Owners: 3}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for range s.clients {
		fleet := routing.NewFleet(layout, slices.Repeat([]routing.State{routing.Ready}, len(members)), routing.FixedLoad{})
		clients = append(clients, &fleet)
		if !chooses {
			continue
		}
		fleet.Chooser = &choice.Chooser{Channel: choice.NewChannel(traffic.IsServerFault, func() {})}
		for _, m := range members {
			fleet.Chooser.Owners = append(fleet.Chooser.Owners, choice.Owner{Backend: new(choice.Backend), Weight: int64(m.Weight)})
		}
		for n := range 3 * s.streams {
			fleet.Chooser.Begin(n%3, balancer.PickInfo{Ctx: t.Context(), FullMethodName: "/a.B/Watch"}, nil)
		}
	}
	time.Sleep(2 * time.Second) // The streams are old when the calls begin.
	return clients
}

type callEnd struct {
	at   time.Time
	info balancer.DoneInfo
	done func(balancer.DoneInfo)
}

// callEnds is a heap, with the earliest first.
type callEnds []callEnd

func (e *callEnds) runUntil(until time.Time) {
	for len(*e) > 0 && !(*e)[0].at.After(until) {
		end := heap.Pop(e).(callEnd)
		time.Sleep(time.Until(end.at))
		end.done(end.info)
	}
	time.Sleep(time.Until(until))
}

func (e *callEnds) Len() int           { return len(*e) }
func (e *callEnds) Less(i, j int) bool { return (*e)[i].at.Before((*e)[j].at) }
func (e *callEnds) Swap(i, j int)      { (*e)[i], (*e)[j] = (*e)[j], (*e)[i] }
func (e *callEnds) Push(end any)       { *e = append(*e, end.(callEnd)) }

func (e *callEnds) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}
