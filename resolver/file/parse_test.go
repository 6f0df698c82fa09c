package file

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/resolver/attr"
)

const clean = "192.0.2.1:1 name=café-0 weight=2\n[2001:db8::1]:2 weight=1000\ncache.example:3\n" +
	"192.0.2.4:4 zone=été-1 status=draining\n192.0.2.5:5 status=down\nname=gone-0 zone=été-1 status=down\nname=gone-1 status=down\n" +
	"192.0.2.8:8 status=joining\n"

var cleanBackends = []backend{
	{address: "192.0.2.1:1", name: "café-0", weight: 2},
	{address: "[2001:db8::1]:2", weight: 1000},
	{address: "cache.example:3"},
	{address: "192.0.2.4:4", zone: "été-1", status: attr.Draining},
	{address: "192.0.2.5:5", status: attr.Down},
	{name: "gone-0", zone: "été-1", status: attr.Down},
	{name: "gone-1", status: attr.Down},
	{address: "192.0.2.8:8", status: attr.Joining},
}

func utf16(order unicode.Endianness) string {
	text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	return text
}

var asSaved = map[string]string{
	"clean":               clean,
	"CRLF":                strings.ReplaceAll(clean, "\n", "\r\n"),
	"CR":                  strings.ReplaceAll(clean, "\n", "\r"),
	"byte-order mark":     "\ufeff" + clean,
	"joined files":        strings.ReplaceAll(clean, "\n", "\n\ufeff"),
	"UTF-16LE":            utf16(unicode.LittleEndian),
	"UTF-16BE":            utf16(unicode.BigEndian),
	"blank lines":         "\n \t\n" + strings.ReplaceAll(clean, "\n", "\n\n"),
	"tabs":                strings.ReplaceAll(clean, " ", "\t"),
	"stray spaces":        strings.NewReplacer(" ", "   ", "\n", "  \n ").Replace(clean),
	"no-break spaces":     strings.NewReplacer(" ", "\u00a0", "=", "\u00a0=").Replace(clean),
	"spaces around =":     strings.ReplaceAll(clean, "=", " = "),
	"letter case":         strings.NewReplacer("name", "Name", "weight", "WEIGHT", "zone", "Zone", "status=d", "STATUS=D").Replace(clean),
	"no final newline":    strings.TrimSuffix(clean, "\n"),
	"comments":            "# old:1\n" + strings.ReplaceAll(clean, "\n", " # weight=9\n"),
	"touching comments":   strings.ReplaceAll(clean, "\n", "#note\n"),
	"Latin-1 comment":     "# caf\xe9\n" + clean,
	"decomposed accent":   strings.ReplaceAll(clean, "é", "e\u0301"),
	"final commas":        strings.ReplaceAll(clean, "\n", ",\n , ,\n"),
	"explicit default":    strings.ReplaceAll(clean, ":3", ":3 status=serving"),
	"options turned over": strings.ReplaceAll(clean, "name=café-0 weight=2", "weight=2 name=café-0"),
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, content := range asSaved {
		if got, _, err := parse([]byte(content)); err != nil || !slices.Equal(got, cleanBackends) {
			t.Errorf("%s: parse = %v, %v; want %v", name, got, err, cleanBackends)
		}
	}
}

func TestCommasSeparateAddresses(t *testing.T) {
	want := []backend{{address: "a:1"}, {address: "[2001:db8::1]:2"}, {address: "192.0.2.3:3"}}
	for _, content := range []string{
		"a:1,[2001:db8::1]:2,192.0.2.3:3",
		" a:1 ,\t[2001:db8::1]:2,, 192.0.2.3:3, # zone=a\r\n",
		"a:1,\n[2001:db8::1]:2, 192.0.2.3:3",
	} {
		if got, _, err := parse([]byte(content)); err != nil || !slices.Equal(got, want) {
			t.Errorf("parse(%q) = %v, %v; want %v", content, got, err, want)
		}
	}
}

func TestOtherFormatsAreNamed(t *testing.T) {
	for format, contents := range map[string][]string{
		"JSON": {`["a:1", "b:1"]`, "[\n  \"a:1\"\n]", `[{"address": "a:1"}]`, `{"backends": ["a:1"]}`, "{\r\n}", "[]"},
		"YAML": {
			"backends:\n  - a:1", "# fleet\n---\n- a:1", "- a:1\n- b:1", "- address: a:1\n  weight: 2", "-\n  address: a:1",
			"cache-0: 192.0.2.1:1", "cache.0: 192.0.2.1:1", "backends: [a:1, b:1]", "[a:1, b:1]", `"backends":`,
		},
		"CSV": {
			"address,name,weight\na:1,x,2", "a:1,x,2", "a:1, x", "x,a:1", "192.0.2.1,50051", "a:1,,2", `"a:1","x"`,
			"address;name\na:1;x", "a:1;x;2", "sep=;\na:1;x", "address\tname", "a:1\tx\t2",
			"a:1;b:1", "a:1\tb:1", "Address\r\na:1",
		},
	} {
		for _, content := range contents {
			want := "looks like " + format + ", but the format is one backend a line, such as: 10.0.0.1:50051 name="
			if _, _, err := parse([]byte(content)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("parse(%q) gave %v; want %s", content, err, want)
			}
		}
	}
}

// faults maps content to the start of its error.
var faults = map[string]string{
	"":                               "the file lists no backend",
	"\ufeff# nobody\n\n":             "the file lists no backend",
	"a:1\r\n\r\n# c\r\nb\r\n":        `line 4: address "b" is not host:port`,
	"a:1\nb:":                        `line 2: address "b:" has port ""`,
	"a:65536":                        `line 1: address "a:65536" has port "65536"`,
	"name=x a:1":                     "line 1: the line does not begin with an address",
	"name=my cache status=down":      `line 1: unknown option "cache"`,
	"cache\tname=x":                  `line 1: address "cache" is not host:port`,
	"a:1,\tb:0":                      `line 1: address "b:0" has port "0"`,
	"name=x":                         "line 1: the line does not begin with an address",
	"name=x status=draining":         "line 1: the line does not begin with an address",
	"name=x status=joining":          "line 1: the line does not begin with an address",
	"zone=a status=down":             "line 1: the line does not begin with an address",
	"a:1\nname=a:1 status=down":      `line 2: "a:1" already names the backend on line 1`,
	"a:1,10.0.0.256:1":               `line 1: address "10.0.0.256:1" has host`,
	"192.0.2.1, 192.0.2.2":           `line 1: address "192.0.2.1" is not host:port`,
	"a:1,192.0.2.2,":                 `line 1: address "192.0.2.2" is not host:port`,
	"[::1]:1,[::2]":                  `line 1: address "[::2]" is not host:port`,
	"a:1:2":                          `line 1: address "a:1:2" is not host:port (it has ":2" after its port); for a weight, write a:1 weight=2`,
	"[::1]:1:2":                      `line 1: address "[::1]:1:2" is not host:port (it has ":2" after its port); for a weight, write [::1]:1 weight=2`,
	"a:1,A:1":                        `line 1: address "A:1" is already on line 1`,
	"a:1,b:1 zone=east":              "line 1: a line with commas takes only addresses",
	"a:1 weight=1,5":                 "line 1: a line with commas takes only addresses",
	"a:1 zone=":                      `line 1: zone "" has 0 bytes`,
	"a:1 zone='a'":                   `line 1: zone "'a'" contains '\''`,
	"a:1 zone=a zone=a":              "line 1: zone is given twice",
	"a:1 zone=a\nb:1 zone=A":         `line 2: zone "A" differs from the earlier "a" only in letter case`,
	"a:1 status=drain":               `line 1: status is "drain"; want serving, joining, draining or down`,
	"a:1 status=serving status=down": "line 1: status is given twice",
	"a\x00:\x001\x00":                "line 1: there are NUL bytes or bytes that are not UTF-8",
	"10.0.0.256:1":                   `line 1: address "10.0.0.256:1" has host "10.0.0.256", which is neither`,
	"10.0.1:1":                       `line 1: address "10.0.1:1" has host`,
	"010.0.0.1:1":                    `line 1: address "010.0.0.1:1" has host`,
	"a..b:1":                         `line 1: address "a..b:1" has host`,
	"-a:1":                           `line 1: address "-a:1" has host`,
	"a:01":                           `line 1: address "a:01" has port "01"`,
	"a:1\n\x00\x00":                  "line 2: there are NUL bytes",
	"a:1 b:1":                        `line 1: unknown option "b:1"`,
	"a:1 rack=east":                  `line 1: unknown option "rack=east"`,
	"a:1 weight=0":                   `line 1: weight is "0"; want a whole number from 1 to 1000`,
	"a:1 weight=1001":                `line 1: weight is "1001"`,
	"a:1 weight=-1":                  `line 1: weight is "-1"`,
	"a:1 weight=1.5":                 `line 1: weight is "1.5"`,
	"a:1 weight":                     `line 1: weight is ""`,
	"a:1 weight=1 Weight=2":          "line 1: weight is given twice",
	"a:1 name=x name=y":              "line 1: name is given twice",
	"a:1 name=":                      `line 1: name "" has 0 bytes`,
	"a:1 name= weight=2":             `line 1: name "weight=2" contains '='`,
	"a:1 name=x, weight=2":           "line 1: a line with commas takes only addresses",
	`a:1 name="x"`:                   `line 1: name "\"x\"" contains '"'`,
	"a:1 name=x\u200b":               `line 1: name "x\u200b" contains '\u200b'`,
	"a:1 name=x\u3164":               `line 1: name "x\u3164" contains '\u3164'`,
	"a:1 name=x\ufe0f":               `line 1: name "x\ufe0f" contains '\ufe0f'`,
	"a:1 name=\x1b[0m":               `line 1: name "\x1b[0m" contains '\x1b'`,
	"a:1 name=caf\xe9":               "line 1: there are NUL bytes or bytes that are not UTF-8",
	"a:1\nb:1\nA:1 name=x":           `line 3: address "A:1" is already on line 1`,
	"a:1 name=x\nb:1 name=x":         `line 2: "x" already names the backend on line 1`,
	"a:1\nb:1 name=a:1":              `line 2: "a:1" already names the backend on line 1`,
}

func TestFaultsGiveTheirLineAndCause(t *testing.T) {
	for content, want := range faults {
		if _, _, err := parse([]byte(content)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("parse(%q) gave %v; want %s", content, err, want)
		}
	}
}

func TestLongTextIsRefusedAndNotRepeated(t *testing.T) {
	for _, start := range []string{"", "a:1 ", "a:1 name=", "a:1 weight=", "a:1 zone=", "a:1 status=", "- ", "a:1,"} {
		if _, _, err := parse([]byte(start + strings.Repeat("x", 10_000))); err == nil || len(err.Error()) > 200 {
			t.Errorf("long text after %q gave %.300v; want a short error", start, err)
		}
	}
}

func TestBackendLimit(t *testing.T) {
	var content []byte
	for i := range ring.MaxMembers {
		content = fmt.Appendf(content, "h%d:1\n", i)
	}
	const want = "line 20001: too many backends; the limit is 20000"
	if _, _, err := parse(append(content, "extra:1"...)); err == nil || err.Error() != want {
		t.Errorf("parse gave %v; want %s", err, want)
	}
}

// FuzzParse checks that whatever is accepted makes a ring, and reads the same
// when it is written out cleanly.
func FuzzParse(f *testing.F) {
	for _, content := range asSaved {
		f.Add([]byte(content))
	}
	for content := range faults {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		backends, _, err := parse(content)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
				t.Fatalf("error %q has a control character", err)
			}
			return
		}
		var rewritten []byte
		var members []ring.Member
		for _, b := range backends {
			rewritten = fmt.Appendf(rewritten, "\n%s", b.address)
			id := b.address
			if b.name != "" {
				id, rewritten = b.name, fmt.Appendf(rewritten, " name=%s", b.name)
			}
			if b.weight != 0 {
				rewritten = fmt.Appendf(rewritten, " weight=%d", b.weight)
			}
			if b.zone != "" {
				rewritten = fmt.Appendf(rewritten, " zone=%s", b.zone)
			}
			rewritten = fmt.Appendf(rewritten, " status=%v # %s", b.status, asWritten)
			members = append(members, ring.Member{ID: id, Weight: int(b.weight)})
		}
		if _, err := ring.New(members, ring.MinReplicas); err != nil {
			t.Fatalf("%v makes no ring: %v", backends, err)
		}
		if again, _, err := parse(rewritten); !slices.Equal(again, backends) {
			t.Fatalf("%q gave %v, %v; want %v", rewritten, again, err, backends)
		}
	})
}
