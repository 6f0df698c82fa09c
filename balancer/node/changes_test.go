package node_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestServersWithDifferentListsNeitherLoopNorFail(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		arrivals := f.countArrivals()
		f.start(4)
		a, b, c, d := f.servers[0], f.servers[1], f.servers[2], f.servers[3]
		a.setList(f.list[1:2])
		// These two name each other in ways that the other does not know.
		b.setList(append(f.list[:1:1], testkit.NamedAt("third", c.address)))
		c.setList([]resolver.Endpoint{testkit.EndpointAt(b.address), testkit.NamedAt(c.name, d.address), testkit.EndpointAt("gone:1")})
		d.setList(append(f.list[2:4:4], testkit.NamedAt("alias", d.address+"0"), testkit.NamedAt(b.name, a.address)))
		for _, s := range f.servers {
			conn := s.direct()
			for i, key := range testkit.Keys(40) {
				o := kinds[i%len(kinds)].on(withUser(testkit.Within(t, time.Second), key), conn)
				if servers := arrivals.Swap(0); o.err != nil || servers > 2 {
					t.Fatalf("%s from %s: got %v after %d servers", key, s.name, o.err, servers)
				}
			}
		}
	})
}

// rollingRestart restarts each server in turn under 500 calls a second, of all kinds.
func rollingRestart(t *testing.T, f *fleet, serviceConfig string, pause time.Duration) {
	conn := f.newChannel(serviceConfig, f.list).conn
	var (
		calls    sync.WaitGroup
		mu       sync.Mutex
		made     int
		failures []error
	)
	running, stop := context.WithCancel(t.Context())
	calls.Go(func() {
		tick := time.NewTicker(time.Second / 500)
		defer tick.Stop()
		for ; running.Err() == nil; made++ {
			<-tick.C
			k, key := kinds[made%len(kinds)], fmt.Sprint("user-", made%97)
			calls.Go(func() {
				if err := k.on(withUser(testkit.Within(t, testkit.Patience), key), conn).err; err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures = append(failures, fmt.Errorf("%s: %w", k.name, err))
				}
			})
		}
	})
	for _, s := range f.servers {
		time.Sleep(pause)
		s.stop()
		time.Sleep(pause / 5)
		s.restart()
		// As a readiness check would, this waits until the server is in use again.
		handled := s.handled.Load()
		testkit.Eventually(t, "calls on "+s.name, func() error {
			if s.handled.Load() == handled {
				return errors.New("there are none")
			}
			return nil
		})
	}
	stop()
	calls.Wait()
	t.Logf("%d of %d calls failed", len(failures), made)
	if len(failures) > 0 {
		t.Errorf("%d of %d calls failed:\n%v", len(failures), made, errors.Join(failures[:min(len(failures), 5)]...))
	}
}

func TestRollingRestartFailsNoCall(t *testing.T) {
	for name, config := range map[string]string{"round_robin": roundRobin, "consistent_hash": testkit.ServiceConfig(`{}`)} {
		t.Run(name+" on loopback", func(t *testing.T) {
			t.Parallel()
			f := &fleet{t: t, config: `{}`, key: keyFromHeader}
			f.start(4)
			rollingRestart(t, f, config, 150*time.Millisecond)
		})
		// With latency, many calls are on their way to a server as it stops.
		t.Run(name+" with latency", func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fleet) {
				f.start(4)
				for _, s := range f.servers {
					f.network.SetLatency(s.address, 5*time.Millisecond)
				}
				rollingRestart(t, f, config, 100*time.Millisecond)
			})
		})
	}
}
