package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func joining(endpoint resolver.Endpoint) resolver.Endpoint {
	return attr.SetStatus(endpoint, attr.Joining)
}

// changingFleet starts eight servers in three zones, of which the first by name is
// joining and another draining. It returns a client and a file that both list them.
func changingFleet(t *testing.T, config string) (c liveClient, path string) {
	endpoints := testkit.NamedEndpoints(testkit.StartServers(t, 8)...)
	var lines []string
	for i, endpoint := range endpoints {
		zone, status := fmt.Sprint("zone-", i%3), map[int]attr.Status{0: attr.Joining, 5: attr.Draining}[i]
		endpoints[i] = attr.SetStatus(attr.SetZone(endpoint, zone), status)
		lines = append(lines, fmt.Sprintf("%s name=cache-%d zone=%s status=%v", endpoint.Addresses[0].Addr, i, zone, status))
	}
	return startClient(t, config, endpoints...), writeFile(t, lines...)
}

// reached makes a real call, and returns the ID of the backend that answered.
func (c liveClient) reached(ctx context.Context, t *testing.T) string {
	t.Helper()
	address, err := testkit.Call(ctx, c.conn)
	testkit.Must(t, err)
	backends := c.Backends()
	return backends[slices.IndexFunc(backends, func(b consistenthash.Backend) bool { return slices.Contains(b.Addresses, address) })].ID
}

// lineFor returns what owner should print for a key, given so many backends of its order.
func lineFor(view *consistenthash.View, key string, backends int) []string {
	line := append([]string{key}, slices.Collect(view.Order(key))[:backends]...)
	if next := view.NextOwners(key); !slices.Equal(next, view.Owners(key)) {
		line = slices.Concat(line, []string{"next:"}, next)
	}
	return line
}

func TestOwnerGivesNextOwnersWhereTheyDiffer(t *testing.T) {
	input := strings.Join(testkit.Keys(200), "\n")
	for _, owners := range []int{1, 5} {
		c, path := changingFleet(t, fmt.Sprint(`"owners":`, owners))
		for _, args := range [][]string{{"owner", path, fmt.Sprint("--owners=", owners)}, {"owner", c.url}} {
			r := succeed(t, input, args...)
			wantText(t, r.stderr, `"cache-0" has the status joining: it owns no key`)
			if differ := strings.Count(r.stdout, "next:"); differ == 0 || differ == 200 || strings.Contains(r.stderr, "fingerprint") {
				t.Errorf("%q: %d keys have other next owners, with the warnings %s", args, differ, r.stderr)
			}
			records := json.NewDecoder(strings.NewReader(succeed(t, input, append(args, "--json")...).stdout))
			for _, row := range columns(r.stdout) {
				if want := lineFor(c.View, row[0], owners); !slices.Equal(row, want) {
					t.Fatalf("printed %q, want %q", row, want)
				}
				var record ownerRecord
				testkit.Must(t, records.Decode(&record))
				next := row[min(owners+2, len(row)):]
				if !slices.Equal(record.NextOwners, next) || slices.Contains(next, "cache-0") != (record.Statuses["cache-0"] == "joining") {
					t.Fatalf("JSON says %+v, and text says %q", record, row)
				}
				got := c.reached(consistenthash.WithKey(t.Context(), row[0]), t)
				if row[1] != "cache-5" && !slices.Contains(row[1:1+owners], got) {
					t.Fatalf("printed %q, but the call reached %s", row, got)
				}
			}
		}
	}
}

func TestSharesShowWhatAJoiningBackendWillOwn(t *testing.T) {
	const keys = 5000
	c, path := changingFleet(t, "")
	now, next, differ := map[string]float64{}, map[string]float64{}, 0.0
	for _, key := range testkit.Keys(keys) {
		owner, nextOwner := c.Owners(key)[0], c.NextOwners(key)[0]
		now[owner] += 1.0 / keys
		next[nextOwner] += 1.0 / keys
		if owner != nextOwner {
			differ += 1.0 / keys
		}
	}
	for _, target := range []string{path, c.url} {
		r := report[sharesReport](t, "alice", "shares", target, "--keys=-", "--balance=1.05")
		if r.Fingerprint != consistenthash.Snapshots()[0].Fingerprint || !near(differ, r.NextOwnersDiffer.Share, keys) || !r.Suggestion.Reached {
			t.Errorf("got %+v and %v, but the channel's owners differ for %v of keys", r, r.NextOwnersDiffer, differ)
		}
		for _, b := range r.Backends {
			if !near(now[b.ID], b.Share, keys) || !near(next[b.ID], *b.NextShare, keys) {
				t.Errorf("%s: %v, then %v; the channel has %v, then %v", b.ID, b.Share, *b.NextShare, now[b.ID], next[b.ID])
			}
		}
		wantText(t, words(succeed(t, "", "shares", target).stdout),
			"OVER MEAN NEXT", "zone-0 joining 0% 0.000", "Not serving 1 draining, first", "Changing 1 draining, 1 joining; next owners differ for")
	}
}

func TestAJoinMovesKeysOnlyWhenTheBackendServes(t *testing.T) {
	const a, b = "127.0.0.1:1 name=a zone=x", "127.0.0.1:2 name=b zone=x"
	const newcomer = "127.0.0.1:3 name=0 zone=y"
	before, during, after := writeFile(t, a, b), writeFile(t, a, b, newcomer+" status=joining"), writeFile(t, a, b, newcomer)
	whole := report[diffReport](t, "", "diff", before, after)
	first, second := report[diffReport](t, "", "diff", before, during), report[diffReport](t, "", "diff", during, after)
	if first.Moved != 0 || first.Minimum != 0 || !near(first.NextOwnersChanged.Share, whole.Moved, sampleSize) {
		t.Errorf("listing it gives %+v and %v, and the whole join moves %v", first, first.NextOwnersChanged, whole.Moved)
	}
	if second.Moved != whole.Moved || second.Minimum != whole.Minimum || second.NextOwnersChanged.Share != 0 {
		t.Errorf("letting it serve gives %+v and %v, and the whole join %+v", second, second.NextOwnersChanged, whole)
	}
	if zones := report[sharesReport](t, "alice", "shares", during, "--owners=2", "--keys=-").Zones; zones[1].Share+zones[1].Owned != 0 {
		t.Errorf("a zone with only a joining backend: %+v", zones[1])
	}
}

func TestFleetsWithNoOwnersNowOrNext(t *testing.T) {
	arriving, leaving := writeFile(t, "127.0.0.1:1 name=a status=joining"), writeFile(t, "127.0.0.1:1 name=a status=draining")
	for _, args := range [][]string{{"owner", arriving, "alice"}, {"shares", arriving}, {"diff", leaving, arriving}} {
		wantFailure(t, ringctl("", args...), "every backend is joining")
	}
	wantText(t, succeed(t, "", "owner", leaving, "alice").stdout, "alice\ta\tnext:\n")
	wantText(t, succeed(t, "", "owner", leaving, "alice", "--json").stdout, `"nextOwners":[]`)
	wantText(t, succeed(t, "", "owner", leaving, "--tenant=t", "--shard-size=2").stdout, "t\ta\tnext:\n")
	wantText(t, succeed(t, "", "shares", leaving).stdout, "next owners differ for 100.00%")
	wantText(t, words(succeed(t, "", "diff", leaving, leaving).stdout), "Next owners differ 0%")
}
