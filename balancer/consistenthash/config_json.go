package consistenthash

import (
	"encoding/json"
	"fmt"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/routing"
)

// links ties each setting to its field of c and, if a method can set it, of m.
func links(c *Config, m *MethodConfig) lbconfig.Links {
	return [...]lbconfig.Link{
		lbconfig.Placement.Link(lbconfig.Plain(&c.Placement)),
		lbconfig.MinRingSize.Link(lbconfig.Plain(&c.MinRingSize)),
		lbconfig.MaxRingSize.Link(lbconfig.Plain(&c.MaxRingSize)),
		lbconfig.Replicas.Link(lbconfig.Plain(&c.Replicas), lbconfig.Plain(&m.Replicas)),
		lbconfig.KeyHash.Link(lbconfig.Plain(&c.KeyHash), lbconfig.Plain(&m.KeyHash)),
		lbconfig.Owners.Link(lbconfig.Plain(&c.Owners), lbconfig.Plain(&m.Owners)),

		lbconfig.Header.Link(lbconfig.Plain(&c.Header), lbconfig.Plain(&m.Header)),
		lbconfig.RequestHashHeader.Link(lbconfig.Plain(&c.RequestHashHeader), lbconfig.Plain(&m.RequestHashHeader)),
		lbconfig.ArgumentHeaders.Link(lbconfig.List(&c.ArgumentHeaders), lbconfig.List(&m.ArgumentHeaders)),
		lbconfig.Fields.Link(lbconfig.List(&c.Fields), lbconfig.List(&m.Fields)),
		lbconfig.Arguments.Link(lbconfig.List(&c.Arguments), lbconfig.List(&m.Arguments)),
		lbconfig.IndicesHeader.Link(lbconfig.Plain(&c.IndicesHeader), lbconfig.Pointer(&m.IndicesHeader)),
		lbconfig.OnMissingKey.Link(lbconfig.Plain(&c.OnMissingKey), lbconfig.Plain(&m.OnMissingKey)),

		lbconfig.Failover.Link(lbconfig.Plain(&c.Failover), lbconfig.Plain(&m.Failover)),
		lbconfig.FailoverLimit.Link(lbconfig.Plain(&c.FailoverLimit), lbconfig.Plain(&m.FailoverLimit)),
		lbconfig.RetryElsewhere.Link(lbconfig.Plain(&c.RetryElsewhere), lbconfig.Pointer(&m.RetryElsewhere)),
		lbconfig.BoundedLoad.Link(boundField(&c.BoundedLoad), boundField(&m.BoundedLoad)),
		lbconfig.Zone.Link(lbconfig.Plain(&c.Zone)),

		lbconfig.Connect.Link(lbconfig.Plain(&c.Connect)),
		lbconfig.ConnectGrace.Link(lbconfig.Duration(&c.ConnectGrace)),
		lbconfig.SilenceTimeout.Link(lbconfig.Duration(&c.SilenceTimeout)),
		lbconfig.RedialInterval.Link(lbconfig.Duration(&c.RedialInterval)),
		lbconfig.HotKeys.Link(lbconfig.Plain(&c.HotKeys)),
	}
}

func boundField(field **BoundedLoad) lbconfig.Field[routing.Bound] {
	return lbconfig.Field[routing.Bound]{
		Get: func() (routing.Bound, bool) {
			b, isSet := lbconfig.Pointer(field).Get()
			return routing.Bound{On: !b.Off, Factor: b.Factor, MinInFlight: b.MinInFlight}, isSet
		},
		Set: func(b routing.Bound) { *field = &BoundedLoad{Off: !b.On, Factor: b.Factor, MinInFlight: b.MinInFlight} },
	}
}

// MarshalJSON returns the policy's JSON config.
func (c Config) MarshalJSON() ([]byte, error) { return c.text(), nil }

func (c Config) text() json.RawMessage {
	written := lbconfig.FromFields(links(&c, new(MethodConfig)))
	for _, m := range c.Methods {
		written.AddMethod(m.Name, links(&c, &m))
	}
	return written.Normalized()
}

// UnmarshalJSON reads and checks a JSON config as the policy does.
func (c *Config) UnmarshalJSON(text []byte) error {
	parsed, err := lbconfig.Parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", Name, err)
	}
	*c = publicConfig(parsed)
	return nil
}

func publicConfig(parsed *lbconfig.Config) Config {
	var c Config
	parsed.ToFields(links(&c, new(MethodConfig)))
	for _, entry := range parsed.Methods {
		m := MethodConfig{Name: entry.Name}
		entry.ToFields(links(&c, &m))
		c.Methods = append(c.Methods, m)
	}
	return c
}
