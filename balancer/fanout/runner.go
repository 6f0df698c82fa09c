package fanout

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"google.golang.org/grpc/grpclog"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/batch"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/traffic"
)

// usualBackends sizes what grows with a fan-out's backends, where their number is not yet known.
const usualBackends = 128

var logger = grpclog.Component("fanout")

// A runner makes the calls of one fan-out, each on a goroutine of its own so that no
// backend waits for another. It hands each that has ended to the goroutine that started it.
type runner struct {
	channel *rpc.Channel
	ended   chan *job
	aborted atomic.Bool
	// cancelOthers, if not nil, is called after a panic, so that the panic need not wait for slow calls.
	cancelOthers context.CancelFunc

	// Only the goroutine that starts jobs uses this.
	running int
}

// A job is one call to one backend.
type job struct {
	backend string
	items   []int       // indices into the fan-out's items, if it has any
	part    *batch.Part // only for ByKey

	err        error
	returned   bool
	panicValue any
}

// newRunner returns a runner for a view's channel. So many of its jobs can end without being collected.
func newRunner(view *consistenthash.View, jobs int) *runner {
	// A view shows its channel only in its aims.
	channel := rpc.ValuesFrom(view.Aim(context.Background(), "")).Aim.Channel
	return &runner{channel: channel, ended: make(chan *job, jobs)}
}

// start runs call with a context that is aimed at the job's backend.
func (r *runner) start(ctx context.Context, j *job, call func(context.Context, *job) error) {
	r.running++
	go func() {
		defer func() {
			if !j.returned {
				r.abort(j, recover())
			}
			r.ended <- j
		}()
		j.err = errIfEnded(ctx)
		if j.err == nil && !r.aborted.Load() {
			j.err = call(rpc.Aim{Backend: j.backend, Channel: r.channel, Part: j.part}.Attach(ctx), j)
		}
		j.returned = true
	}()
}

// abort notes that a call panicked or, if panicValue is nil, called runtime.Goexit.
func (r *runner) abort(j *job, panicValue any) {
	r.aborted.Store(true)
	j.panicValue = panicValue
	if panicValue != nil {
		// The caller's own panic will not show this stack, and after a Write has returned there is none.
		logger.Errorf("call panicked: %v\n%s", panicValue, debug.Stack())
	}
}

// next waits for a job to end, and collects it.
func (r *runner) next() *job { return r.collect(<-r.ended) }

// collect takes a job that has come from r.ended. If its call did not return,
// collect waits for the others, and then ends the caller's goroutine in the same way.
func (r *runner) collect(j *job) *job {
	r.running--
	if j.returned && !r.aborted.Load() {
		return j
	}
	if r.cancelOthers != nil {
		r.cancelOthers()
	}
	var panicValue any
	for {
		if panicValue == nil {
			panicValue = j.panicValue
		}
		if r.running == 0 {
			break
		}
		j = <-r.ended
		r.running--
	}
	if panicValue == nil {
		runtime.Goexit()
	}
	panic(panicValue)
}

// count adds to a counter of the policy instance that gave the view, unless that has closed.
func (r *runner) count(event traffic.Event, n int) {
	if n == 0 {
		return
	}
	if instance := policy.Find(r.channel.Instance); instance != nil {
		instance.Count(event, n)
	}
}
