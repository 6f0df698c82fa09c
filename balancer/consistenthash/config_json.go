package consistenthash

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/routing"
)

// MarshalJSON returns the policy's JSON config.
func (c Config) MarshalJSON() ([]byte, error) { return c.text(), nil }

// UnmarshalJSON reads and checks a JSON config as the policy does.
func (c *Config) UnmarshalJSON(text []byte) error {
	parsed, err := lbconfig.Parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", Name, err)
	}
	*c = publicConfig(parsed)
	return nil
}

// text prints c without checking it, so that a bad value gets the parser's error.
func (c Config) text() json.RawMessage {
	written := lbconfig.Config{Top: c.settings()}
	for _, m := range c.Methods {
		written.Methods = append(written.Methods, lbconfig.Method{Name: m.Name, MethodSettings: m.settings()})
	}
	return written.Normalized()
}

func (c Config) settings() lbconfig.Settings {
	return lbconfig.Settings{
		Placement:       unlessZero(c.Placement),
		MinRingSize:     unlessZero(c.MinRingSize),
		MaxRingSize:     unlessZero(c.MaxRingSize),
		Zone:            unlessZero(c.Zone),
		Connect:         unlessZero(c.Connect),
		ConnectGrace:    durationSetting(c.ConnectGrace),
		SilenceTimeout:  durationSetting(c.SilenceTimeout),
		RedialInterval:  durationSetting(c.RedialInterval),
		ResolveInterval: durationSetting(c.ResolveInterval),
		HotKeys:         unlessZero(c.HotKeys),
		MethodSettings: lbconfig.MethodSettings{
			Replicas:          unlessZero(c.Replicas),
			KeyHash:           unlessZero(c.KeyHash),
			Owners:            unlessZero(c.Owners),
			Header:            unlessZero(c.Header),
			RequestHashHeader: unlessZero(c.RequestHashHeader),
			ArgumentHeaders:   c.ArgumentHeaders,
			Fields:            c.Fields,
			Arguments:         c.Arguments,
			IndicesHeader:     unlessZero(c.IndicesHeader),
			OnMissingKey:      unlessZero(c.OnMissingKey),
			Failover:          unlessZero(c.Failover),
			FailoverLimit:     c.FailoverLimit,
			RetryElsewhere:    unlessZero(c.RetryElsewhere),
			BoundedLoad:       c.BoundedLoad.setting(),
			Hedge:             c.Hedge.setting(),
		},
	}
}

func (m MethodConfig) settings() lbconfig.MethodSettings {
	return lbconfig.MethodSettings{
		Replicas:          unlessZero(m.Replicas),
		KeyHash:           unlessZero(m.KeyHash),
		Owners:            unlessZero(m.Owners),
		Header:            unlessZero(m.Header),
		RequestHashHeader: unlessZero(m.RequestHashHeader),
		ArgumentHeaders:   m.ArgumentHeaders,
		Fields:            m.Fields,
		Arguments:         m.Arguments,
		IndicesHeader:     m.IndicesHeader,
		OnMissingKey:      unlessZero(m.OnMissingKey),
		Failover:          unlessZero(m.Failover),
		FailoverLimit:     m.FailoverLimit,
		RetryElsewhere:    m.RetryElsewhere,
		BoundedLoad:       m.BoundedLoad.setting(),
		Hedge:             m.Hedge.setting(),
	}
}

// publicConfig shares no memory with parsed, which a channel may be using.
func publicConfig(parsed *lbconfig.Config) Config {
	s := parsed.Top
	c := Config{
		Placement:         orZero(s.Placement),
		MinRingSize:       orZero(s.MinRingSize),
		MaxRingSize:       orZero(s.MaxRingSize),
		Zone:              orZero(s.Zone),
		Connect:           orZero(s.Connect),
		ConnectGrace:      publicDuration(s.ConnectGrace),
		SilenceTimeout:    publicDuration(s.SilenceTimeout),
		RedialInterval:    publicDuration(s.RedialInterval),
		ResolveInterval:   publicDuration(s.ResolveInterval),
		HotKeys:           orZero(s.HotKeys),
		Replicas:          orZero(s.Replicas),
		KeyHash:           orZero(s.KeyHash),
		Owners:            orZero(s.Owners),
		Header:            orZero(s.Header),
		RequestHashHeader: orZero(s.RequestHashHeader),
		ArgumentHeaders:   slices.Clone(s.ArgumentHeaders),
		Fields:            slices.Clone(s.Fields),
		Arguments:         slices.Clone(s.Arguments),
		IndicesHeader:     orZero(s.IndicesHeader),
		OnMissingKey:      orZero(s.OnMissingKey),
		Failover:          orZero(s.Failover),
		FailoverLimit:     clonePointer(s.FailoverLimit),
		RetryElsewhere:    orZero(s.RetryElsewhere),
		BoundedLoad:       publicBound(s.BoundedLoad),
		Hedge:             publicHedge(s.Hedge),
	}
	for _, m := range parsed.Methods {
		c.Methods = append(c.Methods, publicMethod(m))
	}
	return c
}

func publicMethod(m lbconfig.Method) MethodConfig {
	return MethodConfig{
		Name:              m.Name,
		Replicas:          orZero(m.Replicas),
		KeyHash:           orZero(m.KeyHash),
		Owners:            orZero(m.Owners),
		Header:            orZero(m.Header),
		RequestHashHeader: orZero(m.RequestHashHeader),
		ArgumentHeaders:   slices.Clone(m.ArgumentHeaders),
		Fields:            slices.Clone(m.Fields),
		Arguments:         slices.Clone(m.Arguments),
		IndicesHeader:     clonePointer(m.IndicesHeader),
		OnMissingKey:      orZero(m.OnMissingKey),
		Failover:          orZero(m.Failover),
		FailoverLimit:     clonePointer(m.FailoverLimit),
		RetryElsewhere:    clonePointer(m.RetryElsewhere),
		BoundedLoad:       publicBound(m.BoundedLoad),
		Hedge:             publicHedge(m.Hedge),
	}
}

func (b *BoundedLoad) setting() *lbconfig.Bound {
	if b == nil {
		return nil
	}
	return &lbconfig.Bound{On: !b.Off, Factor: b.Factor, MinInFlight: b.MinInFlight}
}

func publicBound(b *lbconfig.Bound) *BoundedLoad {
	if b == nil {
		return nil
	}
	return &BoundedLoad{Off: !b.On, Factor: b.Factor, MinInFlight: b.MinInFlight}
}

func (h *Hedge) setting() *lbconfig.Hedge {
	if h == nil {
		return nil
	}
	return &lbconfig.Hedge{On: !h.Off, Hedge: routing.Hedge{Delay: h.Delay, Budget: h.Budget}}
}

func publicHedge(h *lbconfig.Hedge) *Hedge {
	if h == nil {
		return nil
	}
	return &Hedge{Off: !h.On, Delay: h.Delay, Budget: h.Budget}
}

// durationSetting reads a field that is zero when it is not set, and negative for "0s".
func durationSetting(d time.Duration) *lbconfig.Duration {
	if d == 0 {
		return nil
	}
	return new(lbconfig.Duration(max(d, 0)))
}

func publicDuration(d *lbconfig.Duration) time.Duration {
	if d == nil {
		return 0
	}
	return cmp.Or(time.Duration(*d), -1)
}

func unlessZero[T comparable](field T) *T {
	var zero T
	if field == zero {
		return nil
	}
	return &field
}

func orZero[T any](setting *T) (value T) {
	if setting != nil {
		value = *setting
	}
	return value
}

func clonePointer[T any](setting *T) *T {
	if setting == nil {
		return nil
	}
	return new(*setting)
}
