package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/grpchash/grpchash/examples/internal/counterpb"
	"github.com/grpchash/grpchash/examples/internal/exampletest"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestNoIncrementIsLost(t *testing.T) {
	p := exampletest.Start(t)
	select {
	case <-p.Exited:
	case <-time.After(4 * testkit.Patience):
	}
	p.WantExit(0)
	out := p.Output()
	t.Log("\n" + out)
	if !regexp.MustCompile(`acknowledged increments: \d{3,}, of which lost: 0\n`).MatchString(out) {
		t.Error("the audit did not pass")
	}
	for _, step := range []string{"steady", "rolling restart", "scale-up"} {
		var hashed, plain tally
		_, line, _ := strings.Cut(out, "\n"+step)
		_, err := fmt.Sscan(line, &hashed.calls, &hashed.failed, &hashed.forwarded, &plain.calls, &plain.failed, &plain.forwarded)
		testkit.Must(t, err)
		if hashed.failed+plain.failed > 0 || step == "rolling restart" && plain.forwarded == 0 {
			t.Errorf("%s: the clients counted %#v and %#v", step, hashed, plain)
		}
	}
}

func TestAuditNoticesACountThatWasGivenTwiceOrNotStored(t *testing.T) {
	s := newStorage()
	_, err := s.Save(t.Context(), &counterpb.Row{User: "alice", Count: 2})
	testkit.Must(t, err)
	if _, err := s.Save(t.Context(), &counterpb.Row{User: "alice", Count: 3}); err == nil {
		t.Error("the storage took a row of an old version")
	}
	l := &load{acknowledged: map[string][]int64{"alice": {1, 2, 2, 3}}}
	if acknowledged, lost := l.audit(s); acknowledged != 4 || lost != 2 {
		t.Errorf("of %d increments, %d count as lost; want 2 of 4", acknowledged, lost)
	}
}
