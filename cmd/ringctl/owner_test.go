package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/dubbo"
	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/vectors"
)

// columns returns the tab-separated fields of each line of output.
func columns(output string) (rows [][]string) {
	for line := range strings.Lines(output) {
		rows = append(rows, strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
	}
	return rows
}

func TestOwnerAgreesWithDubbo(t *testing.T) {
	checked := 0
	for _, c := range vectors.Load(t).Cases {
		indices, err := dubbo.AppendIndices(nil, c.HashArguments)
		testkit.Must(t, err)
		lines := slices.Clone(c.Addresses)
		for i, address := range lines {
			// Dubbo may hash an IPv6 address with no brackets, which only a name can spell.
			if hostport.Check(address) != nil {
				lines[i] = fmt.Sprintf("127.0.0.1:%d name=%s", 1+i, address)
			}
		}
		args := []string{"owner", writeFile(t, lines...), "--replicas", strconv.Itoa(c.HashNodes), "--"}
		for _, pick := range c.Picks {
			var key strings.Builder
			for _, i := range indices {
				if 0 <= i && i < len(pick.Args) {
					key.WriteString(pick.Args[i])
				}
			}
			args = append(args, key.String())
		}
		rows := columns(succeed(t, "", args...).stdout)
		if len(rows) != len(c.Picks) {
			t.Fatalf("%s: %d lines for %d keys", c.Name, len(rows), len(c.Picks))
		}
		for i, pick := range c.Picks {
			checked++
			if rows[i][1] != pick.Address {
				t.Errorf("%s: printed %q, but Dubbo chose %s", c.Name, rows[i], pick.Address)
			}
		}
	}
	if checked != 3420 {
		t.Errorf("checked %d picks, want all 3420", checked)
	}
}

func TestOwnerAgreesWithALiveChannel(t *testing.T) {
	for config, c := range map[string]struct {
		flags  []string
		owners int
	}{
		`{}`:                                 {nil, 1},
		`{"replicas":42,"keyHash":"xxhash"}`: {[]string{"--replicas=42", "--key-hash=xxhash"}, 1},
		`{"placement":"even"}`:               {[]string{"--placement=even"}, 1},
		`{"owners":2}`:                       {[]string{"--owners=2"}, 2},
		`{"owners":3,"placement":"even"}`:    {[]string{"--owners=3", "--placement=even"}, 3},
	} {
		t.Run(config, func(t *testing.T) {
			servers := testkit.StartServers(t, 4)
			path := writeFile(t, servers[0].Addr+" name=cache-0 weight=3 zone=a", servers[1].Addr+" weight=2 zone=a",
				servers[2].Addr+" zone=b", servers[3].Addr+" zone=b")
			addressOf := strings.NewReplacer("cache-0", servers[0].Addr).Replace
			keys := testkit.Keys(200)
			printed := succeed(t, strings.Join(keys, "\n"), append([]string{"owner", path, "--successors=1"}, c.flags...)...).stdout
			rows := columns(printed)
			if len(rows) != len(keys) {
				t.Fatalf("%d lines for %d keys", len(rows), len(keys))
			}

			conn := testkit.Dial(t, "file:"+path, testkit.ServiceConfig(config), consistenthash.DialOptions()...)
			agree := func(dead string) func() error {
				return func() error {
					routes, err := testkit.Routes(t.Context(), conn, keys)
					if err != nil {
						return err
					}
					for _, row := range columns(addressOf(printed)) {
						want := row[1 : 1+c.owners]
						if slices.Equal(want, []string{dead}) {
							want = row[2:]
						}
						if !slices.Contains(want, routes[row[0]]) {
							return fmt.Errorf("printed %q, but the call reached %s", row, routes[row[0]])
						}
					}
					return nil
				}
			}
			testkit.Eventually(t, "calls reaching owners", agree(""))

			view, err := consistenthash.ViewOf(t.Context(), conn)
			testkit.Must(t, err)
			for _, row := range rows {
				if want := slices.Collect(view.Order(row[0]))[:c.owners+1]; !slices.Equal(row[1:], want) {
					t.Fatalf("printed %q, but the channel's order starts %q", row, want)
				}
			}
			shares := report[sharesReport](t, "", append([]string{"shares", path}, c.flags...)...)
			if want := consistenthash.Snapshots()[0].Fingerprint; shares.Fingerprint != want {
				t.Errorf("fingerprint %s, but the channel has %s", shares.Fingerprint, want)
			}
			if fromPage := succeed(t, strings.Join(keys, "\n"), "owner", servePage(t), "--successors=1").stdout; fromPage != printed {
				t.Errorf("with the channel's page and no flags, printed\n%s\nwant\n%s", fromPage, printed)
			}

			servers[0].Kill()
			testkit.Eventually(t, "calls reaching successors", agree(servers[0].Addr))
		})
	}
}

func TestOwnerAnswersBeforeInputEnds(t *testing.T) {
	stdin, keys := io.Pipe()
	answers, stdout := io.Pipe()
	watchdog := time.AfterFunc(testkit.Patience, func() { _ = answers.Close() })
	defer watchdog.Stop()
	status := make(chan int, 1)
	go func() { status <- run([]string{"owner", threeBackends, "-"}, stdin, stdout, io.Discard) }()

	lines := bufio.NewReader(answers)
	for _, step := range [][2]string{{"a\n", "a"}, {"b\r", "b"}, {"\nc\nunfini", "c"}, {"shed\r\n", "unfinished"}} {
		_, _ = io.WriteString(keys, step[0])
		if line, err := lines.ReadString('\n'); !strings.HasPrefix(line, step[1]+"\t") {
			t.Errorf("after typing %q, read %q, %v", step[0], line, err)
			break
		}
	}
	_ = keys.Close()
	if got := <-status; got != statusOK {
		t.Errorf("status %d", got)
	}
}

// endlessKeys is like the output of yes.
type endlessKeys struct{}

func (endlessKeys) Read(p []byte) (int, error) { return copy(p, "key\n"), nil }

func TestOwnerStopsWhenOutputFails(t *testing.T) {
	reader, stdout := io.Pipe()
	_ = reader.Close()
	var stderr strings.Builder
	if status := run([]string{"owner", threeBackends}, endlessKeys{}, stdout, &stderr); status != statusFailed {
		t.Errorf("status %d, want %d", status, statusFailed)
	}
	wantText(t, stderr.String(), io.ErrClosedPipe.Error())
}

func TestOwnerLeavesQuietlyWhenItsPipeCloses(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGPIPE")
	}
	var stderr strings.Builder
	program := exec.CommandContext(t.Context(), os.Args[0], "owner", threeBackends)
	program.Env, program.Stdin, program.Stderr = append(os.Environ(), asProgram+"=1"), endlessKeys{}, &stderr
	stdout, err := program.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, program.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	_ = stdout.Close()
	if err := program.Wait(); err == nil || stderr.Len() > 0 || !strings.HasPrefix(line, "key\t") {
		t.Errorf("printed %q and %q, and ended with %v", line, stderr.String(), err)
	}
}

func TestOwnerWarnsOfAPaddedArgument(t *testing.T) {
	wantText(t, ringctl("", "owner", threeBackends, "alice", "bob\r").stderr, `hashed as they are; the first is "bob\r"`)
}
