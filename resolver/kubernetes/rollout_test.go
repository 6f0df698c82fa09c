package kubernetes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

// A caller calls with the same keys again and again, and notes who answers.
type caller struct {
	conn   *grpc.ClientConn
	lists  *watchtest.Recorder // those that its policy has taken
	rounds atomic.Int32

	// These are the calling goroutine's until it ends.
	calls    int
	failures []error
	servers  map[string]map[string]bool // by key
}

func (c *caller) run(ctx context.Context, keys []string) {
	c.servers = map[string]map[string]bool{}
	for _, key := range keys {
		c.servers[key] = map[string]bool{}
	}
	for ; ctx.Err() == nil; c.rounds.Add(1) {
		for _, key := range keys {
			c.calls++
			if server, err := testkit.Call(testkit.WithArgs(context.WithoutCancel(ctx), key), c.conn); err != nil {
				c.failures = append(c.failures, err)
			} else {
				c.servers[key][server] = true
			}
		}
	}
}

// await waits until the caller's list, as [describe] gives it, passes check, and it has then tried every key.
func (c *caller) await(t *testing.T, check func(list string) bool) {
	t.Helper()
	c.lists.AwaitLast(t, "the next list", func(last resolver.State) bool { return check(describe(last.Endpoints) + ";") })
	awaitAtLeast(t, c.rounds.Load()+2, "rounds of calls", &c.rounds)
}

// strays counts the keys that more than one pod has answered.
func (c *caller) strays(podAt map[string]string) (count int) {
	for _, servers := range c.servers {
		pods := map[string]bool{}
		for server := range servers {
			pods[podAt[server]] = true
		}
		if len(pods) > 1 {
			count++
		}
	}
	return count
}

// testRollingRestart writes the slices that Kubernetes would while it replaces
// a StatefulSet's pods, last first, under a steady load.
func (c *cluster) testRollingRestart(t *testing.T) {
	const replicas = 5
	var n podNetwork
	pods, servers, podAt := make([]discoveryv1.Endpoint, replicas), make([]*testkit.Server, replicas), map[string]string{}
	for i := range pods {
		name, ip := fmt.Sprint("store-", i), fmt.Sprint("192.0.2.", 10+i)
		pods[i], servers[i] = pod(name, ip), n.start(t, ip)
		podAt[servers[i].Addr] = name
	}
	c.put(t, slice("store-x", pods...))

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	startCaller := func(query, config string) *caller {
		builder, lists := watchtest.Tap(NewBuilder(WithConfig(c.admin)))
		caller := &caller{conn: n.dialWith(t, "kubernetes:///store.shop:grpc"+query, config, builder), lists: lists}
		awaitServers(t, caller.conn, servers...)
		running.Go(func() { caller.run(ctx, testkit.Keys(40)) })
		return caller
	}
	strict, failingOver := startCaller("?hold=1h", `{"failover":"none"}`), startCaller("?hold=1h", `{}`)
	unheld := startCaller("", `{"failover":"none"}`)
	want := awaitServers(t, strict.conn, servers...)

	for i := replicas - 1; i >= 0; i-- {
		old, name, ip := pods[i], fmt.Sprint("store-", i), fmt.Sprint("192.0.2.", 20+i)
		// become lists the pod as given, or not at all, and lets the callers see it as held.
		become := func(held string, listed ...discoveryv1.Endpoint) {
			t.Helper()
			c.put(t, slice("store-x", slices.Concat(pods[:i], listed, pods[i+1:])...))
			for _, caller := range []*caller{strict, failingOver} {
				caller.await(t, func(list string) bool { return strings.Contains(list, name+" "+held+";") })
			}
		}
		become(old.Addresses[0]+":50051 draining", stopping(old, true))
		unheld.await(t, func(list string) bool { return !strings.Contains(list, name) })
		servers[i].Drain()
		become("down", stopping(old, false))
		become("down")
		pods[i] = replacement(name, ip)
		become("down", unready(pods[i]))

		successor := n.start(t, ip)
		for key, server := range want {
			if server == servers[i].Addr {
				want[key] = successor.Addr
			}
		}
		servers[i], podAt[successor.Addr] = successor, name
		become(ip+":50051", pods[i])
	}
	stop()
	running.Wait()

	if strays := strict.strays(podAt); strays > 0 || len(strict.failures) == 0 {
		t.Errorf("with no failover, %d keys reached a second pod and %d calls failed; want no such key, and failures", strays, len(strict.failures))
	}
	if failures := failingOver.failures; len(failures) > 0 {
		t.Errorf("with failover, %d of %d calls failed, the first with %v", len(failures), failingOver.calls, failures[0])
	}
	if unheld.strays(podAt) == 0 {
		t.Error("even with no hold, no key reached a second pod, so the test shows nothing")
	}
	for _, caller := range []*caller{strict, failingOver} {
		if got := awaitServers(t, caller.conn, servers...); !maps.Equal(got, want) {
			t.Errorf("after the restart, routes are %v; want %v", got, want)
		}
	}
	for name, caller := range map[string]*caller{"no failover": strict, "failover": failingOver, "no hold": unheld} {
		t.Logf("%s: %d calls, %d failed, %d keys reached a second pod", name, caller.calls, len(caller.failures), caller.strays(podAt))
	}
}
