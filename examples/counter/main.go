// Counter is a stateful service: a count for each user, kept in the memory of the
// server that holds that user, and stored with a version check. The service is in
// server.go and counter.go.
//
// The rest runs it as real processes on loopback, through a rolling restart, a
// scale-up, a kill and a freeze. One client has the policy and one has round_robin.
// It prints how many calls were forwarded, and checks that no increment was lost.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/grpchash/grpchash/examples/internal/counterpb"
)

func main() {
	flags := flag.NewFlagSet("counter", flag.ExitOnError)
	address := flags.String("serve", "", "be one server at this address, until standard input ends; the demonstration passes this")
	target := flags.String("fleet", "", "the target that lists the servers, with -serve")
	storageAddress := flags.String("storage", "", "the address of the storage, with -serve")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *address != "" {
		err = runServer(ctx, *address, *target, *storageAddress)
	} else {
		err = demonstrate(ctx, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "counter:", err)
		os.Exit(1)
	}
}

func runServer(ctx context.Context, address, target, storageAddress string) error {
	storage, err := dial("passthrough:///"+storageAddress, `{}`)
	if err != nil {
		return err
	}
	defer storage.Close()
	// Closing the input stops a server on any system, and none can outlive the demonstration.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	return serve(ctx, address, target, counterpb.NewStorageClient(storage))
}

func demonstrate(ctx context.Context, out io.Writer) error {
	f, err := newFleet(3)
	if err != nil {
		return err
	}
	defer f.close()
	l, err := newLoad(f.target)
	if err != nil {
		return err
	}
	defer l.close()

	steps := []struct {
		title    string
		deadline time.Duration // of each call
		run      func() error
	}{
		{"start", time.Minute, func() error { return l.awaitAnswers(ctx, f.addresses...) }},
		{"steady", time.Minute, func() error { return sleep(ctx, time.Second) }},
		{"rolling restart", time.Minute, func() error {
			for _, address := range f.addresses {
				if err := f.restart(address); err != nil {
					return err
				}
				if err := l.awaitAnswers(ctx, address); err != nil {
					return err
				}
			}
			return nil
		}},
		{"scale-up", time.Minute, func() error {
			if err := f.grow(1); err != nil {
				return err
			}
			return l.awaitAnswers(ctx, f.addresses...)
		}},
		{"kill", time.Minute, func() error {
			f.kill(f.addresses[0])
			return sleep(ctx, time.Second)
		}},
		{"freeze", time.Second, func() error {
			if err := f.freeze(ctx, f.addresses[1], 3*time.Second); err != nil {
				return err
			}
			return l.awaitAnswers(ctx, f.addresses[1])
		}},
	}
	fmt.Fprintf(out, "%-15s  %-27s  %-27s  %s\n", "", "consistent_hash client", "round_robin client", "storage")
	fmt.Fprintf(out, "%-15s  %-27s  %-27[2]s  %s\n", "", "calls  failed  forwarded", "  reads")
	for _, step := range steps {
		tallies, err := l.during(ctx, step.deadline, step.run)
		if err != nil {
			return fmt.Errorf("%s: %w", step.title, err)
		}
		fmt.Fprintf(out, "%-15s  %-27s  %-27s  %7d\n", step.title, tallies[0], tallies[1], f.storage.reads.Swap(0))
	}
	acknowledged, lost := l.audit(f.storage)
	fmt.Fprintf(out, "acknowledged increments: %d, of which lost: %d\n", acknowledged, lost)
	if lost > 0 {
		return fmt.Errorf("%d increments were lost", lost)
	}
	return nil
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
