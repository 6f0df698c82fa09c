package main

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/ringmodel"
)

var hostileTexts = []string{
	"\x1b[2J\x1b]0;title\a", "a\tb", "a\nb", "a\rb", "a\bb", "\x00", "\x7f", "\u009b31m",
	"abc\u202edef", "\u2066x\u2069", "a\u200bb", "a\u2028b", "\u3164", "a\ufe0f", "\U000e0041", "a\u00a0b",
	"\xff", "\x9b31m", "\xed\xa0\x80", " a", "a ", `"a\tb"`,
}

// wantPlainASCII allows the line ends and tabs that ringctl itself prints.
func wantPlainASCII(t *testing.T, output string) {
	t.Helper()
	if strings.ContainsFunc(output, func(r rune) bool { return (r < ' ' || r > '~') && r != '\n' && r != '\t' }) {
		t.Errorf("unsafe output: %+q", output)
	}
}

func TestOrdinaryTextIsLeftAlone(t *testing.T) {
	for _, text := range []string{"a b", "José", "用户", "שלום", `a\tb`, `say "hi"`, "<b>", "a,b", "\ufffd"} {
		if got := columns(succeed(t, "", "owner", threeBackends, text).stdout)[0][0]; got != text {
			t.Errorf("%q is printed as %q", text, got)
		}
	}
}

func TestHostileKeysAreHarmlessAndRecoverable(t *testing.T) {
	r := ringmodel.New(map[string]int{"127.0.0.1:1": 1, "127.0.0.1:2": 1, "127.0.0.1:3": 1}, ring.DefaultReplicas)
	for _, key := range hostileTexts {
		output := succeed(t, "", "owner", threeBackends, key).stdout
		wantPlainASCII(t, output)
		rows := columns(output)
		if got, _ := strconv.Unquote(rows[0][0]); len(rows) != 1 || got != key || !slices.Equal(rows[0][1:], []string{r.Owner(key)}) {
			t.Errorf("%q gives %q, want it quoted, then %s", key, output, r.Owner(key))
		}

		output = succeed(t, "", "owner", threeBackends, "--json", key).stdout
		wantPlainASCII(t, output)
		var record ownerRecord
		testkit.Must(t, json.Unmarshal([]byte(output), &record))
		got := string(record.KeyBase64)
		if record.Key != nil {
			got += *record.Key
		}
		if got != key || record.Owner != r.Owner(key) {
			t.Errorf("%q gives %s", key, output)
		}
	}
}

func TestHostileTextInMessagesIsHarmless(t *testing.T) {
	for _, text := range hostileTexts {
		for _, args := range [][]string{
			{"shares", text},
			{"shares", "static:///" + text},
			{"shares", writeFile(t, "127.0.0.1:1 x"+text)},
			{"shares", threeBackends, "--keys", text},
			{"shares", threeBackends, "--" + text},
			{"shares", threeBackends, "--timeout", text},
			{text},
		} {
			r := ringctl("", args...)
			wantPlainASCII(t, r.stderr)
			if r.status == statusOK || strings.Count(r.stderr, "\n") != 1 || strings.Contains(r.stderr, "\t") {
				t.Errorf("ringctl %q: %+v, want one line of error", args, r)
			}
		}
	}
}
