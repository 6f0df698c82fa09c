// Package watchtest records what a resolver tells its channel.
package watchtest

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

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
