package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/examples/internal/counterpb"
)

const (
	userCount      = 100
	callsPerSecond = 100 // from each client
)

// A load is two clients that increment counts, and a record of what they were told.
type load struct {
	clients [2]*grpc.ClientConn // the first has the policy

	mu           sync.Mutex
	tallies      [2]tally
	answered     [2]map[string]bool // the servers that have answered each client, since awaitAnswers last asked
	acknowledged map[string][]int64 // each user's counts, as replies gave them
}

type tally struct{ calls, failed, forwarded int }

func (t tally) String() string { return fmt.Sprintf("%5d  %6d  %9d", t.calls, t.failed, t.forwarded) }

func newLoad(target string) (*load, error) {
	l := &load{acknowledged: make(map[string][]int64)}
	for i, config := range []string{consistentHash, roundRobin} {
		var err error
		if l.clients[i], err = dial(target, config); err != nil {
			l.close()
			return nil, err
		}
		l.answered[i] = make(map[string]bool)
	}
	return l, nil
}

func (l *load) close() {
	for _, conn := range l.clients {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

// during makes calls while step runs, and returns once they have ended.
func (l *load) during(ctx context.Context, deadline time.Duration, step func() error) ([2]tally, error) {
	l.tallies = [2]tally{}
	ended := make(chan error)
	go func() { ended <- step() }()
	var calls sync.WaitGroup
	for tick := time.Tick(time.Second / callsPerSecond); ; {
		select {
		case <-tick:
			for client := range l.clients {
				calls.Go(func() { l.increment(ctx, client, deadline) })
			}
		case err := <-ended:
			calls.Wait()
			return l.tallies, err
		}
	}
}

func (l *load) increment(ctx context.Context, client int, deadline time.Duration) {
	user := fmt.Sprint("user-", rand.N(userCount))
	ctx, cancel := context.WithTimeout(consistenthash.WithKey(ctx, user), deadline) // round_robin ignores the key.
	defer cancel()
	var called peer.Peer
	counter := counterpb.NewCounterClient(l.clients[client])
	// The first calls are made before any server listens, and wait for one.
	reply, err := counter.Increment(ctx, &counterpb.User{Name: user}, grpc.Peer(&called), grpc.WaitForReady(true))

	l.mu.Lock()
	defer l.mu.Unlock()
	l.tallies[client].calls++
	if err != nil {
		l.tallies[client].failed++
		return
	}
	if reply.GetServer() != called.Addr.String() {
		l.tallies[client].forwarded++
	}
	l.answered[client][called.Addr.String()] = true
	l.acknowledged[user] = append(l.acknowledged[user], reply.GetCount())
}

// awaitAnswers waits until each of the servers has answered both clients again.
func (l *load) awaitAnswers(ctx context.Context, addresses ...string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	l.mu.Lock()
	clear(l.answered[0])
	clear(l.answered[1])
	l.mu.Unlock()
	for _, address := range addresses {
		for !l.hasAnsweredBoth(address) {
			if err := sleep(ctx, 50*time.Millisecond); err != nil {
				return fmt.Errorf("waiting for %s to answer: %w", address, err)
			}
		}
	}
	return nil
}

func (l *load) hasAnsweredBoth(address string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answered[0][address] && l.answered[1][address]
}

// audit counts an increment as lost if another was given the same count, or if a lower count is stored.
func (l *load) audit(s *storage) (acknowledged, lost int) {
	for user, counts := range l.acknowledged {
		given := make(map[int64]bool)
		for _, count := range counts {
			acknowledged++
			if given[count] || count > s.row(user).GetCount() {
				lost++
			}
			given[count] = true
		}
	}
	return acknowledged, lost
}
