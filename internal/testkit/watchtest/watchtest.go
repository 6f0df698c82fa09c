// Package watchtest records what a resolver tells its channel.
package watchtest

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/internal/testkit"
)

// A Recorder stands in for a channel. The zero value is ready for use.
type Recorder struct {
	resolver.ClientConn

	mu     sync.Mutex
	states []resolver.State
	errs   []error
}

// Build runs builder's resolver for target, until the test ends.
func Build(t testing.TB, builder resolver.Builder, target string) (*Recorder, resolver.Resolver) {
	t.Helper()
	u, err := url.Parse(target)
	testkit.Must(t, err)
	recorder := &Recorder{}
	r, err := builder.Build(resolver.Target{URL: *u}, recorder, resolver.BuildOptions{})
	if err != nil {
		t.Fatalf("Build(%q): %v", target, err)
	}
	t.Cleanup(r.Close)
	return recorder, r
}

// Tap returns an option that gives a real channel builder's resolver, and a
// Recorder of what the channel has taken from it. Callers do not see a
// resolver's errors while its last list still works.
func Tap(builder resolver.Builder) (grpc.DialOption, *Recorder) {
	recorder := &Recorder{}
	return grpc.WithResolvers(tappedBuilder{builder, recorder}), recorder
}

type tappedBuilder struct {
	resolver.Builder
	recorder *Recorder
}

func (b tappedBuilder) Build(target resolver.Target, cc resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	return b.Builder.Build(target, tappedChannel{cc, b.recorder}, opts)
}

// A tappedChannel records each update only after the channel has acted on it.
type tappedChannel struct {
	resolver.ClientConn
	recorder *Recorder
}

func (c tappedChannel) UpdateState(state resolver.State) error {
	err := c.ClientConn.UpdateState(state)
	_ = c.recorder.UpdateState(state)
	return err
}

func (c tappedChannel) ReportError(err error) {
	c.ClientConn.ReportError(err)
	c.recorder.ReportError(err)
}

// UpdateState implements [resolver.ClientConn].
func (r *Recorder) UpdateState(state resolver.State) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.states = append(r.states, state)
	return nil
}

// ReportError implements [resolver.ClientConn].
func (r *Recorder) ReportError(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = append(r.errs, err)
}

// States returns every state sent so far.
func (r *Recorder) States() []resolver.State {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.states)
}

// Errors returns every error reported so far.
func (r *Recorder) Errors() []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.errs)
}

// Lists returns each state sent so far, as [Describe] gives it.
func (r *Recorder) Lists() []string {
	var lists []string
	for _, state := range r.States() {
		lists = append(lists, Describe(state))
	}
	return lists
}

// AwaitLast waits until there is a state, and the last one passes check.
func (r *Recorder) AwaitLast(t testing.TB, what string, check func(resolver.State) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() error {
		if states := r.States(); len(states) == 0 || !check(states[len(states)-1]) {
			return notYet{r}
		}
		return nil
	})
}

// AwaitError waits until one of the reported errors has all the parts.
func (r *Recorder) AwaitError(t testing.TB, parts ...string) {
	t.Helper()
	hasParts := func(err error) bool { return testkit.ContainsAll(err.Error(), parts...) == nil }
	testkit.Eventually(t, fmt.Sprintf("an error with %q", parts), func() error {
		if !slices.ContainsFunc(r.Errors(), hasParts) {
			return notYet{r}
		}
		return nil
	})
}

// notYet describes the lists only when a test gives up, since they can be long.
type notYet struct{ recorder *Recorder }

func (e notYet) Error() string {
	return fmt.Sprintf("the lists are %.1000q, and the errors %v", e.recorder.Lists(), e.recorder.Errors())
}

// Describe returns state's endpoints in order, in a form such as
// "a:1, b:1 c:1 name=cache-0 weight=2".
func Describe(state resolver.State) string {
	var endpoints []string
	for _, endpoint := range state.Endpoints {
		var words []string
		for _, address := range endpoint.Addresses {
			words = append(words, address.Addr)
		}
		if name := ringhash.HashKey(endpoint); name != "" {
			words = append(words, "name="+name)
		}
		if w := weight.FromEndpoint(endpoint).Weight; w != 0 {
			words = append(words, fmt.Sprintf("weight=%d", w))
		}
		endpoints = append(endpoints, strings.Join(words, " "))
	}
	return strings.Join(endpoints, ", ")
}
