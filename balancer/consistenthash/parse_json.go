package consistenthash

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/grpchash/grpchash/internal/dubbo"
)

// problems collects the first error and all warnings found in a config.
type problems struct {
	err      error
	warnings []string
}

func (p *problems) failf(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

func (p *problems) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

// An object is a JSON object whose fields are read one by one. encoding/json
// alone would silently drop snake_case fields and could not name unknown ones.
type object struct {
	*problems
	path   string           // such as "methods[2].", for messages
	unread map[string]field // by foldName
}

type field struct {
	spelling string
	value    json.RawMessage
}

func (p *problems) readObject(path string, text json.RawMessage) object {
	o := object{problems: p, path: path, unread: map[string]field{}}
	var values map[string]json.RawMessage
	if json.Unmarshal(text, &values) != nil {
		name := strings.TrimSuffix(path, ".")
		if name == "" {
			name = "the config"
		}
		p.failf("%s is %s; want a JSON object", name, excerpt(text))
	}
	for _, spelling := range slices.Sorted(maps.Keys(values)) {
		if string(values[spelling]) == "null" {
			continue
		}
		if other, ok := o.unread[foldName(spelling)]; ok {
			p.failf("%s%q and %q are the same field; set only one", path, other.spelling, spelling)
		}
		o.unread[foldName(spelling)] = field{spelling, values[spelling]}
	}
	return o
}

// foldName gives all spellings of a field one name.
func foldName(spelling string) string {
	switch name := strings.ToLower(strings.ReplaceAll(spelling, "_", "")); name {
	case "hash.nodes":
		return "replicas"
	case "hash.arguments":
		return "arguments"
	default:
		return name
	}
}

// A parser's error says what is allowed.
type parser[T any] func(json.RawMessage) (T, error)

// read returns the named field of o, or the zero value if it is unset or bad.
func read[T any](o object, name string, parse parser[T]) (value T) {
	f, ok := o.unread[foldName(name)]
	if !ok {
		return value
	}
	delete(o.unread, foldName(name))
	value, err := parse(f.value)
	if err != nil {
		o.failf("%s%s is %s; %v", o.path, f.spelling, excerpt(f.value), err)
	}
	return value
}

// warnOfUnread only warns, because gRFC A21 has unknown fields ignored.
func (o object) warnOfUnread() {
	for _, name := range slices.Sorted(maps.Keys(o.unread)) {
		o.warnf("unknown config field %.80q is ignored", o.path+o.unread[name].spelling)
	}
}

func excerpt(text json.RawMessage) string {
	const limit = 80
	if len(text) > limit {
		return strings.ToValidUTF8(string(text[:limit]), "") + "..."
	}
	return string(text)
}

// trimmedString returns "" for a value that is not a string.
func trimmedString(text json.RawMessage) string {
	var s string
	_ = json.Unmarshal(text, &s)
	return strings.TrimSpace(s)
}

func parseBool(text json.RawMessage) (value bool, err error) {
	if json.Unmarshal(text, &value) != nil {
		return false, errors.New("want true or false")
	}
	return value, nil
}

// intBetween also accepts a number in quotes, as Dubbo's settings have them.
func intBetween(low, high int) parser[int] {
	return func(text json.RawMessage) (int, error) {
		n, err := strconv.Atoi(strings.Trim(string(text), `" `))
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("want a whole number from %d to %d", low, high)
		}
		return n, nil
	}
}

func oneOf(choices ...string) parser[string] {
	return func(text json.RawMessage) (string, error) {
		choice := strings.ToLower(trimmedString(text))
		if !slices.Contains(choices, choice) {
			return "", fmt.Errorf(`want "%s"`, strings.Join(choices, `" or "`))
		}
		return choice, nil
	}
}

func listOf(parse parser[string]) parser[[]string] {
	return func(text json.RawMessage) ([]string, error) {
		var entries []json.RawMessage
		if json.Unmarshal(text, &entries) != nil || len(entries) == 0 || len(entries) > dubbo.MaxIndices {
			return nil, fmt.Errorf("want a list of 1 to %d strings", dubbo.MaxIndices)
		}
		list := make([]string, len(entries))
		for i, entry := range entries {
			var err error
			if list[i], err = parse(entry); err != nil {
				return nil, fmt.Errorf("for entry %d, %w", i, err)
			}
		}
		return list, nil
	}
}

func pointerTo[T any](parse parser[T]) parser[*T] {
	return func(text json.RawMessage) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		return *p
	}
	return value
}
