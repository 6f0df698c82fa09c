package file

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestGluedLinesAreNamed(t *testing.T) {
	const first = "10.0.0.9:50051 name=other zone=west\n"
	lastLines := []string{
		"10.0.0.1:50051", "cache.example:50051", "[2001:db8::1]:50051", "10.0.0.1:50051, 10.0.0.3:50051", "10.0.0.1:50051 ",
		"10.0.0.1:50051 name=cache-0", "10.0.0.1:50051 name=cache-1", "10.0.0.1:50051 name=cache-12", "10.0.0.1:50051 name=café",
		"10.0.0.1:50051 name=1", "10.0.0.1:50051 name=10.0.0.7:50051", "10.0.0.1:50051 name=old.example:50051",
		"10.0.0.1:50051 zone=east", "10.0.0.1:50051 zone=us-east-1", "10.0.0.1:50051 weight=2", "10.0.0.1:50051 status=joining",
		"status=down name=gone",
	}
	appended := []string{
		"10.0.0.2:50051", "192.0.2.2:443", "[2001:db8::2]:50051", "new.example:50051", "10.0.0.2:50051, 10.0.0.4:50051",
		"10.0.0.2:50051 name=new", "10.0.0.2:50051 weight=3 # new", "new.example:50051 status=joining", "name=new status=down",
	}
	for _, last := range lastLines {
		for _, next := range appended {
			if last == "10.0.0.1:50051 " && next == "name=new status=down" {
				continue // That is one good line, to any reader.
			}
			_, warnings, err := parse([]byte(first + last + next + "\n"))
			if said := fmt.Sprint(warnings, err); !strings.Contains(said, "line 2: ") || !strings.Contains(said, gluedCause) {
				t.Errorf("%q after %q gave %s", next, last, said)
			}
		}
	}
}

func TestGlueIsRefusedOnlyWhereItIsEvident(t *testing.T) {
	for content, want := range map[string]suspicion{
		"10.0.0.1:50051 name=cache-010.0.0.2:50051":              evident,
		"10.0.0.1:50051 name=cache-110.0.0.2:50051":              evident,
		"10.0.0.1:50051 zone=east10.0.0.2:50051 weight=2":        evident,
		"10.0.0.1:50051 name=cache-0[2001:db8::2]:50051":         evident,
		"a:1 name=a.test:50051\nb:1 name=b.test:50051c.test:443": evident,

		"10.0.0.1:50051 name=cache-0new.example:50051":              possible,
		"10.0.0.1:50051 name=node-10.0.0.2:50051":                   possible,
		"a:1 name=node10.0.0.1:50051\nb:1 name=node10.0.0.2:50051":  possible,
		"a:1 # the old one10.0.0.2:50051 weight=2":                  possible,
		"a:1\n# end of the list10.0.0.2:50051":                      possible,
		"10.0.0.1:50051 name=10.0.0.2:50051":                        unlikely,
		"10.0.0.1:50051 name=[2001:db8::2]:50051":                   unlikely,
		"10.0.0.1:50051 name=node10.0.0.1:50051":                    unlikely,
		"a:1 name=cache-0.cache:50051\nb:1 name=cache-1.cache:5005": unlikely,
		"a:1 name=tri://10.0.0.1:50051\nb:1 name=x@10.0.0.2:50051":  unlikely,
		"a:1 name=shard:1 zone=rack:2":                              unlikely,
		"a:1 name=cache-010.0.0.2:50051 # As written":               unlikely,
		"a:1 # was 10.0.0.2:50051\n#10.0.0.3:50051\n#b.test:50051":  unlikely,
	} {
		backends, warnings, err := parse([]byte(content + "\n"))
		got := unlikely
		if err != nil {
			got = evident
		} else if len(warnings) > 0 {
			got = possible
		}
		if got != want || got != unlikely && !strings.Contains(fmt.Sprint(warnings, err), gluedCause) {
			t.Errorf("%q gave %v, %q and %v", content, backends, warnings, err)
		}
	}
}

func TestOtherFaultsAreNotBlamedOnGlue(t *testing.T) {
	for _, content := range []string{"a:65536", "a:1 weight=1001", "a:1 name=x name=y", "a:1 status=drain", "10.0.0.256:1", "a:1,A:1"} {
		if _, _, err := parse([]byte(content)); err == nil || strings.Contains(err.Error(), gluedCause) {
			t.Errorf("%q gave %v", content, err)
		}
	}
}

func appendLine(t *testing.T, line string) {
	t.Helper()
	f, err := os.OpenFile(listFile, os.O_APPEND|os.O_WRONLY, 0)
	testkit.Must(t, err)
	defer f.Close()
	_, err = fmt.Fprintln(f, line)
	testkit.Must(t, err)
}

func TestAppendingToAnUnendedLineReachesTheChannel(t *testing.T) {
	const last = "10.0.0.1:50051 name=cache-0"
	inTempDir(t, func(t *testing.T) {
		write(t, listFile, last)
		cc := follow(t)
		wantLists(t, cc, promisedDelay, last)
		appendLine(t, "10.0.0.2:50051")
		wantLists(t, cc, promisedDelay, last)
		wantLastError(t, cc, `line 1: name "cache-010.0.0.2:50051" ends in an address; `+gluedCause)

		write(t, listFile, last)
		appendLine(t, "new.example:50051")
		wantLists(t, cc, promisedDelay, last, last+"new.example:50051")
		if got := resolverinfo.Get(cc.States()[1]).Warnings; len(got) != 1 || !strings.Contains(got[0], gluedCause) {
			t.Errorf("warnings = %q", got)
		}
	})
}
