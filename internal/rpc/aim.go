package rpc

import (
	"context"

	"github.com/grpchash/grpchash/internal/batch"
)

// An Aim sends calls to one backend, whatever their key.
type Aim struct {
	Backend string
	// Channel is the only channel that sees the aim, or nil for all.
	Channel *Channel
	// Part, if not nil, makes the aim hold only while that part of a batch belongs on the backend.
	Part *batch.Part

	earlier *Aim
}

// WithAim returns a context whose calls on a channel, or on all if it is nil, go to a backend.
func WithAim(ctx context.Context, channel *Channel, backend string) context.Context {
	return Aim{Backend: backend, Channel: channel}.Attach(ctx)
}

// Attach returns ctx with a as its latest aim.
func (a Aim) Attach(ctx context.Context) context.Context {
	v := *ValuesFrom(ctx)
	a.earlier, v.Aim = v.Aim, &a
	return v.Attach(ctx)
}

// On returns the latest aim that a channel sees, or nil.
func (a *Aim) On(channel *Channel) *Aim {
	for a != nil && a.Channel != nil && a.Channel.ID != channel.ID {
		a = a.earlier
	}
	return a
}
