package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/examples/internal/cluster"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHandOverSavesEveryDatabaseRead(t *testing.T) {
	var out strings.Builder
	testkit.Must(t, run(testkit.Within(t, 4*testkit.Patience), &out))
	_, with, _ := strings.Cut(out.String(), "With a hand-over")
	if strings.Count(with, ": 0 database reads, 0 failed") != len(changes) {
		t.Errorf("a change had a cost:\n%s", &out)
	}
	readme, err := os.ReadFile("../README.md")
	testkit.Must(t, err)
	if !strings.Contains(strings.ReplaceAll(string(readme), "\r", ""), out.String()) {
		t.Errorf("README.md does not show this output:\n%s", &out)
	}
}

func TestAfterEachChangeJustItsThreeOwnersHoldAKey(t *testing.T) {
	ctx := testkit.Within(t, 4*testkit.Patience)
	c, err := startCache(ctx, true)
	testkit.Must(t, err)
	defer c.Close()
	_, err = getMany(ctx, c.Node(0), cluster.Keys)
	testkit.Must(t, err)
	for _, change := range changes {
		testkit.Must(t, c.Change(ctx, change.joining, change.leaving))
		view, err := consistenthash.ViewOf(ctx, c.Node(0).Conn)
		testkit.Must(t, err)
		for node := range 8 {
			if slices.Contains(change.leaving, node) {
				continue
			}
			for _, key := range cluster.Keys {
				found, _ := c.Node(node).LookUp([]string{key})
				if owners := view.Owners(key); len(owners) != 3 || slices.Contains(owners, cluster.Name(node)) != (found != nil) {
					t.Fatalf("after %q, node %d has %v of %s, whose owners are %v", change.title, node, found, key, owners)
				}
			}
		}
	}
}
