package file

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
	"github.com/grpchash/grpchash/resolver/attr"
)

// These tests use real files and a fake clock, so their sleeps take no time.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	promisedDelay = 2 * time.Second
	// listFile is the file under test, in the directory that inTempDir makes.
	listFile = "backends"
)

func inTempDir(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Chdir(t.TempDir())
	synctest.Test(t, test)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testkit.Must(t, os.WriteFile(path, []byte(content), 0o644))
}

func follow(t *testing.T) *watchtest.Recorder {
	t.Helper()
	cc, _ := watchtest.Build(t, NewBuilder(), "file:"+listFile)
	return cc
}

// wantLists checks, after d, every list that the channel has had.
func wantLists(t *testing.T, cc *watchtest.Recorder, d time.Duration, want ...string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := cc.Lists(); !slices.Equal(got, want) {
		t.Fatalf("lists = %q; want %q (errors: %v)", got, want, cc.Errors())
	}
}

func wantLastError(t *testing.T, cc *watchtest.Recorder, want string) {
	t.Helper()
	if errs := cc.Errors(); len(errs) == 0 || !strings.Contains(errs[len(errs)-1].Error(), want) {
		t.Fatalf("errors = %v; want the last to contain %q", errs, want)
	}
}

func TestZoneAndStatusReachTheChannel(t *testing.T) {
	inTempDir(t, func(t *testing.T) {
		write(t, listFile, "a:1\nb:1 zone=east status=draining\nc:1 status=down\nname=d weight=2 zone=west status=down")
		cc := follow(t)
		// A backend that is down has an identity and no address.
		const list = "a:1, b:1, name=c:1, name=d weight=2"
		wantLists(t, cc, promisedDelay, list)
		write(t, listFile, "a:1 zone=north status=joining\nb:1 zone=east\nc:1 status=down\nname=d weight=2 zone=west status=down")
		wantLists(t, cc, promisedDelay, list, list)

		var got []string
		for _, state := range cc.States() {
			for _, e := range state.Endpoints {
				got = append(got, attr.ZoneOf(e)+"/"+attr.StatusOf(e).String())
			}
		}
		want := []string{"/serving", "east/draining", "/down", "west/down", "north/joining", "east/serving", "/down", "west/down"}
		if !slices.Equal(got, want) {
			t.Errorf("zones and statuses are %q; want %q", got, want)
		}
	})
}

func TestFirstRead(t *testing.T) {
	for name, tt := range map[string]struct{ age, wait time.Duration }{
		"an old file is served at once": {time.Minute, 0},
		"a new file is read twice":      {0, pollInterval},
		"a file dated in the future":    {-time.Hour, pollInterval},
	} {
		t.Run(name, func(t *testing.T) {
			inTempDir(t, func(t *testing.T) {
				write(t, listFile, "b:1 name=x weight=2\na:1\n")
				testkit.Must(t, os.Chtimes(listFile, time.Time{}, time.Now().Add(-tt.age)))
				wantLists(t, follow(t), tt.wait, "b:1 name=x weight=2, a:1")
			})
		})
	}
}

func TestFirstReadWaitsForAWriter(t *testing.T) {
	inTempDir(t, func(t *testing.T) {
		write(t, listFile, "a:50")
		testkit.Must(t, os.Chtimes(listFile, time.Time{}, time.Now()))
		cc := follow(t)
		wantLists(t, cc, pollInterval/2)
		write(t, listFile, "a:50051")
		wantLists(t, cc, promisedDelay, "a:50051")
	})
}

func TestFollowsChanges(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, content string){
		"edit in place": func(t *testing.T, content string) { write(t, listFile, content) },
		"edit that keeps size and time": func(t *testing.T, content string) {
			write(t, listFile, content)
			testkit.Must(t, os.Chtimes(listFile, time.Time{}, time.Unix(1, 0)))
		},
		"rename": func(t *testing.T, content string) {
			write(t, "new", content)
			testkit.Must(t, os.Rename("new", listFile))
		},
		"ConfigMap swap": swapAsKubeletDoes,
	} {
		t.Run(name, func(t *testing.T) {
			inTempDir(t, func(t *testing.T) {
				change(t, "a:1")
				cc := follow(t)
				want := []string{"a:1"}
				wantLists(t, cc, promisedDelay, want...)
				for _, content := range []string{"b:1", "b:1 weight=2", "b:1 name=x", "a:1"} {
					change(t, content)
					want = append(want, content)
					wantLists(t, cc, promisedDelay, want...)
				}
				if errs := cc.Errors(); len(errs) > 0 {
					t.Errorf("errors = %v; want none", errs)
				}
			})
		})
	}
}

// swapAsKubeletDoes leaves the file's own link alone, and repoints the link to
// the directory that holds it.
func swapAsKubeletDoes(t *testing.T, content string) {
	dir := time.Now().Format("..15_04_05")
	write(t, filepath.Join(dir, listFile), content)
	if err := os.Symlink(dir, "..data_tmp"); err != nil {
		t.Skipf("cannot make symbolic links: %v", err)
	}
	old, err := os.Readlink("..data")
	if err != nil {
		testkit.Must(t, os.Symlink(filepath.Join("..data", listFile), listFile))
	}
	testkit.Must(t, os.Rename("..data_tmp", "..data"))
	testkit.Must(t, os.RemoveAll(old))
}

func TestLastGoodListOutlivesABadFile(t *testing.T) {
	for want, spoil := range map[string]func(t *testing.T){
		`file: "backends": line 2: weight is "0"`: func(t *testing.T) { write(t, listFile, "b:1\nc:1 weight=0") },
		"lists no backend":                        func(t *testing.T) { write(t, listFile, "") },
		"over the limit of 4 MiB":                 func(t *testing.T) { write(t, listFile, "b:1"); testkit.Must(t, os.Truncate(listFile, maxFileSize+1)) },
		"open backends":                           func(*testing.T) {},
		"not a regular file":                      func(t *testing.T) { testkit.Must(t, os.Mkdir(listFile, 0o755)) },
	} {
		t.Run(want, func(t *testing.T) {
			inTempDir(t, func(t *testing.T) {
				write(t, listFile, "a:1")
				cc := follow(t)
				wantLists(t, cc, promisedDelay, "a:1")

				testkit.Must(t, os.Remove(listFile))
				spoil(t)
				// Long enough for the backoff to reach its ceiling.
				wantLists(t, cc, 5*time.Second, "a:1")
				wantLastError(t, cc, want)

				testkit.Must(t, os.RemoveAll(listFile))
				write(t, listFile, "d:1")
				wantLists(t, cc, promisedDelay, "a:1", "d:1")
			})
		})
	}
}

func TestFileOfTheLargestSizeIsRead(t *testing.T) {
	inTempDir(t, func(t *testing.T) {
		write(t, listFile, "#"+strings.Repeat("-", maxFileSize-len("#\na:1"))+"\na:1")
		wantLists(t, follow(t), pollInterval, "a:1")
	})
}

func TestHalfWrittenFileIsNeverServed(t *testing.T) {
	const whole = "a:50051\nb:50051 weight=25\n"
	for name, before := range map[string][]string{"replacing a list": {"old:1"}, "appearing late": nil} {
		t.Run(name, func(t *testing.T) {
			inTempDir(t, func(t *testing.T) {
				for _, content := range before {
					write(t, listFile, content)
				}
				cc := follow(t)
				wantLists(t, cc, promisedDelay, before...)
				reported := len(cc.Errors())
				// The writer stalls after every byte: in a port, in a weight, at a line's end.
				for n := range len(whole) {
					write(t, listFile, whole[:n])
					wantLists(t, cc, settleTime-10*time.Millisecond, before...)
				}
				write(t, listFile, whole)
				wantLists(t, cc, promisedDelay, append(before, "a:50051, b:50051 weight=25")...)
				if errs := cc.Errors()[reported:]; len(errs) > 0 {
					t.Errorf("errors while the file was being written: %v", errs)
				}
			})
		})
	}
}

func TestFileThatNeverRestsIsReported(t *testing.T) {
	inTempDir(t, func(t *testing.T) {
		write(t, listFile, "a:1")
		cc := follow(t)
		wantLists(t, cc, promisedDelay, "a:1")
		for start := time.Now(); time.Since(start) < restlessTime+promisedDelay; {
			write(t, listFile, "b:1 # written "+time.Now().String())
			wantLists(t, cc, settleTime/2, "a:1")
		}
		wantLastError(t, cc, "keeps changing")
		wantLists(t, cc, promisedDelay-settleTime/2, "a:1", "b:1")
	})
}

func TestCloseDoesNotWaitForAFileToSettle(t *testing.T) {
	inTempDir(t, func(t *testing.T) {
		cc, r := watchtest.Build(t, NewBuilder(), "file:"+listFile)
		synctest.Wait()
		write(t, listFile, "a:1")
		wantLists(t, cc, settleTime/2)
		start := time.Now()
		r.Close()
		if waited := time.Since(start); waited != 0 {
			t.Errorf("Close waited %v", waited)
		}
		wantLists(t, cc, promisedDelay)
	})
}
