package lbconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxWarnings keeps a config that is wrong throughout from flooding the log.
const maxWarnings = 20

var (
	dubboNames = map[string]string{"hash.nodes": "replicas", "hash.arguments": "arguments"}
	// The fields of ring_hash and authzed/consistent, whose configs get copied.
	otherPoliciesFields = map[string]string{
		"minringsize":       `; use "replicas", which counts points for each backend, or "placement": "ring_hash"`,
		"maxringsize":       `; use "replicas", which counts points for each backend, or "placement": "ring_hash"`,
		"replicationfactor": `; use "replicas"`,
		"spread":            `; use "owners"`,
	}
)

// problems collects the first error and the warnings found in one config.
type problems struct {
	err      error
	warnings []string
	dropped  int
}

func (r *problems) failf(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *problems) warnf(format string, args ...any) {
	if len(r.warnings) == maxWarnings {
		r.dropped++
		return
	}
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

func (r *problems) allWarnings() []string {
	if r.dropped > 0 {
		return append(r.warnings, fmt.Sprintf("the config has %d more warnings", r.dropped))
	}
	return r.warnings
}

// A value is a piece of a config's JSON.
type value struct {
	*problems
	path string // as the user spelled it, such as "methods[2].key_hash"
	text json.RawMessage
}

// An object is a JSON object that is read field by field. encoding/json alone
// would silently drop snake_case fields, and could not name unknown or repeated ones.
type object struct {
	*problems
	prefix   string           // of its fields' paths
	unread   map[string]value // by their canonicalName
	isMethod bool             // whether it is an entry of "methods"
}

// open starts reading v as an object. A null field counts as unset.
func (v value) open() object {
	o := object{problems: v.problems, unread: map[string]value{}}
	if v.path != "" {
		o.prefix = v.path + "."
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(v.text, &fields) != nil {
		v.failf("%s is %s; want a JSON object", cmp.Or(v.path, "the config"), v.excerpt())
		return o
	}
	o.warnOfRepeats(v.text)
	for _, spelling := range slices.Sorted(maps.Keys(fields)) {
		if string(fields[spelling]) == "null" {
			continue
		}
		if other, ok := o.unread[canonicalName(spelling)]; ok {
			v.failf("%s%q and %q are the same field; set only one", o.prefix, strings.TrimPrefix(other.path, o.prefix), spelling)
		}
		o.unread[canonicalName(spelling)] = value{v.problems, o.prefix + spelling, fields[spelling]}
	}
	return o
}

func (v value) excerpt() string {
	const limit = 80
	if len(v.text) > limit {
		return strings.ToValidUTF8(string(v.text[:limit]), "") + "..."
	}
	return string(v.text)
}

// warnOfRepeats takes text that is known to be an object, or null.
func (o object) warnOfRepeats(text json.RawMessage) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	seen := map[json.Token]int{}
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		name, _ := decoder.Token()
		seen[name]++
		if seen[name] == 2 {
			o.warnf("config field %.80q is given more than once; the last is used", fmt.Sprint(o.prefix, name))
		}
		err = decoder.Decode(new(json.RawMessage))
	}
}

// canonicalName gives all spellings of a field one name.
func canonicalName(spelling string) string {
	name := strings.ToLower(strings.ReplaceAll(spelling, "_", ""))
	return cmp.Or(dubboNames[name], name)
}

// read returns the named field of o, or nil if it is not set.
func read[T any](o object, name string, parse parser[T]) *T {
	canonical := canonicalName(name)
	v, isSet := o.unread[canonical]
	if !isSet {
		return nil
	}
	delete(o.unread, canonical)
	result, err := parse(v)
	if err != nil {
		o.failf("%s is %s; %v", v.path, v.excerpt(), err)
	}
	return &result
}

// close warns of the fields that were not read. It does not fail, because gRFC
// A21 has unknown fields ignored.
func (o object) close() {
	for _, name := range slices.Sorted(maps.Keys(o.unread)) {
		o.warnf("unknown config field %.80q is ignored%s", o.unread[name].path, otherPoliciesFields[name])
	}
}
