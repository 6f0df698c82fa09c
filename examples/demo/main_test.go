package main

import (
	"context"
	"fmt"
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
	if err != nil {
		t.Fatal(err)
	}

	t.Run("every key is answered by its owner among the live servers", func(t *testing.T) {
		for i, live := range [][]ring.Member{
			{{ID: "cache-0"}, {ID: "cache-1"}, {ID: "cache-2"}},
			{{ID: "cache-0"}, {ID: "cache-1"}, {ID: "cache-2"}},
			{{ID: "cache-0"}, {ID: "cache-1"}, {ID: "cache-2"}, {ID: "cache-3"}},
			{{ID: "cache-0"}, {ID: "cache-2"}, {ID: "cache-3"}},
		} {
			owners, err := ring.New(live, ring.DefaultReplicas)
			if err != nil {
				t.Fatal(err)
			}
			for key := range keyCount {
				if got, want := r.rounds[i].reads[key].Server, owners.Owner(keyName(key)); got != want {
					t.Fatalf("%s: %s answered for %s, want %s", r.rounds[i].title, got, keyName(key), want)
				}
			}
		}
	})

	t.Run("a key is a hit exactly when it has not moved", func(t *testing.T) {
		for i, round := range r.rounds {
			for key, read := range round.reads {
				if want := i > 0 && !r.moved(i, key); read.Hit != want {
					t.Fatalf("%s: hit is %v for %s, want %v", round.title, read.Hit, keyName(key), want)
				}
			}
		}
	})

	t.Run("the metrics count two failovers for each key of the dead server", func(t *testing.T) {
		moves, _ := r.movesInto(3)
		for _, server := range []string{"cache-0", "cache-2", "cache-3"} {
			want := fmt.Sprintf(`{backend=%q,reason="failover",target="demo:///cache"} %d`+"\n", server, 2*moves["cache-1 -> "+server])
			if !strings.Contains(r.String(), want) {
				t.Errorf("the output lacks %q:\n%s", want, r)
			}
		}
	})

	t.Run("the output is the same on every run", func(t *testing.T) {
		saved, err := os.ReadFile("testdata/output.txt")
		if err != nil {
			t.Fatal(err)
		}
		if want := strings.ReplaceAll(string(saved), "\r\n", "\n"); r.String() != want {
			t.Errorf("got:\n%s\nwant:\n%s", r, want)
		}
	})
}
