package consistenthash

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/dubbo"
)

// usualKeyParts is how many parts a key can have without an allocation.
const usualKeyParts = 8

// appendKeyParts appends the chosen arguments that are not empty. The key is
// their concatenation, as in Dubbo, but hashing it needs no joined copy.
func (r *rule) appendKeyParts(parts []string, info balancer.PickInfo, h *hints) ([]string, error) {
	indices := r.arguments
	if r.indicesHeader != "" {
		var buffer [usualKeyParts]int
		var err error
		if indices, err = r.indicesFor(info, buffer[:0]); err != nil {
			return nil, err
		}
	}

	switch {
	case h.hasArgs:
		return appendChosen(parts, h.args, indices), nil
	case r.header != "":
		return appendChosen(parts, metadata.ValueFromOutgoingContext(info.Ctx, r.header), indices), nil
	case r.fields != nil:
		var paths [usualKeyParts]string
		return appendFields(parts, h.callTo(info.FullMethodName), appendChosen(paths[:0], r.fields, indices))
	default:
		var names [usualKeyParts]string
		for _, name := range appendChosen(names[:0], r.argumentHeaders, indices) {
			parts = appendChosen(parts, metadata.ValueFromOutgoingContext(info.Ctx, name), []int{0})
		}
		return parts, nil
	}
}

func appendChosen(chosen, list []string, indices []int) []string {
	for _, i := range indices {
		if i >= 0 && i < len(list) && list[i] != "" {
			chosen = append(chosen, list[i])
		}
	}
	return chosen
}

func appendFields(parts []string, c *call, paths []string) ([]string, error) {
	keeps := c != nil && c.keepsFieldKey
	if keeps && c.fieldKey.Load() != nil {
		return append(parts, *c.fieldKey.Load()...), nil
	}
	for _, path := range paths {
		text, err := requestField(c, path)
		if err != nil {
			return nil, err
		}
		if text != "" {
			parts = append(parts, text)
		}
	}
	if keeps {
		c.fieldKey.Store(new(append([]string(nil), parts...)))
	}
	return parts, nil
}

func (r *rule) indicesFor(info balancer.PickInfo, buffer []int) ([]int, error) {
	values := slices.Compact(metadata.ValueFromOutgoingContext(info.Ctx, r.indicesHeader))
	if len(values) > 1 {
		return nil, fmt.Errorf("header %q has several values; want one", r.indicesHeader)
	}
	if len(values) == 0 || strings.TrimSpace(values[0]) == "" {
		return r.arguments, nil
	}
	indices, err := dubbo.AppendIndices(buffer, values[0])
	if err != nil {
		return nil, fmt.Errorf("header %q is %.80q; %w", r.indicesHeader, values[0], err)
	}
	return indices, nil
}

func (r *rule) missingKeyError() error {
	source := fmt.Sprintf("header %q", r.header)
	if r.fields != nil {
		source = fmt.Sprintf("request fields %q", r.fields)
	} else if r.argumentHeaders != nil {
		source = fmt.Sprintf("headers %q", r.argumentHeaders)
	}
	return fmt.Errorf(`the call has no key and onMissingKey is "fail"; give arguments %v in %s, or use consistenthash.WithKey`, r.arguments, source)
}
