package interop

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

// A load is callers that keep calling until it is stopped.
type load struct {
	t         *testing.T
	succeeded atomic.Int64
	stop      func() (failures []error)
}

func startLoad(t *testing.T, callers int, call func(key string) error) *load {
	var (
		wg       sync.WaitGroup
		stopping atomic.Bool
		mu       sync.Mutex
		failures []error
	)
	l := &load{t: t, stop: func() []error { stopping.Store(true); wg.Wait(); return failures }}
	for caller := range callers {
		wg.Go(func() {
			for n := caller; !stopping.Load(); n++ {
				if err := call(sampleKeys[n%len(sampleKeys)]); err == nil {
					l.succeeded.Add(1)
				} else {
					mu.Lock()
					failures = append(failures, err)
					mu.Unlock()
				}
			}
		})
	}
	t.Cleanup(func() { l.stop() })
	return l
}

func (c *client) startLoad(callers int) *load {
	return startLoad(c.t, callers, func(key string) error { _, err := c.call(key); return err })
}

// awaitCalls waits for n more calls to succeed.
func (l *load) awaitCalls(n int64) {
	l.t.Helper()
	want := l.succeeded.Load() + n
	testkit.Eventually(l.t, "more calls", func() error {
		if got := l.succeeded.Load(); got < want {
			return fmt.Errorf("%d of %d have succeeded", got, want)
		}
		return nil
	})
}

func (l *load) wantNoFailures() {
	l.t.Helper()
	if failures := l.stop(); len(failures) > 0 {
		l.t.Fatalf("%d calls failed and %d succeeded; the first: %v", len(failures), l.succeeded.Load(), failures[0])
	}
	l.t.Logf("0 of %d calls failed", l.succeeded.Load())
}
