package lbconfig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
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
	var entries []json.RawMessage
	for _, m := range c.Methods {
		entries = append(entries, objectOf(append([]string{member("name", encode(m.Name))}, m.members()...)))
	}
	top := c.top.members()
	if entries != nil {
		top = append(top, member("methods", encode(entries)))
	}
	return objectOf(top)
}

// members keeps the order of the settings, which is easier to read than a map's.
func (l layer) members() (members []string) {
	for _, s := range settings {
		if l.has(s.name) {
			members = append(members, member(s.name, l[s.name]))
		}
	}
	return members
}

func member(name string, value json.RawMessage) string { return fmt.Sprintf("%q:%s", name, value) }

func objectOf(members []string) json.RawMessage {
	return json.RawMessage("{" + strings.Join(members, ",") + "}")
}

// Equal reports whether two configs have the same settings in the same places.
func (c *Config) Equal(other *Config) bool { return bytes.Equal(c.Normalized(), other.Normalized()) }
