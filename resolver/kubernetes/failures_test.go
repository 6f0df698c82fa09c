package kubernetes

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/testkit"
)

// A failureLog holds the errors that a resolver reports. Callers do not see
// them while the last list still works.
type failureLog struct {
	mu    sync.Mutex
	texts []string
}

func recordFailures(b resolver.Builder) (grpc.DialOption, *failureLog) {
	log := new(failureLog)
	return grpc.WithResolvers(recordingBuilder{b, log}), log
}

func (l *failureLog) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.texts)
}

func (l *failureLog) await(t *testing.T, parts ...string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("a report with %q", parts), func() error {
		if all := l.all(); !slices.ContainsFunc(all, func(text string) bool { return testkit.ContainsAll(text, parts...) == nil }) {
			return fmt.Errorf("the reports are %q", all)
		}
		return nil
	})
}

type recordingBuilder struct {
	resolver.Builder
	log *failureLog
}

func (b recordingBuilder) Build(target resolver.Target, cc resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	return b.Builder.Build(target, recordingConn{cc, b.log}, opts)
}

type recordingConn struct {
	resolver.ClientConn
	log *failureLog
}

func (c recordingConn) ReportError(err error) {
	c.ClientConn.ReportError(err)
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.log.texts = append(c.log.texts, err.Error())
}

func awaitAtLeast(t *testing.T, want int32, what string, count *atomic.Int32) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(want, " ", what), func() error {
		if got := count.Load(); got < want {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
}
