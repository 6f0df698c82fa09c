package lbconfig

import (
	"cmp"
	"time"
)

// A Field is a field of the public config types that holds a setting of type T.
type Field[T any] struct {
	Get func() (value T, isSet bool)
	Set func(T)
}

// Plain is for a field that is unset when it is zero.
func Plain[T comparable](field *T) Field[T] {
	var zero T
	return Field[T]{
		Get: func() (T, bool) { return *field, *field != zero },
		Set: func(value T) { *field = value },
	}
}

// List is for a field that is unset when it is nil, but not when it is empty.
func List[T any](field *[]T) Field[[]T] {
	return Field[[]T]{
		Get: func() ([]T, bool) { return *field, *field != nil },
		Set: func(value []T) { *field = value },
	}
}

// Pointer is for a field that points at its value, so that zero can be set.
func Pointer[T any](field **T) Field[T] {
	return Field[T]{
		Get: func() (value T, isSet bool) {
			if *field == nil {
				return value, false
			}
			return **field, true
		},
		Set: func(value T) { *field = &value },
	}
}

// Duration is for a field that is negative for none, since zero leaves it unset.
func Duration(field *time.Duration) Field[time.Duration] {
	return Field[time.Duration]{
		Get: func() (time.Duration, bool) { return max(*field, 0), *field != 0 },
		Set: func(value time.Duration) { *field = cmp.Or(value, -1) },
	}
}

// A Link ties a setting to its field at the top level and to its field in a
// method's entry, if it has one. The compiler holds both to the setting's type.
type Link struct{ top, method copier }

// Links has one link for each setting, so a list that leaves one out does not compile.
type Links [len(settings)]Link

// Link ties the setting to its field.
func (s Setting[T]) Link(top Field[T]) Link {
	return Link{top: linked[T]{s, top}}
}

// Link ties the setting to its two fields.
func (s MethodSetting[T]) Link(top, method Field[T]) Link {
	return Link{top: linked[T]{s.Setting, top}, method: linked[T]{s.Setting, method}}
}

// A copier moves one setting, if it is set, between a field and a layer.
type copier interface {
	toLayer(layer)
	toField(layer)
}

type linked[T any] struct {
	setting Setting[T]
	field   Field[T]
}

func (c linked[T]) toLayer(l layer) {
	if value, isSet := c.field.Get(); isSet {
		c.setting.put(l, value)
	}
}

func (c linked[T]) toField(l layer) {
	if value, isSet := c.setting.get(l); isSet {
		c.field.Set(value)
	}
}

// FromFields returns a config with what the top level's fields hold. It is
// unchecked, and so fit only to be written out.
func FromFields(links Links) *Config {
	c := &Config{top: layer{}}
	for _, link := range links {
		link.top.toLayer(c.top)
	}
	return c
}

// AddMethod adds an entry with what a method's fields hold.
func (c *Config) AddMethod(name string, links Links) {
	m := Method{name, layer{}}
	for _, link := range links {
		if link.method != nil {
			link.method.toLayer(m.layer)
		}
	}
	c.Methods = append(c.Methods, m)
}

// ToFields fills in the top level's fields.
func (c *Config) ToFields(links Links) {
	for _, link := range links {
		link.top.toField(c.top)
	}
}

// ToFields fills in a method's fields.
func (m Method) ToFields(links Links) {
	for _, link := range links {
		if link.method != nil {
			link.method.toField(m.layer)
		}
	}
}
