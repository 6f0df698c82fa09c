// Ringctl answers questions about the ring that the consistent_hash policy
// builds for a target. It asks the target's resolver and dials no backend.
//
//	ringctl owner TARGET [KEY...]   who owns each key
//	ringctl shares TARGET           how even the ring is
//	ringctl diff OLD NEW            what a change would move
//
// A target is a static, file, dnspoll or zookeeper target, the path of a
// backend file, or the URL of a running client's ringz page. Each command has a
// --help with examples.
package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// The exit statuses.
const (
	statusOK = iota
	statusFailed
	statusBadUsage
)

const description = `Show who owns a key, how even a consistent_hash ring is, and what a change would move. No
backend is dialled.

A target is the path of a backend file, or one of:

    static:///10.0.0.1:50051,10.0.0.2:50051
    file:///etc/cache/backends.txt
    dnspoll:///cache.example:50051
    zookeeper://zk1:2181/org.example.Greeter
    http://127.0.0.1:6060/debug/ringz

The last is a running client's ringz page, which gives that client's backends and settings. Add ?channel=ID if it
has several channels, and ?method=/pkg.Service/Method for one method's settings.

Examples:

    ringctl owner backends.txt alice bob
    ringctl shares backends.txt --balance=1.1
    ringctl diff backends.txt planned.txt
    ringctl diff backends.txt backends.txt --placement=ring_hash --new-placement=even`

type commandLine struct {
	options
	Owner  ownerCommand  `cmd:"" help:"Print the backend that owns each key."`
	Shares sharesCommand `cmd:"" help:"Show each backend's share of the keys."`
	Diff   diffCommand   `cmd:"" help:"Show which keys would move between two sets of backends."`
}

// options are the flags that every command takes.
type options struct {
	settings
	Timeout time.Duration `default:"10s" help:"How long to wait for a target's backends."`
	JSON    bool          `help:"Print JSON."`
}

func (o *options) check() error {
	if o.Timeout <= 0 {
		return fmt.Errorf("--timeout is %v; want more than zero", o.Timeout)
	}
	return o.settings.check()
}

// maxWarnings keeps warnings of one kind from flooding the terminal.
const maxWarnings = 10

// A console is a command's way in and out.
type console struct {
	in io.Reader
	// out remembers a failed write, so reports need not check each one.
	out      *bufio.Writer
	messages io.Writer
}

func (c *console) warn(message string) { c.say("warning", message) }

func (c *console) say(kind, message string) {
	fmt.Fprintf(c.messages, "ringctl: %s: %s\n", kind, display(message))
}

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	c := &console{in: stdin, out: bufio.NewWriterSize(stdout, 64<<10), messages: stderr}
	var line commandLine
	helped := false
	parser := kong.Must(&line,
		kong.Name("ringctl"), kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}),
		kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }),
		kong.KindMapper(reflect.String, kong.MapperFunc(decodeBytes)))

	command, err := parser.Parse(args)
	if helped {
		return statusOK
	}
	if err = cmp.Or(err, line.check()); err != nil {
		advice := "see ringctl --help"
		if slices.Contains(args, "owner") && strings.HasPrefix(err.Error(), "unknown flag") {
			advice = "put -- before keys that start with a dash, or " + advice
		}
		c.say("error", fmt.Sprintf("%v (%s)", err, advice))
		return statusBadUsage
	}
	err = command.Run(&line.options, c)
	if err = cmp.Or(c.out.Flush(), err); err != nil {
		c.say("error", err.Error())
		if several, ok := errors.AsType[severalChannelsError](err); ok {
			several.printChoices(stderr)
		}
		return statusFailed
	}
	return statusOK
}

// decodeBytes replaces kong's decoder of strings, which passes them through
// JSON and so changes keys and paths that are not UTF-8.
func decodeBytes(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err != nil {
		return err
	}
	text, ok := token.Value.(string)
	if !ok {
		return errors.New("expected text")
	}
	target.SetString(text)
	return nil
}
