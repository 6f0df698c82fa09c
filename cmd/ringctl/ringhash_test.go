package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/balancer/ringhash"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

const onRingHash = `"placement":"ring_hash"`

// weightedFleet starts a server for each weight. It also returns the lines of a backend file.
func weightedFleet(t *testing.T, weights ...uint32) (endpoints []resolver.Endpoint, lines []string) {
	for i, endpoint := range testkit.NamedEndpoints(testkit.StartServers(t, len(weights))...) {
		endpoints = append(endpoints, weight.Set(endpoint, weight.EndpointInfo{Weight: weights[i]}))
		lines = append(lines, fmt.Sprintf("%s name=cache-%d weight=%d", endpoint.Addresses[0].Addr, i, weights[i]))
	}
	return endpoints, lines
}

func TestOwnerAgreesWithGRPCsRingHash(t *testing.T) {
	keys := testkit.Keys(200)
	for name, c := range map[string]struct {
		weights     []uint32
		least, most int
	}{
		"usual sizes":     {[]uint32{1, 2, 3, 1}, 1024, 4096},
		"some get none":   {[]uint32{1000, 1, 1, 1, 500}, 8, 10},
		"weights of 2^30": {[]uint32{1 << 30, 1 << 29, 1<<30 + 7, 1}, 2000, 3000},
	} {
		t.Run(name, func(t *testing.T) {
			endpoints, lines := weightedFleet(t, c.weights...)
			sizes := fmt.Sprintf(`"minRingSize":%d,"maxRingSize":%d`, c.least, c.most)
			r := manual.NewBuilderWithScheme("test")
			r.InitialState(resolver.State{Endpoints: endpoints})
			config := `{"loadBalancingConfig":[{"ring_hash_experimental":{"requestHashHeader":"x-hash-arg",` + sizes + `}}]}`
			routes, err := testkit.Routes(t.Context(), testkit.Dial(t, "test:///cache", config, grpc.WithResolvers(r)), keys)
			testkit.Must(t, err)

			flags := []string{"--placement=ring_hash", fmt.Sprint("--min-ring-size=", c.least), fmt.Sprint("--max-ring-size=", c.most)}
			targets := [][]string{{startClient(t, onRingHash+","+sizes, endpoints...).url}}
			if slices.Max(c.weights) <= 1000 { // A file and the dubbo placement take no more.
				withMethod := startClient(t, `"keyHash":"xxhash","methods":[{"name":"/a.B/","replicas":8}]`, endpoints...)
				targets = append(targets, append(flags, writeFile(t, lines...)), slices.Concat(flags, []string{withMethod.url}))
			}
			for _, target := range targets {
				got := succeed(t, strings.Join(keys, "\n"), append([]string{"owner", "--successors=9"}, target...)...)
				rows := columns(got.stdout)
				if got.stderr != "" || len(rows) != len(keys) {
					t.Fatalf("%q: %d lines, and the warnings %s", target, len(rows), got.stderr)
				}
				for _, row := range rows {
					i := slices.IndexFunc(endpoints, func(e resolver.Endpoint) bool { return e.Addresses[0].Addr == routes[row[0]] })
					if row[1] != fmt.Sprint("cache-", i) || len(row) != 1+len(endpoints) {
						t.Fatalf("%q: printed %q, but ring_hash chose cache-%d", target, row, i)
					}
				}
			}
		})
	}
}

func TestDiffShowsWhatLeavingRingHashMoves(t *testing.T) {
	const keys = 4000
	for name, c := range map[string]struct {
		scheme  string
		weights []uint32
	}{
		"one with no points": {"test", []uint32{30, 1, 1, 1, 20}},
		"xds":                {"xds", []uint32{477218588, 715827882, 954437176}},
	} {
		t.Run(name, func(t *testing.T) {
			endpoints, lines := weightedFleet(t, c.weights...)
			before := startClientOn(t, c.scheme, onRingHash+`,"minRingSize":10,"maxRingSize":10`, endpoints...)
			after := startClientOn(t, c.scheme, `"placement":"even","replicas":80,"keyHash":"xxhash"`, endpoints...)
			counted := make(map[[2]string]float64)
			for _, key := range testkit.Keys(keys) {
				counted[[2]string{before.Owners(key)[0], after.Owners(key)[0]}] += 1.0 / keys
			}

			change := []string{"--new-placement=even", "--replicas=80", "--key-hash=xxhash"}
			commands := [][]string{{before.url, after.url}, append([]string{before.url, before.url}, change...)}
			if c.scheme != "xds" {
				path := writeFile(t, lines...)
				commands = append(commands, append([]string{path, path, "--placement=ring_hash", "--min-ring-size=10", "--max-ring-size=10"}, change...))
			}
			for _, args := range commands {
				args = append([]string{"diff"}, args...)
				if r := succeed(t, "", args...); r.stderr != "" || !strings.Contains(words(r.stdout), "ring_hash - ") {
					t.Errorf("%q: %+v", args, r)
				}
				diff := report[diffReport](t, "", args...)
				if diff.New.Fingerprint != consistenthash.Snapshots()[1].Fingerprint || diff.Moved < 0.3 || diff.Minimum != 0 {
					t.Errorf("%q: %+v", args, diff)
				}
				for _, m := range diff.Moves {
					if share := counted[[2]string{m.From, m.To}]; !near(share, m.Share, keys) {
						t.Errorf("%q: reported %v, but the channels differ so for %v of keys", args, m, share)
					}
				}
			}
		})
	}
}

func TestSharesUnderRingHash(t *testing.T) {
	const keys = 4000
	endpoints, _ := weightedFleet(t, 1<<30, 1, 1, 1<<30)
	c := startClientOn(t, "xds", onRingHash, endpoints...)
	r := report[sharesReport](t, strings.Join(testkit.Keys(keys), "\n"), "shares", c.url, "--keys=-")
	for i, b := range consistenthash.Snapshots()[0].Backends {
		if got := r.Backends[i]; got.Share != b.Share || !near(got.Keys.Share, b.Share, keys) {
			t.Errorf("got %+v and %+v, but the channel has the share %v", got, got.Keys, b.Share)
		}
	}
	wantText(t, succeed(t, "", "shares", c.url).stderr, "leaves 1 backend with no point")

	args := []string{"shares", fourBackends, "--placement=ring_hash"}
	wantText(t, succeed(t, "", append(args, "--balance=1.02")...).stdout,
		"4 backends, 1024 points", "no replicas to raise", "160 replicas give", "does not agree with ring_hash clients")
	wantText(t, succeed(t, "", append(args, "--balance=2")...).stdout, "even enough already")
	wantText(t, succeed(t, "", "shares", fourBackends, "--min-ring-size=10").stderr, "ring sizes are ignored unless")
	diff := report[diffReport](t, "", "diff", fourBackends, fourBackends, "--placement=RING_HASH", "--new-min-ring-size=8", "--new-max-ring-size=8")
	if diff.Old.Points != 1024 || diff.New.Points != 8 || diff.Moved == 0 {
		t.Errorf("a change of ring size: %+v", diff)
	}
}

func TestAnXDSClientsWeightsAreRelative(t *testing.T) {
	endpoints, _ := weightedFleet(t, 715827882, 715827883, 715827882)
	c := startClientOn(t, "xds", "", endpoints...)
	var plan []string
	for i, endpoint := range endpoints {
		plan = append(plan, fmt.Sprintf("%s name=cache-%d weight=5", endpoint.Addresses[0].Addr, i))
	}
	if r := report[diffReport](t, "", "diff", c.url, writeFile(t, plan...)); r.Moved != 0 || r.Changes != nil {
		t.Errorf("equal weights on both sides: %+v", r)
	}
	s := report[sharesReport](t, "", "shares", c.url, "--balance=1.02").Suggestion
	if built := report[sharesReport](t, "", "shares", c.url, fmt.Sprint("--replicas=", s.Replicas)); !s.Reached || built.PeakOverMean != s.PeakOverMean {
		t.Errorf("suggested %+v, and that ring has %v", s, built.PeakOverMean)
	}
}

func TestRingHashRefusesInThePolicysWords(t *testing.T) {
	endpoints, lines := weightedFleet(t, 1, 1)
	path := writeFile(t, lines...)
	for flag, config := range map[string]consistenthash.Config{
		"--replicas=40":        {Replicas: 40},
		"--key-hash=xxhash":    {KeyHash: "xxhash"},
		"--owners=2":           {Owners: 2},
		"--min-ring-size=5000": {MinRingSize: 5000},
	} {
		config.Placement = "ring_hash"
		_, err := consistenthash.NewView(config, endpoints)
		wantFailure(t, ringctl("", "owner", path, "alice", "--placement=ring_hash", flag), causeOf(t, err))
	}

	ringHash := consistenthash.Config{Placement: "ring_hash"}
	_, err := consistenthash.NewView(ringHash, []resolver.Endpoint{endpoints[0], joining(endpoints[1])})
	wantFailure(t, ringctl("", "diff", path, writeFile(t, lines[0], lines[1]+" status=joining"), "--new-placement=ring_hash"), causeOf(t, err))

	c := startClient(t, onRingHash, endpoints...)
	r := ringctl("", "owner", c.url, "--tenant=acme", "--shard-size=1")
	wantFailure(t, r, "a shard needs")
	wantText(t, c.ForShard("acme", 1).Err("alice").Error(), strings.TrimSpace(strings.TrimPrefix(r.stderr, "ringctl: error: ")))

	// Outside xds, only ring_hash takes such a weight.
	heavy, _ := weightedFleet(t, 1001)
	_, err = consistenthash.NewView(consistenthash.Config{Placement: "even"}, heavy)
	url := startClient(t, onRingHash, heavy...).url
	wantFailure(t, ringctl("", "diff", url, url, "--new-placement=even"), "NEW: "+causeOf(t, err))
}

func causeOf(t *testing.T, refusal error) string {
	t.Helper()
	if refusal == nil {
		t.Fatal("the policy does not refuse it")
	}
	return strings.TrimPrefix(refusal.Error(), consistenthash.Name+": ")
}
