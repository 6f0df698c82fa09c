package dnspoll

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	defaultInterval = 5 * time.Second
	minInterval     = 100 * time.Millisecond
)

// options are the parameters after a target's '?'.
type options struct {
	interval  time.Duration
	identity  identityRule
	transport transportRule
	family    familyRule
}

func parseOptions(rawQuery string) (options, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return options{}, err
	}
	o := options{interval: defaultInterval}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if err := o.set(name, query[name][0]); err != nil {
			return options{}, err
		}
		if len(query[name]) > 1 {
			return options{}, fmt.Errorf("%s is given twice", name)
		}
	}
	return o, nil
}

func (o *options) set(name, text string) error {
	value := strings.ToLower(strings.TrimSpace(text))
	switch name {
	case "interval":
		// Not in lower case, which would read 1M as a minute.
		interval, err := time.ParseDuration(strings.TrimSpace(text))
		if err != nil || interval < minInterval {
			return fmt.Errorf("interval is %q; want a duration with a unit, of at least %v", text, minInterval)
		}
		o.interval = interval
	case "identity":
		rule, ok := identityRules[value]
		if !ok {
			return fmt.Errorf("identity is %q; want host, hostport or label", text)
		}
		o.identity = rule
	case "transport":
		rule, ok := map[string]transportRule{"tcp": tcpOnly, "udp": udpFirst}[value]
		if !ok {
			return fmt.Errorf("transport is %q; want udp or tcp", text)
		}
		o.transport = rule
	case "family":
		rule, ok := familyRules[value]
		if !ok {
			return fmt.Errorf("family is %q; want ipv4 or ipv6", text)
		}
		o.family = rule
	default:
		return fmt.Errorf("unknown parameter %q; want interval, family, identity or transport", name)
	}
	return nil
}
