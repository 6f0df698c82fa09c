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
		"percent":  percent,
		"fraction": fraction,
		"count":    commas[uint64],
		"number":   commas[int],
	}).Parse(pageHTML))
)

type page struct {
	Time     time.Time
	JSONLink string
	Narrowed bool
	// Every channel has a line in the index, and the first few have a section.
	Index    []*channel
	Sections []section
}

// A section is a channel as the page shows it.
type section struct {
	*channel
	Table   table
	Picture picture
	Window  time.Duration
}

func newPage(rep report, q query) page {
	asJSON := query{json: true, channel: q.channel, key: q.key, method: q.method}
	p := page{Time: rep.Time, JSONLink: asJSON.link(), Narrowed: q.channel != 0, Index: rep.Channels}
	for _, c := range rep.Channels[:min(len(rep.Channels), maxSections)] {
		p.Sections = append(p.Sections, section{
			channel: c,
			Table:   newTable(c, q),
			Picture: newPicture(c),
			Window:  rep.Time.Sub(c.RecentSince).Round(time.Second),
		})
	}
	return p
}

// Tone is the class that colors the diagnosis.
func (d diagnosis) Tone() string {
	switch d.Cause {
	case causeNone:
		return "good"
	case causeTooFewCalls:
		return "quiet"
	case causeUnavailable, causeBadKey:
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

func (s section) KeyLink(key text) string { return query{channel: s.ID, key: &key}.link() }

// Methods lists what the lookup box offers: the config's entries, and the
// method last asked for.
func (s section) Methods() []text {
	var names []text
	for _, m := range s.snapshot.Config.Methods {
		names = append(names, text(m.Name))
	}
	if l := s.Lookup; l != nil && l.Method.Typed() != "" && !slices.Contains(names, l.Method) {
		names = append(names, l.Method)
	}
	return names
}

// Padded reports whether the key may have been pasted with a stray space.
func (l *lookup) Padded() bool { return strings.TrimSpace(string(l.Key)) != string(l.Key) }

// Escaped reports whether the key may have been copied, escapes and all, from this page.
func (l *lookup) Escaped() bool { return strings.Contains(string(l.Key), `\`) }
