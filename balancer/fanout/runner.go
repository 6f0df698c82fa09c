package fanout

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"google.golang.org/grpc/grpclog"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/rpc"
)

// usualBackends sizes what grows with a fan-out's backends, where their number is not yet known.
const usualBackends = 128

var logger = grpclog.Component("fanout")

// A runner makes the calls of one fan-out concurrently, and hands each that has
// ended to the goroutine that started it.
type runner struct {
	ended   chan *job
	aborted atomic.Bool
	// cancelOthers, if not nil, keeps a panic from waiting for calls that the caller would not have waited for.
	cancelOthers context.CancelFunc

	// Only the goroutine that starts jobs uses this.
	running int
}

// A job is one call to one backend.
type job struct {
	backend string
	items   []int // indices into the fan-out's items, if it has any
	part    rpc.Part

	err        error
	returned   bool
	panicValue any
}

// newRunner returns a runner in which so many jobs can end though nobody waits for them.
func newRunner(jobs int) *runner {
	return &runner{ended: make(chan *job, jobs)}
}

// start runs call with a context that is aimed at the job's backend.
func (c *runner) start(ctx context.Context, view *consistenthash.View, j *job, call func(context.Context, *job) error) {
	c.running++
	go func() {
		defer func() {
			if !j.returned {
				c.abort(j, recover())
			}
			c.ended <- j
		}()
		j.err = errIfEnded(ctx)
		if j.err == nil && !c.aborted.Load() {
			aimed := view.Aim(ctx, j.backend)
			rpc.ValuesFrom(aimed).Aim.Part = &j.part
			j.err = call(aimed, j)
		}
		j.returned = true
	}()
}

// abort is given nil for a runtime.Goexit.
func (c *runner) abort(j *job, panicValue any) {
	c.aborted.Store(true)
	j.panicValue = panicValue
	if panicValue != nil {
		// The caller may have returned, and if not, the value that it recovers has no room for this stack.
		logger.Errorf("call panicked: %v\n%s", panicValue, debug.Stack())
	}
}

// collect takes a job that has come from c.ended. If its call did not return,
// collect waits for the others, and then ends the caller's goroutine in the same way.
func (c *runner) collect(j *job) *job {
	c.running--
	if j.returned && !c.aborted.Load() {
		return j
	}
	if c.cancelOthers != nil {
		c.cancelOthers()
	}
	var panicValue any
	for {
		if panicValue == nil {
			panicValue = j.panicValue
		}
		if c.running == 0 {
			break
		}
		j = <-c.ended
		c.running--
	}
	if panicValue == nil {
		runtime.Goexit()
	}
	panic(panicValue)
}
