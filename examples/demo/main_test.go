package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDemo(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testkit.Patience)
	defer cancel()
	r, err := run(ctx)
	testkit.Must(t, err)

	t.Run("every key is answered by its owner among the live servers", func(t *testing.T) {
		for i, live := range [][]ring.Member{
			{{ID: "cache-0"}, {ID: "cache-1"}, {ID: "cache-2"}},
			{{ID: "cache-0"}, {ID: "cache-1"}, {ID: "cache-2"}},
			{{ID: "cache-0"}, {ID: "cache-1"}, {ID: "cache-2"}, {ID: "cache-3"}},
			{{ID: "cache-0"}, {ID: "cache-2"}, {ID: "cache-3"}},
		} {
			owners, err := ring.New(live, ring.DefaultReplicas)
			testkit.Must(t, err)
			for key := range keyCount {
				if got, want := r.rounds[i].reads[key].Server, owners.Owner(keyName(key)); got != want {
					t.Fatalf("%s: %s answered for %s, want %s", r.rounds[i].title, got, keyName(key), want)
				}
			}
		}
	})

	t.Run("the output is the same on every run", func(t *testing.T) {
		saved, err := os.ReadFile("testdata/output.txt")
		testkit.Must(t, err)
		if want := strings.ReplaceAll(string(saved), "\r\n", "\n"); r.String() != want {
			t.Errorf("got:\n%s\nwant:\n%s", r, want)
		}
	})
}
