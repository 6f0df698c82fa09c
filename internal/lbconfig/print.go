package lbconfig

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/grpchash/grpchash/internal/routing"
)

// MarshalJSON returns the config as it was written. xDS marshals a policy's parsed
// config and parses it again.
func (c *Config) MarshalJSON() ([]byte, error) {
	if c.text == nil {
		return c.Normalized(), nil
	}
	return c.text, nil
}

// Normalized returns c as JSON in which each field and value has its one spelling
// and place.
func (c *Config) Normalized() json.RawMessage {
	return encode(struct {
		Settings
		Methods []Method `json:"methods,omitempty"`
	}{c.Top, c.Methods})
}

// Equal reports whether two configs have the same settings in the same places.
func (c *Config) Equal(other *Config) bool {
	return reflect.DeepEqual(c.Top, other.Top) && reflect.DeepEqual(c.Methods, other.Methods)
}

// A Duration is a time.Duration that is printed as "1.5s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// A Bound is the value of "boundedLoad". A number that is zero is not set.
type Bound routing.Bound

// MarshalJSON gives false, or an object with the fields that are set.
func (b Bound) MarshalJSON() ([]byte, error) {
	if !b.On {
		return json.Marshal(false)
	}
	return json.Marshal(struct {
		Factor      number `json:"factor,omitzero"`
		MinInFlight int    `json:"minInFlight,omitzero"`
	}{number(b.Factor), b.MinInFlight})
}

// A Hedge is the value of "hedge". A delay or budget that is zero is not set.
type Hedge struct {
	On bool
	routing.Hedge
}

// MarshalJSON gives false, or an object with the fields that are set.
func (h Hedge) MarshalJSON() ([]byte, error) {
	if !h.On {
		return json.Marshal(false)
	}
	return json.Marshal(struct {
		Delay  Duration `json:"delay,omitzero"`
		Budget number   `json:"budget,omitzero"`
	}{Duration(h.Delay), number(h.Budget)})
}

// A number is a float64 that can always be printed. JSON has no NaN or infinity, so
// those become strings, which Parse then refuses with the name of their field.
type number float64

func (n number) MarshalJSON() ([]byte, error) {
	f := float64(n)
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return json.Marshal(fmt.Sprint(f))
	}
	return json.Marshal(f)
}

func encode[T any](settings T) json.RawMessage {
	text, _ := json.Marshal(settings) // Every value of every setting has a JSON form.
	return text
}
