package nacos

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

// A client is a channel with the consistent_hash policy.
type client struct {
	t    *testing.T
	conn *grpc.ClientConn
	// replicas is what the ring is expected to have, if not the default.
	replicas int
}

func (r *registry) dial(service string, options ...Option) client {
	r.t.Helper()
	return dial(r.t, "nacos://"+r.addr+"/"+service, options...)
}

func dial(t *testing.T, target string, options ...Option) client {
	t.Helper()
	dialOptions := append(DialOptions(), grpc.WithResolvers(NewBuilder(options...)))
	return client{t: t, conn: testkit.Dial(t, target, testkit.ServiceConfig(`{}`), dialOptions...)}
}

// often is an interval for tests that wait for several checks.
const often = 10 * time.Millisecond

func checkEvery(interval time.Duration) Option {
	return func(s *settings) { s.checkInterval = interval }
}

func refreshEvery(interval time.Duration) Option {
	return func(s *settings) { s.refreshInterval = interval }
}

func giveUpAfter(timeout time.Duration) Option {
	return func(s *settings) { s.requestTimeout = timeout }
}

func holdFor(grace time.Duration) Option {
	return func(s *settings) { s.missingGrace = grace }
}

// routesOver fails unless each of some keys reaches its owner among addresses.
func (c client) routesOver(addresses ...string) error {
	var members []ring.Member
	for _, address := range addresses {
		members = append(members, ring.Member{ID: address})
	}
	want, err := ring.New(members, cmp.Or(c.replicas, ring.DefaultReplicas))
	if err != nil {
		return err
	}
	routes, err := testkit.Routes(c.t.Context(), c.conn, testkit.Keys(60))
	for key, got := range routes {
		if got != want.Owner(key) {
			return fmt.Errorf("%q reached %s, want %s", key, got, want.Owner(key))
		}
	}
	return err
}

func (c client) awaitBackends(addresses ...string) {
	c.t.Helper()
	testkit.Eventually(c.t, fmt.Sprint("routing over ", addresses), func() error { return c.routesOver(addresses...) })
}

// awaitFailure waits for calls to fail with all the given texts, and returns the message.
func (c client) awaitFailure(texts ...string) (message string) {
	c.t.Helper()
	testkit.Eventually(c.t, "a failing call", func() error {
		_, err := testkit.Call(testkit.WithArgs(c.t.Context(), "key"), c.conn)
		message = fmt.Sprint(err)
		return testkit.ContainsAll(message, texts...)
	})
	return message
}

// report returns the resolver error and warnings in the channel's snapshot.
func (c client) report() (report string) {
	for _, s := range consistenthash.Snapshots() {
		if s.Target == c.conn.CanonicalTarget() || s.Target == c.conn.Target() {
			report += s.ResolverError + strings.Join(s.Warnings, "\n")
		}
	}
	return report
}

// awaitReport waits for the report to have all the given texts.
func (c client) awaitReport(texts ...string) {
	c.t.Helper()
	testkit.Eventually(c.t, "a report", func() error { return testkit.ContainsAll(c.report(), texts...) })
}

func (c client) awaitNoReport() {
	c.t.Helper()
	testkit.Eventually(c.t, "the end of a report", func() error {
		if report := c.report(); report != "" {
			return errors.New(report)
		}
		return nil
	})
}

// A history has every list that a resolver has sent, however briefly.
type history struct {
	t *testing.T
	*watchtest.Recorder
}

func record(t *testing.T, servers, service string, options ...Option) history {
	t.Helper()
	recorder, _ := watchtest.Build(t, NewBuilder(options...), "nacos://"+servers+"/"+service)
	return history{t, recorder}
}

func checkList(state resolver.State, want []string) error {
	var got []string
	for _, endpoint := range state.Endpoints {
		got = append(got, endpoint.Addresses[0].Addr)
	}
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("got the list %v, want %v", got, want)
	}
	return nil
}

// await waits until the last list has just the given addresses.
func (h history) await(addresses ...string) {
	h.t.Helper()
	h.AwaitLast(h.t, fmt.Sprint("the list ", addresses), func(last resolver.State) bool { return checkList(last, addresses) == nil })
}

// expectOnly fails if there has ever been another list.
func (h history) expectOnly(addresses ...string) {
	h.t.Helper()
	for _, state := range h.States() {
		testkit.Must(h.t, checkList(state, addresses))
	}
}
