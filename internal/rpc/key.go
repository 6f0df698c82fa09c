package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/dubbo"
	"github.com/grpchash/grpchash/internal/routing"
)

// UsualKeyParts is how many parts a key can have without an allocation.
const UsualKeyParts = 8

// AppendKeyParts appends the chosen arguments that are not empty. The key is
// their concatenation, as in Dubbo, but hashing it needs no joined copy.
func AppendKeyParts(ctx context.Context, parts []string, r *routing.Rule, values *Values, record *Record) ([]string, error) {
	indices := r.Arguments
	if r.IndicesHeader != "" {
		var buffer [UsualKeyParts]int
		var err error
		indices, err = indicesFor(ctx, r, buffer[:0])
		if err != nil {
			return nil, err
		}
	}

	switch {
	case values.HasArgs:
		return appendChosen(parts, values.Args, indices), nil
	case r.Header != "":
		args := metadata.ValueFromOutgoingContext(ctx, r.Header)
		if r.IsRingHash() {
			return appendChosenWithEmpty(parts, args, indices), nil
		}
		return appendChosen(parts, args, indices), nil
	case r.RequestHashHeader != "":
		texts := metadata.ValueFromOutgoingContext(ctx, r.RequestHashHeader)
		if key := strings.Join(texts, ","); key != "" || len(texts) > 0 && r.IsRingHash() {
			parts = append(parts, key)
		}
		return parts, nil
	case r.Fields != nil:
		var paths [UsualKeyParts]string
		return appendFields(parts, record, appendChosen(paths[:0], r.Fields, indices))
	default:
		var names [UsualKeyParts]string
		for _, name := range appendChosen(names[:0], r.ArgumentHeaders, indices) {
			parts = appendChosen(parts, metadata.ValueFromOutgoingContext(ctx, name), []int{0})
		}
		return parts, nil
	}
}

// appendChosenWithEmpty is appendChosen for ring_hash, to which a header's empty value is a key.
func appendChosenWithEmpty(chosen, list []string, indices []int) []string {
	for _, i := range indices {
		if i >= 0 && i < len(list) {
			chosen = append(chosen, list[i])
		}
	}
	return chosen
}

// appendChosen appends the entries of list at the given indices, apart from those that are missing or empty.
func appendChosen(chosen, list []string, indices []int) []string {
	for _, i := range indices {
		if i >= 0 && i < len(list) && list[i] != "" {
			chosen = append(chosen, list[i])
		}
	}
	return chosen
}

func appendFields(parts []string, record *Record, paths []string) ([]string, error) {
	// A stream's retry is picked after SendMsg, when the caller may have reused the
	// request, so a stream keeps the key that its fields first gave.
	keeps := record != nil && record.IsStream
	if keeps && record.fieldKey.Load() != nil {
		return append(parts, *record.fieldKey.Load()...), nil
	}
	for _, path := range paths {
		text, err := requestField(record, path)
		if err != nil {
			return nil, err
		}
		if text != "" {
			parts = append(parts, text)
		}
	}
	if keeps {
		record.fieldKey.Store(new(append([]string(nil), parts...)))
	}
	return parts, nil
}

func requestField(record *Record, path string) (string, error) {
	const unreadable = `"fields" cannot be read: `
	const alternative = `; use consistenthash.WithKey, or give this method a "header" in "methods"`
	if record == nil {
		return "", errors.New(unreadable + "pass consistenthash.DialOptions() to grpc.NewClient")
	}
	if record.ClientStreams {
		return "", errors.New(unreadable + "a client-streaming call is routed before its first message" + alternative)
	}
	message, ok := messageOf(record.Request)
	if !ok {
		return "", fmt.Errorf(unreadable+"the request is %T, not a protobuf message"+alternative, record.Request)
	}
	return fieldText(message, path)
}

func indicesFor(ctx context.Context, r *routing.Rule, buffer []int) ([]int, error) {
	values := slices.Compact(metadata.ValueFromOutgoingContext(ctx, r.IndicesHeader))
	if len(values) > 1 {
		return nil, fmt.Errorf("header %q has several values; want one", r.IndicesHeader)
	}
	if len(values) == 0 || strings.TrimSpace(values[0]) == "" {
		return r.Arguments, nil
	}
	indices, err := dubbo.AppendIndices(buffer, values[0])
	if err != nil {
		return nil, fmt.Errorf("header %q is %.80q; %w", r.IndicesHeader, values[0], err)
	}
	return indices, nil
}

// HowToGiveKey tells a caller how to give a key under r.
func HowToGiveKey(r *routing.Rule) string {
	var remedy string
	switch {
	case r.RequestHashHeader != "":
		remedy = fmt.Sprintf("set header %q", r.RequestHashHeader)
	case r.Fields != nil:
		remedy = fmt.Sprintf("give arguments %v in request fields %q", r.Arguments, r.Fields)
	case r.ArgumentHeaders != nil:
		remedy = fmt.Sprintf("give arguments %v in headers %q", r.Arguments, r.ArgumentHeaders)
	default:
		remedy = fmt.Sprintf("give arguments %v in header %q", r.Arguments, r.Header)
	}
	remedy += ", or use consistenthash.WithKey"
	if r.XDS {
		remedy += `; a route's hash_policy cannot reach this policy, so name its header in "requestHashHeader"`
	}
	return remedy
}
