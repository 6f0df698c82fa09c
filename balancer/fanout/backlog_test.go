package fanout

import (
	"testing"
	"time"
)

// Through Write, this would take as many goroutines.
func TestBacklogOfABackendThatAnswersButFallsBehindIsBounded(t *testing.T) {
	now := time.Now()
	for calls, want := range map[int]bool{32_767: true, 32_768: false} {
		if b := (backlog{calls: calls, answered: now}); b.admit(now) != want {
			t.Errorf("with %d calls, admit is %v", calls, !want)
		}
	}
}
