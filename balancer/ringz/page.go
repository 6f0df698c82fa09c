package ringz

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/grpchash/grpchash/internal/routing"
)

// These keep the page's size bounded whatever the channels hold.
const (
	maxSections    = 5
	maxWarnings    = 10
	maxConfigRunes = 10_000
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSSFile string

	// A browser hashes the style after making its line ends LF.
	pageCSS   = strings.ReplaceAll(pageCSSFile, "\r\n", "\n")
	styleHash = sha256.Sum256([]byte(pageCSS))

	contentSecurityPolicy = "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleHash[:]) +
		"'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(pageCSS) },
		"split":    strings.Split,
		"contains": strings.Contains,
		"pieces":   pieces,
		"percent":  percent,
		"nonzero":  nonzero,
		"count":    commas[uint64],
		"number":   commas[int],
	}).Parse(pageHTML))
)

type page struct {
	Time     time.Time
	JSONLink string
	Narrowed bool
	// Gone is the ID that was asked for, if no channel has it.
	Gone uint64
	// Every channel has a line in the index, and the first few have a section.
	Index    []*channel
	Sections []section

	query query
}

// A section is a channel as the page shows it.
type section struct {
	*channel
	Table   table
	Picture picture

	query query // the request's, narrowed to this channel
}

func newPage(rep document, q query) page {
	asJSON := q.lookupOn(q.channel)
	asJSON.json = true
	p := page{Time: rep.Time, JSONLink: asJSON.link(), Narrowed: q.channel != 0, Index: rep.Channels, query: q}
	if len(rep.Channels) == 0 {
		p.Gone = q.channel
	}
	for _, c := range rep.Channels[:min(len(rep.Channels), maxSections)] {
		q.channel = c.ID
		p.Sections = append(p.Sections, section{
			channel: c,
			Table:   newTable(c, q),
			Picture: newPicture(c),
			query:   q,
		})
	}
	return p
}

// ChannelLink leads to a channel, or with zero to all, and keeps the lookup.
func (p page) ChannelLink(id uint64) string { return p.query.lookupOn(id).link() }

func (s section) ChannelLink(id uint64) string { return s.query.lookupOn(id).link() }

// Tone is the class that colors the finding.
func (f finding) Tone() string {
	switch {
	case f.Cause == causeNone:
		return "good"
	case f.Cause == causeTooFewCalls || f.Over:
		return "quiet"
	case f.rank() == rankFailsCalls:
		return "bad"
	default:
		return "warn"
	}
}

func (s section) FirstWarnings() []text { return s.Warnings[:min(len(s.Warnings), maxWarnings)] }

func (s section) ConfigJSON() (string, error) {
	indented, err := json.MarshalIndent(s.Config, "", "  ")
	return clip(string(indented), maxConfigRunes), err
}

// The links and forms below keep what the request asked of the other half of
// the page, so that a lookup and a filter do not undo each other.

func (s section) KeyLink(k hotKey) string {
	return s.query.linkWith(func(q *query) { q.key, q.method, q.shard = &k.Key, k.Method, k.shard }) + s.query.lookupAnchor()
}

func (s section) StateLink(state string) string {
	return s.query.linkWith(func(q *query) { q.state, q.find, q.page = state, "", 1 }) + s.query.tableAnchor()
}

// A mention is a backend that the lookup names, with a link to its row.
type mention struct {
	backend
	Link string
}

// Mentions returns no more than a page of the table has.
func (s section) Mentions(ids []text) (mentions []mention) {
	for _, id := range ids[:min(len(ids), rowsPerPage)] {
		link := s.query.linkWith(func(q *query) {
			q.find, q.state, q.byName, q.page = id[:min(len(id), maxParameterBytes)], "", true, 1
		})
		mentions = append(mentions, mention{s.backendNamed(id), link + s.query.tableAnchor()})
	}
	return mentions
}

func (s section) LookupFields() []field {
	return s.query.fieldsExcept("key", "method", "tenant", "size")
}

func (s section) LookupAnchor() string { return s.query.lookupAnchor() }

func (s section) TableAnchor() string { return s.query.tableAnchor() }

func (s section) FindFields() []field { return s.query.fieldsExcept("find", "page") }

// HasPolicy is false while the resolver has never given a list.
func (s section) HasPolicy() bool { return s.fleet != nil }

// Ago says how long before the report something happened.
func (c *channel) Ago(t time.Time) string {
	if age := c.now.Sub(t).Round(time.Second); age > 0 {
		return age.String() + " ago"
	}
	return "just now"
}

// Since says how long a window that began at t has run.
func (c *channel) Since(t time.Time) time.Duration {
	return max(c.now.Sub(t).Round(time.Second), time.Second)
}

// Methods lists what the lookup box offers: the config's entries, and the
// method last asked for.
func (s section) Methods() []text {
	var names []text
	for _, rule := range s.fleet.Rules[1:] {
		names = append(names, text(rule.Name))
	}
	if l := s.Lookup; l != nil && l.Method.Typed() != "" && !slices.Contains(names, l.Method) {
		names = append(names, l.Method)
	}
	return names
}

// Settings returns the top level's.
func (s section) Settings() *routing.Rule { return s.fleet.Default }

// Zone is the client's.
func (s section) Zone() text { return text(s.fleet.Default.Zone) }

// HasMethods reports whether some methods have settings of their own.
func (s section) HasMethods() bool { return len(s.fleet.Rules) > 1 }

// SeveralOwners reports whether some method gives a key more than one owner.
func (s section) SeveralOwners() bool { return s.fleet.MostOwners > 1 }

// Padded reports whether the key may have been pasted with a stray space.
func (l *lookup) Padded() bool { return strings.TrimSpace(string(l.Key)) != string(l.Key) }

// Escaped reports whether the key may have been copied, escapes and all, from this page.
func (l *lookup) Escaped() bool { return strings.Contains(string(l.Key), `\`) }
