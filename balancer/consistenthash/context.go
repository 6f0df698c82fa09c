package consistenthash

import (
	"context"
	"slices"
)

// WithKey returns a context whose calls are routed by key, whatever the config
// and [WithArguments] say. The key can be any bytes and is never sent. An empty
// key counts as missing.
func WithKey(ctx context.Context, key string) context.Context {
	h := *hintsFrom(ctx)
	h.key, h.hasKey = [1]string{key}, true
	return h.attach(ctx)
}

// WithArguments returns a context whose calls take their argument list from
// args, in place of metadata or request fields. The config's indices choose
// among them. They are never sent.
func WithArguments(ctx context.Context, args ...string) context.Context {
	h := *hintsFrom(ctx)
	h.args, h.hasArgs = slices.Clone(args), true
	return h.attach(ctx)
}

// hints is everything that a context tells the picker. It is one value so that
// a pick searches the context once. It does not change once attached.
type hints struct {
	key     [1]string // an array, to pass as key parts without a copy
	args    []string
	hasKey  bool
	hasArgs bool
	call    *call // set by the interceptors
}

type hintsKey struct{}

var noHints hints

func hintsFrom(ctx context.Context) *hints {
	if h, ok := ctx.Value(hintsKey{}).(*hints); ok {
		return h
	}
	return &noHints
}

func (h *hints) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, hintsKey{}, h)
}

// callTo ignores the record of another call whose context this one inherited.
func (h *hints) callTo(method string) *call {
	if h.call != nil && h.call.method == method {
		return h.call
	}
	return nil
}
