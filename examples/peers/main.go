// Peers runs a cache whose nodes are each other's clients, on loopback, in front
// of a slow database that counts its reads. It shows a multi-get, an invalidation
// sent to all, and what it costs to add nodes and take one out under load, with
// and without a hand-over.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	"github.com/grpchash/grpchash/examples/internal/cluster"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, os.Stdout)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	return errors.Join(
		showCalls(ctx, out),
		showChanges(ctx, out, "Without a hand-over", false),
		showChanges(ctx, out, "With a hand-over", true),
	)
}

type cache struct {
	cluster.Cluster
	db database
}

// startCache returns five empty nodes.
func startCache(ctx context.Context, handOver bool) (*cache, error) {
	c := &cache{Cluster: cluster.Cluster{SkipHandOver: !handOver, Zones: []string{"east"}}}
	c.Serve = func(r *cluster.Replica) cachepb.PeerServer { return &node{Replica: r, db: &c.db} }
	if err := c.Change(ctx, []int{0, 1, 2, 3, 4}, nil); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func showCalls(ctx context.Context, out io.Writer) error {
	c, err := startCache(ctx, true)
	if err != nil {
		return err
	}
	defer c.Close()
	getAll := func(from *cluster.Replica) error {
		calls, err := getMany(ctx, from, cluster.Keys)
		fmt.Fprintf(out, "%s gets %d keys in %d calls; database reads: %d\n", from.Name, len(cluster.Keys), calls, c.db.reads.Swap(0))
		return err
	}
	if err := errors.Join(getAll(c.Node(0)), getAll(c.Node(1)), invalidate(ctx, c.Node(2), "user-7")); err != nil {
		return err
	}
	fmt.Fprintln(out, "node-2 invalidates user-7 on all nodes")
	return getAll(c.Node(3))
}

var changes = []struct {
	title            string
	joining, leaving []int
}{
	{"three join", []int{5, 6, 7}, nil},
	{"node-4 leaves", nil, []int{4}},
}

// showChanges counts the database reads during each change to a full cache, and
// in reading every key afterwards.
func showChanges(ctx context.Context, out io.Writer, title string, handOver bool) error {
	c, err := startCache(ctx, handOver)
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := getMany(ctx, c.Node(0), cluster.Keys); err != nil {
		return err
	}
	getSome := func(from *cluster.Replica) error {
		_, err := getMany(ctx, from, cluster.SomeKeys(20))
		return err
	}
	fmt.Fprintf(out, "%s:\n", title)
	for _, change := range changes {
		c.db.reads.Store(0)
		failed, err := c.UnderLoad([]int{0, 1, 2, 3}, getSome, func() error { return c.Change(ctx, change.joining, change.leaving) })
		if err == nil {
			_, err = getMany(ctx, c.Node(0), cluster.Keys)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", change.title, err)
		}
		fmt.Fprintf(out, "  %s: %d database reads, %d failed batches\n", change.title, c.db.reads.Load(), failed)
	}
	return nil
}
