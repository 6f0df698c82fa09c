package fanout

import (
	"sync"
	"time"

	"google.golang.org/grpc"
)

// These bound a backlog. Writes that are under way when one is reached can each add one more call.
const (
	// usualBacklog is allowed whatever the backend does.
	usualBacklog = 1024
	// A longer backlog stops growing once no write to its backend has succeeded for longestSilence.
	longestSilence = 1500 * time.Millisecond
	// It then admits one call in each trialGap. The older ones may be stuck on a dead
	// connection, and so never show that the backend is back.
	trialGap = 250 * time.Millisecond
	// longestBacklog bounds memory when a backend answers, but never catches up.
	longestBacklog = 32 * 1024
)

// A backlog is the calls from one channel to one backend that have outlasted their writes.
type backlog struct {
	calls int
	// answered is when a write to the backend last succeeded, late or not, or else when the backlog began.
	answered  time.Time
	lastTrial time.Time
}

// admit reports whether another call may join the backlog.
func (b *backlog) admit(now time.Time) bool {
	switch {
	case b.calls >= longestBacklog:
		return false
	case b.calls < usualBacklog || now.Sub(b.answered) < longestSilence:
		return true
	case now.Sub(b.lastTrial) >= trialGap:
		b.lastTrial = now
		return true
	default:
		return false
	}
}

type destination struct {
	conn    *grpc.ClientConn
	backend string
}

// A backlogTable holds no backlog that is empty.
type backlogTable struct {
	mu sync.Mutex
	of map[destination]backlog
}

var backlogs = backlogTable{of: make(map[destination]backlog)}

func (t *backlogTable) admit(to destination) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	b, found := t.of[to]
	if !found {
		return true
	}
	admitted := b.admit(time.Now())
	t.of[to] = b
	return admitted
}

func (t *backlogTable) add(to destination) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.of[to]
	if b.calls == 0 {
		b.answered = time.Now()
	}
	b.calls++
	t.of[to] = b
}

// noteAnswer is for a call that succeeded before its write returned.
func (t *backlogTable) noteAnswer(to destination) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b, found := t.of[to]; found {
		b.answered = time.Now()
		t.of[to] = b
	}
}

func (t *backlogTable) remove(to destination, succeeded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.of[to]
	b.calls--
	if b.calls == 0 {
		delete(t.of, to)
		return
	}
	if succeeded {
		b.answered = time.Now()
	}
	t.of[to] = b
}
