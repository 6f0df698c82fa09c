package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/internal/testkit"
)

// asProgram makes the test binary act as ringctl, for tests that need a process.
const asProgram = "RINGCTL_TEST_AS_PROGRAM"

// The addresses in these tests are text. Ringctl dials no backend.
const threeBackends = "static:///127.0.0.1:1,127.0.0.1:2,127.0.0.1:3"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	sampleSize = 1 << 14
	goleak.VerifyTestMain(m)
}

type result struct {
	stdout, stderr string
	status         int
}

func ringctl(stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	status := run(args, strings.NewReader(stdin), &stdout, &stderr)
	return result{stdout.String(), stderr.String(), status}
}

func succeed(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	r := ringctl(stdin, args...)
	if r.status != statusOK {
		t.Fatalf("ringctl %q: status %d: %s", args, r.status, r.stderr)
	}
	return r
}

func report[T sharesReport | diffReport](t *testing.T, stdin string, args ...string) (decoded T) {
	t.Helper()
	testkit.Must(t, json.Unmarshal([]byte(succeed(t, stdin, append(args, "--json")...).stdout), &decoded))
	return decoded
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("want %q in:\n%s", part, got)
		}
	}
}

func writeFile(t *testing.T, lines ...string) string {
	t.Helper()
	return writeFileAt(t, filepath.Join(t.TempDir(), "file.txt"), lines...)
}

func writeFileAt(t *testing.T, path string, lines ...string) string {
	t.Helper()
	testkit.Must(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	// The file resolver waits for a new file to settle.
	testkit.Must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	return path
}

func addresses(n int) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf("127.0.0.1:%d", 10001+i)
	}
	return list
}

func staticTarget(addresses []string) string { return "static:///" + strings.Join(addresses, ",") }

func TestHelpHasExamples(t *testing.T) {
	for _, args := range [][]string{{"--help"}, {"owner", "--help"}, {"shares", "-h"}, {"diff", "--help"}} {
		r := succeed(t, "", args...)
		wantText(t, r.stdout, "Usage: ringctl", "Examples:", "--replicas")
		if r.stderr != "" {
			t.Errorf("ringctl %q complained: %s", args, r.stderr)
		}
	}
}

func TestBadUsageNamesItsCause(t *testing.T) {
	for line, want := range map[string]string{
		"":                                    `"owner", "shares", "diff"`,
		"owner":                               "<target>",
		"diff a":                              "<new>",
		"owner a --replicas=0":                "replicas is 0; want a whole number from 4 to 65536",
		"diff a b --new-replicas=65537":       "replicas is 65537",
		"owner a --placement=maglev":          `placement is "maglev"; want "dubbo" or "even" or "ring_hash"`,
		"diff a b --new-placement=":           `placement is ""`,
		"owner a --key-hash=sha1":             `want "md5" or "xxhash"`,
		"owner a --successors=-1":             "--successors is -1",
		"owner a --owners=0":                  "owners is 0; want a whole number from 1 to 16",
		"shares a --owners=17":                "owners is 17",
		"owner a --tenant=t":                  "--tenant and --shard-size must be used together",
		"owner a --tenant=t --shard-size=257": "the shard's size is 257; want 1 to 256",
		"owner a -42":                         "put -- before keys",
		"owner a --timeout=0s":                "--timeout is 0s",
		"shares a --balance=1":                "want a ratio above 1",
		"shares a --balance=NaN":              "--balance",
		"shares a --balance=+Inf --json":      "--balance",
		"shares a --no-such-flag=1 --all":     "unknown flag",
	} {
		r := ringctl("", strings.Fields(line)...)
		if r.status != statusBadUsage || r.stdout != "" || !strings.Contains(r.stderr, want) {
			t.Errorf("ringctl %s: %+v, want status 2 and %q", line, r, want)
		}
	}
}
