package main

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
)

type ownerCommand struct {
	Target     string   `arg:"" help:"A target, the path of a backend file, or the URL of a ringz page."`
	Keys       []string `arg:"" name:"key" optional:"" sep:"none" help:"Keys to look up. With none, or only -, they come from standard input."`
	Successors *int     `placeholder:"N" help:"Also print the next N backends that each key would fail over to (default: none, or all of a shard)."`
	Tenant     *string  `and:"shard" placeholder:"NAME" help:"Look keys up in this tenant's shard. With no key, not even -, print the shard."`
	ShardSize  *int     `and:"shard" placeholder:"N" help:"The size of the tenant's shard, as given to WithShard."`
}

func (*ownerCommand) Help() string {
	return `Each line is the key, its owners and any successors, with tabs between them. An owner that is draining or
down is still the owner, and draws a warning. If backends that are joining or draining will change a key's owners,
the line ends with "next:" and its next owners. With --json a line is one object. A call's key is its chosen
arguments with nothing between them. Put -- before keys that start with a dash.

Standard input has one key a line, of up to 1 MiB. Empty lines are skipped, and spaces are part of a key. A key that
a terminal would not show faithfully is printed as a quoted Go string.

Examples:

    ringctl owner static:///10.0.0.1:50051,10.0.0.2:50051 alice bob
    ringctl owner backends.txt --successors=2 < keys.txt
    ringctl owner backends.txt --owners=3 alice
    ringctl owner backends.txt --tenant=acme --shard-size=4 alice
    ringctl owner http://127.0.0.1:6060/debug/ringz alice
    ringctl owner backends.txt -- -42`
}

func (c *ownerCommand) Validate() error {
	if c.Successors != nil && *c.Successors < 0 {
		return fmt.Errorf("--successors is %d; want 0 or more", *c.Successors)
	}
	return c.shard().Check(new(routing.Rule))
}

// shard returns nil for the whole fleet.
func (c *ownerCommand) shard() *routing.Shard {
	if c.Tenant == nil || c.ShardSize == nil {
		return nil
	}
	return &routing.Shard{Tenant: *c.Tenant, Size: *c.ShardSize}
}

func (c *ownerCommand) Run(o *options, con *console) error {
	f, err := loadFleet(c.Target, o.settings, o.Timeout, con.warn)
	if err != nil {
		return err
	}
	l, err := newLookup(f, c.shard(), c.Successors, con.warn)
	if err != nil {
		return err
	}
	if l.shard != nil && len(c.Keys) == 0 {
		record := l.shardRecord()
		if o.JSON {
			return writeJSON(con.out, record, false)
		}
		return writeLine(con.out, l.shard.Tenant, record.Shard, record.NextShard)
	}

	l.warnOfReach()
	answer := func(key string) error {
		record := l.ownerRecord(key)
		if o.JSON {
			record.setKey(key)
			return writeJSON(con.out, record, false)
		}
		return writeLine(con.out, key, record.order, record.NextOwners)
	}
	if len(c.Keys) == 0 || slices.Equal(c.Keys, []string{standardInput}) {
		return con.eachKey(flushingReader{con.in, con.out}, answer)
	}
	if slices.Contains(c.Keys, "") && !f.rule.HasOrder("") && !f.rule.IsRingHash() {
		con.warn(`an empty key has an owner only when onMissingKey is "hash"`)
	}
	if i := slices.IndexFunc(c.Keys, func(key string) bool { return key != "" && misleading(key) }); i >= 0 {
		con.warn(misleadingKeyWarning(c.Keys[i]))
	}
	for _, key := range c.Keys {
		if err := answer(key); err != nil {
			return err
		}
	}
	return nil
}

// writeLine writes a key or a tenant, its backends and, unless it is nil, next.
func writeLine(w *bufio.Writer, subject string, backends, next []string) error {
	line := appendFields(append(w.AvailableBuffer(), display(subject)...), backends)
	if next != nil {
		line = appendFields(append(line, "\tnext:"...), next)
	}
	_, err := w.Write(append(line, '\n'))
	return err
}

func appendFields(line []byte, fields []string) []byte {
	for _, field := range fields {
		line = append(append(line, '\t'), display(field)...)
	}
	return line
}

// A flushingReader sends the answers so far before it waits for more keys. A
// person sees each answer at once, and a file is still written in blocks.
type flushingReader struct {
	in  io.Reader
	out *bufio.Writer
}

func (r flushingReader) Read(p []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.in.Read(p)
}
