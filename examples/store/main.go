// Store runs a replicated store on loopback: three copies of each value, in three
// zones, written and read by majority. Under load one node is slow, one is killed
// and retired, three join and one leaves. It counts the reads that miss an
// acknowledged write.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	"github.com/grpchash/grpchash/examples/internal/cluster"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, os.Stdout, true)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "store:", err)
		os.Exit(1)
	}
}

func serve(r *cluster.Replica) cachepb.PeerServer {
	if r.Name == cluster.Name(1) {
		return node{Replica: r, delay: 10 * time.Millisecond}
	}
	return node{Replica: r}
}

func run(ctx context.Context, out io.Writer, handOver bool) error {
	c := &cluster.Cluster{Serve: serve, SkipHandOver: !handOver, Zones: []string{"east", "north", "west"}}
	defer c.Close()
	if err := c.Change(ctx, []int{0, 1, 2, 3, 4, 5}, nil); err != nil {
		return err
	}
	l := &ledger{acknowledged: make(map[string]int64)}
	if err := l.write(ctx, c.Node(2), cluster.Keys); err != nil {
		return err
	}
	fmt.Fprintf(out, "6 nodes hold %d keys; node-1 is slow\n", len(cluster.Keys))

	// The nodes write and read the same few keys, so that their calls cross.
	const busyKeys = 10
	writeAndRead := func(from *cluster.Replica) error {
		return errors.Join(l.write(ctx, from, cluster.Keys[rand.IntN(busyKeys):][:1]), l.check(ctx, from, cluster.Keys[:busyKeys]))
	}
	for _, step := range []struct {
		title  string
		change func() error
	}{
		{"node-0 is killed", func() error { c.Kill(0); return nil }},
		{"node-0 is retired", func() error { return c.Change(ctx, nil, []int{0}) }},
		{"three join", func() error { return c.Change(ctx, []int{6, 7, 8}, nil) }},
		{"node-3 leaves", func() error { return c.Change(ctx, nil, []int{3}) }},
	} {
		failed, err := c.UnderLoad([]int{1, 2, 4, 5}, writeAndRead, step.change)
		if err == nil {
			err = l.check(ctx, c.Node(2), cluster.Keys)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.title, err)
		}
		fmt.Fprintf(out, "%s: %d failed calls\n", step.title, failed)
	}
	fmt.Fprintln(out, "reads that missed an acknowledged write:", l.missed.Load())
	return nil
}
