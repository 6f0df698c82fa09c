package rpc

import (
	"slices"
	"sync"
	"time"
)

// A Hedge is what the interceptor and the picker share of a unary call that may be
// sent twice. Only the picker knows the config, so it decides whether and when there
// is a second copy. Only the interceptor can send one.
//
//  1. The interceptor makes the call, which is the first copy.
//  2. Each pick for that copy calls NotePick and StartTimer.
//  3. If the timer fires and the policy approves, SendCopy is called, once.
//  4. The interceptor calls Close when the first copy has ended.
type Hedge struct {
	// SendCopy starts the second copy. It must not block or call the Hedge.
	SendCopy func()

	mu     sync.Mutex // guards the rest
	first  FirstCopy
	timer  *time.Timer // nil unless it is running
	picked bool        // the first copy has had a pick
	copied bool        // SendCopy has been called
	unpaid bool        // the second copy is running, and nothing was spent for it
	closed bool
}

// FirstCopy says what has become of a call's first copy so far.
type FirstCopy struct {
	// Servers are the sets of addresses that it was sent to or has waited for.
	Servers []string
	// Sent is false while it has only waited. A second copy then adds no load, so the
	// budget is spent only if the first is sent after all.
	Sent bool
}

// NotePick records that the first copy is sent to a server, or waits for it. The server
// is "" if it waits for any. It reports whether this is the call's first pick, and
// whether the budget must now pay for the second copy.
func (h *Hedge) NotePick(server string, sent bool) (isFirstPick, mustPay bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if server != "" && !slices.Contains(h.first.Servers, server) {
		h.first.Servers = append(h.first.Servers, server)
	}
	h.first.Sent = h.first.Sent || sent
	isFirstPick, mustPay = !h.picked, sent && h.unpaid
	h.picked, h.unpaid = true, h.unpaid && !sent
	return isFirstPick, mustPay
}

// StartTimer sends the second copy after delay, if approve then agrees. It does nothing
// while a timer runs. After a refusal, a later pick can start the timer again.
func (h *Hedge) StartTimer(delay time.Duration, approve func(FirstCopy) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil || h.copied || h.closed {
		return
	}
	h.timer = time.AfterFunc(delay, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.timer = nil
		if !h.closed && approve(h.first) {
			h.copied, h.unpaid = true, !h.first.Sent
			h.SendCopy()
		}
	})
}

// First returns what the second copy must avoid.
func (h *Hedge) First() FirstCopy {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.first
}

// NoteCopyFailed says that the first copy is the only one again.
func (h *Hedge) NoteCopyFailed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unpaid = false
}

// Close stops the timer, and reports whether SendCopy was called.
func (h *Hedge) Close() (copied bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	if h.timer != nil {
		h.timer.Stop()
	}
	return h.copied
}
