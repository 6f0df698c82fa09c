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

	list := h.args
	switch {
	case h.hasArgs:
	case r.fields != nil:
		list = r.fields
	case r.argumentHeaders != nil:
		list = r.argumentHeaders
	default:
		list = metadata.ValueFromOutgoingContext(info.Ctx, r.header)
	}
	for _, i := range indices {
		if i < 0 || i >= len(list) {
			continue
		}
		part := list[i]
		if !h.hasArgs && r.header == "" {
			var err error
			if part, err = r.namedArgument(part, info, h); err != nil {
				return nil, err
			}
		}
		if part != "" {
			parts = append(parts, part)
		}
	}
	return parts, nil
}

// namedArgument returns the value of one entry of fields or argumentHeaders.
func (r *rule) namedArgument(name string, info balancer.PickInfo, h *hints) (string, error) {
	if r.fields != nil {
		return requestField(h.callTo(info.FullMethodName), name)
	}
	if values := metadata.ValueFromOutgoingContext(info.Ctx, name); len(values) > 0 {
		return values[0], nil
	}
	return "", nil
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
