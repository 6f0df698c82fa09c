package lbconfig

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

// A layer holds the settings that one source sets, by name.
type layer map[string]json.RawMessage

func (l layer) has(name string) bool { return l[name] != nil }

func (l layer) isRingHash() bool {
	return bytes.Equal(l[Placement.name], encode(ring.RingHash.String()))
}

// rule leaves zero what l does not set.
func (l layer) rule() (r routing.Rule) {
	for _, s := range settings {
		s.store(&r, l)
	}
	return r
}

// traits say where a setting may be set, and who must agree on it.
type traits uint8

const (
	// local marks a setting in which clients may differ.
	local traits = 0
	// shared marks a setting that makes a call's key or decides where it may go,
	// so that clients which differ in it disagree.
	shared traits = 1 << iota
	// ringHashOnly marks a setting that other placements ignore.
	ringHashOnly
	// byMethod lets an entry of "methods" override the setting.
	byMethod
)

// A Setting is one field of the JSON config, with a value of type T.
type Setting[T any] struct {
	definition
	parse parser[T]
}

// A MethodSetting is a setting that an entry of "methods" can override.
type MethodSetting[T any] struct{ Setting[T] }

func (s Setting[T]) get(l layer) (result T, isSet bool) {
	if l.has(s.name) {
		result, _ = s.parse(value{report: new(report), text: l[s.name]}) // It was checked as it was read.
	}
	return result, l.has(s.name)
}

// put leaves a setting unset if its value is nil.
func (s Setting[T]) put(l layer, setting T) {
	if text := encode(setting); string(text) != "null" {
		l[s.name] = text
	}
}

// A definition is what the loops over all settings need of each, whatever its type.
type definition struct {
	name      string
	traits    traits
	byDefault json.RawMessage // nil for none
	// read checks the field of an object, and puts it in the layer in its one spelling.
	read  func(object, layer)
	store func(*rule, layer)
	load  func(*rule) json.RawMessage
}

// ofChannel defines a setting, and ofMethod one that a method can override too.
func ofChannel[T any](name string, traits traits, parse parser[T], byDefault *T, field func(*rule) *T) Setting[T] {
	s := Setting[T]{definition{name: name, traits: traits}, parse}
	if byDefault != nil {
		s.byDefault = encode(*byDefault)
	}
	s.read = func(o object, l layer) {
		if result, isSet := read(o, name, parse); isSet {
			s.put(l, result)
		}
	}
	s.store = func(r *rule, l layer) { *field(r), _ = s.get(l) }
	s.load = func(r *rule) json.RawMessage { return encode(*field(r)) }
	return s
}

func ofMethod[T any](name string, traits traits, parse parser[T], byDefault *T, field func(*rule) *T) MethodSetting[T] {
	return MethodSetting[T]{ofChannel(name, traits|byMethod, parse, byDefault, field)}
}

// encode gives a value in the one spelling that its parser accepts.
func encode[T any](setting T) json.RawMessage {
	switch typed := any(setting).(type) {
	case time.Duration:
		return encode(typed.String())
	case routing.Bound:
		return encodeBound(typed)
	}
	text, _ := json.Marshal(setting) // Every other setting's type has a JSON form.
	return text
}
