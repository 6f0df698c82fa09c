package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const noneMissed = "reads that missed an acknowledged write: 0\n"

func outputWith(t *testing.T, handOver bool) string {
	ctx, cancel := context.WithTimeout(t.Context(), 4*testkit.Patience)
	defer cancel()
	var out strings.Builder
	testkit.Must(t, run(ctx, &out, handOver))
	return out.String()
}

func TestNoReadMissesAnAcknowledgedWrite(t *testing.T) {
	out := outputWith(t, true)
	if !strings.HasSuffix(out, noneMissed) || strings.Count(out, ": 0 failed calls") != 4 {
		t.Errorf("a call failed or missed:\n%s", out)
	}
	readme, err := os.ReadFile("../README.md")
	testkit.Must(t, err)
	if !strings.Contains(strings.ReplaceAll(string(readme), "\r", ""), out) {
		t.Errorf("README.md does not show this output:\n%s", out)
	}
}

func TestReadsMissWithoutTheHandOver(t *testing.T) {
	if out := outputWith(t, false); strings.HasSuffix(out, noneMissed) {
		t.Errorf("the ledger noticed nothing:\n%s", out)
	}
}
