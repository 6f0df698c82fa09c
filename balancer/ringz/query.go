package ringz

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/grpchash/grpchash/internal/routing"
)

// maxParameterBytes bounds what the page repeats in its links and forms.
const maxParameterBytes = 4096

// A query is what a request asks for.
type query struct {
	json    bool
	channel uint64 // zero for all
	key     *text  // nil for no lookup; the empty key can be looked up
	method  text
	shard   *routing.Shard // nil for the whole fleet

	// These choose the rows of the table of backends.
	find   text
	state  string // one of conditions, or empty for all
	byName bool
	page   int // from 1
}

func parseQuery(raw string) (query, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return query{}, fmt.Errorf("the query must be percent-encoded: %w", err)
	}
	get := func(name string) string { return strings.TrimSpace(values.Get(name)) }
	refuse := func(name, allowed string) (query, error) {
		return query{}, fmt.Errorf(`%s is "%s", and must be %s`, name, text(get(name)).Short(), allowed)
	}

	for _, name := range []string{"key", "method", "tenant", "find"} {
		if len(values.Get(name)) > maxParameterBytes {
			return refuse(name, fmt.Sprintf("at most %s bytes", commas(maxParameterBytes)))
		}
	}

	q := query{find: text(get("find")), state: strings.ToLower(get("state")), page: 1}
	switch strings.ToLower(get("format")) {
	case "json":
		q.json = true
	case "html", "":
	default:
		return refuse("format", `"html" or "json"`)
	}
	switch strings.ToLower(get("sort")) {
	case "name":
		q.byName = true
	case "load", "":
	default:
		return refuse("sort", `"load" or "name"`)
	}
	if q.state != "" && !slices.Contains(conditions, q.state) {
		return refuse("state", "one of "+strings.Join(conditions, ", "))
	}
	if channel := get("channel"); channel != "" {
		if q.channel, err = strconv.ParseUint(channel, 10, 64); err != nil || q.channel == 0 {
			return refuse("channel", "a channel's ID")
		}
	}
	if page := get("page"); page != "" {
		if q.page, err = strconv.Atoi(page); err != nil || q.page < 1 {
			return refuse("page", "a number from 1")
		}
	}
	if method := get("method"); method != "" {
		q.method = text("/" + strings.TrimPrefix(method, "/"))
	}
	if values.Has("key") {
		// Not trimmed: a space is part of a key.
		q.key = new(text(values.Get("key")))
	}
	if tenant := values.Get("tenant"); tenant != "" {
		// The lookup says why a size is out of range, as a call's error would.
		size, err := strconv.Atoi(cmp.Or(get("size"), "0"))
		if err != nil {
			return refuse("size", "the number of backends in the tenant's shard")
		}
		q.shard = &routing.Shard{Tenant: tenant, Size: size}
		q.key = cmp.Or(q.key, new(text))
	}
	return q, nil
}

// link returns a URL that is only a query, so that it works under any path.
func (q query) link() string { return "?" + q.values().Encode() }

// lookupOn returns a query for the same lookup, and nothing else, on a channel.
func (q query) lookupOn(channel uint64) query {
	return query{channel: channel, key: q.key, method: q.method, shard: q.shard}
}

// linkWith returns the link to a changed copy of q.
func (q query) linkWith(change func(*query)) string {
	change(&q)
	return q.link()
}

// A link or form ends with one of these, so that a small screen shows its result and not the top of the page.

func (q query) lookupAnchor() string { return fmt.Sprint("#lookup-", q.channel) }

func (q query) tableAnchor() string { return fmt.Sprint("#backends-", q.channel) }

// A field is a form's hidden input.
type field struct{ Name, Value string }

// fieldsExcept returns what a form must send again to keep the rest of the
// query. A value that a form would alter is left out.
func (q query) fieldsExcept(own ...string) (fields []field) {
	values := q.values()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if value := values.Get(name); !slices.Contains(own, name) && text(value).Typed() == value {
			fields = append(fields, field{name, value})
		}
	}
	return fields
}

func (q query) values() url.Values {
	values := url.Values{}
	if q.json {
		values.Set("format", "json")
	}
	if q.channel != 0 {
		values.Set("channel", strconv.FormatUint(q.channel, 10))
	}
	if q.key != nil {
		values.Set("key", string(*q.key))
	}
	if q.method != "" {
		values.Set("method", string(q.method))
	}
	if q.shard != nil {
		values.Set("tenant", q.shard.Tenant)
	}
	if q.shard != nil && q.shard.Size != 0 {
		values.Set("size", strconv.Itoa(q.shard.Size))
	}
	if q.find != "" {
		values.Set("find", string(q.find))
	}
	if q.state != "" {
		values.Set("state", q.state)
	}
	if q.byName {
		values.Set("sort", "name")
	}
	if q.page > 1 {
		values.Set("page", strconv.Itoa(q.page))
	}
	return values
}
