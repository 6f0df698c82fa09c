// Package lbconfig turns the policy's JSON config into routing's rules, and warns
// of what can have no effect. The policy, the debug page and ringctl share it.
//
// [Parse] reads the JSON once, into [Settings] that hold only what the user wrote.
// [Config.Effective] fills in what is inherited, and [Config.Rules] gives the result
// to routing.
package lbconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/serviceconfig"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

const maxMethods = 1000

// A Config is the policy's config. One from [Parse] is checked, and holds only what
// the user wrote, so that a resolver's settings can fill in the rest. The zero
// Config is "{}".
type Config struct {
	serviceconfig.LoadBalancingConfig
	Top     Settings
	Methods []Method
	// Warnings name what Parse ignored.
	Warnings []string

	text json.RawMessage // as it was written
}

// A Method is an entry of "methods".
type Method struct {
	Name string `json:"name"`
	MethodSettings
}

// Parse checks a JSON config. Its error names the field, the value and what is allowed.
func Parse(text json.RawMessage) (*Config, error) {
	found := new(problems)
	top := value{problems: found, text: text}.open()
	c := &Config{text: slices.Clone(text), Top: readSettings(top, false)}
	for i, entry := range orZero(read(top, "methods", parseMethodList)) {
		o := value{found, fmt.Sprintf("methods[%d]", i), entry}.open()
		o.isMethod = true
		m := Method{MethodSettings: readSettings(o, c.Top.isRingHash()).MethodSettings}
		m.Name = orZero(read(o, "name", parseMethodName))
		if m.Name == "" {
			o.failf("%sname is missing; %v", o.prefix, errMethodName)
		} else if slices.ContainsFunc(c.Methods, func(other Method) bool { return other.Name == m.Name }) {
			o.failf("%sname is %q, which an earlier entry has too", o.prefix, m.Name)
		}
		readTopOnly(o, "methods", parseMethodList)
		o.close()
		c.Methods = append(c.Methods, m)
	}
	top.close()
	if found.err != nil {
		return nil, found.err
	}
	c.Warnings = found.allWarnings()
	return c, nil
}

// HasHedge reports whether c hedges any method.
func (c *Config) HasHedge() bool {
	return orZero(c.Top.Hedge).On || slices.ContainsFunc(c.Methods, func(m Method) bool { return orZero(m.Hedge).On })
}

// readSettings reads the top level, or an entry of "methods". For an entry,
// underRingHash says whether the top level chose that placement.
func readSettings(o object, underRingHash bool) (s Settings) {
	s.Placement = readTopOnly(o, "placement", oneOf(ring.Dubbo.String(), ring.Even.String(), ring.RingHash.String()))
	isRingHash := underRingHash || s.isRingHash()
	// Other placements leave the ring sizes unread, so that they draw a warning.
	if isRingHash {
		s.MinRingSize = readTopOnly(o, "minRingSize", intBetween(0, maxRingSize))
		s.MaxRingSize = readTopOnly(o, "maxRingSize", intBetween(0, maxRingSize))
	}
	s.Replicas = read(o, "replicas", intBetween(ring.MinReplicas, ring.MaxReplicas))
	s.KeyHash = read(o, "keyHash", oneOf(routing.HashMD5, routing.HashXX))
	s.Owners = read(o, "owners", intBetween(1, routing.MaxOwners))

	s.Header = read(o, "header", parseHeader)
	s.RequestHashHeader = read(o, "requestHashHeader", parseHeaderOrNone)
	s.ArgumentHeaders = orZero(read(o, "argumentHeaders", listOf(parseHeader)))
	s.Fields = orZero(read(o, "fields", listOf(parseFieldPath)))
	s.Arguments = orZero(read(o, "arguments", parseIndices))
	s.IndicesHeader = read(o, "indicesHeader", parseHeaderOrNone)
	s.OnMissingKey = read(o, "onMissingKey", oneOf(routing.MissingKeySpread, routing.MissingKeyHash, routing.MissingKeyFail))

	s.Failover = read(o, "failover", oneOf(routing.FailoverNext, routing.FailoverNone))
	s.FailoverLimit = read(o, "failoverLimit", intBetween(0, ring.MaxMembers))
	s.RetryElsewhere = read(o, "retryElsewhere", parseBool)
	s.BoundedLoad = read(o, "boundedLoad", parseBound)
	s.Hedge = read(o, "hedge", parseHedge)
	s.Zone = readTopOnly(o, "zone", parseZone)

	s.Connect = readTopOnly(o, "connect", oneOf(routing.ConnectEager, routing.ConnectLazy))
	s.ConnectGrace = readTopOnly(o, "connectGrace", parseDuration)
	s.SilenceTimeout = readTopOnly(o, "silenceTimeout", parseDuration)
	s.RedialInterval = readTopOnly(o, "redialInterval", parseDuration)
	s.ResolveInterval = readTopOnly(o, "resolveInterval", parseLongDuration)
	s.HotKeys = readTopOnly(o, "hotKeys", parseBool)

	checkTogether(o, &s.MethodSettings)
	if isRingHash {
		checkRingHash(o, s)
	}
	return s
}

// readTopOnly is read for a field that an entry of "methods" must not have.
func readTopOnly[T any](o object, name string, parse parser[T]) *T {
	if o.isMethod {
		parse = func(value) (none T, err error) {
			return none, errors.New("it applies to the whole channel, so set it at the top level")
		}
	}
	return read(o, name, parse)
}

// checkTogether judges the fields of one object that bear on each other, and
// removes a requestHashHeader that is not to be used.
func checkTogether(o object, s *MethodSettings) {
	if s.Header != nil && s.hasArgumentList() || s.ArgumentHeaders != nil && s.Fields != nil {
		o.failf("%sheader, argumentHeaders and fields are alternatives; set only one", o.prefix)
	}
	if orZero(s.RequestHashHeader) == "" {
		s.RequestHashHeader = nil
	} else if s.Header != nil || s.hasArgumentList() {
		// This is no error, because one config may be written for both this policy and ring_hash.
		o.warnf("%srequestHashHeader is ignored beside header, argumentHeaders or fields", o.prefix)
		s.RequestHashHeader = nil
	}
	if orZero(s.Failover) == routing.FailoverNone && orZero(s.FailoverLimit) > 0 {
		o.failf(`%sfailover is "none" but failoverLimit is %d; set only one`, o.prefix, *s.FailoverLimit)
	}
}

func checkRingHash(o object, s Settings) {
	const hasItsOwn = `but the placement "ring_hash" has its own points and key hash; leave it out`
	if s.Replicas != nil {
		o.failf("%sreplicas is %d, %s", o.prefix, *s.Replicas, hasItsOwn)
	}
	if s.KeyHash != nil {
		o.failf("%skeyHash is %q, %s", o.prefix, *s.KeyHash, hasItsOwn)
	}
	if orZero(s.Owners) > 1 {
		o.failf(`%sowners is %d, but the placement "ring_hash" moves keys between unchanged backends; use "dubbo" or "even"`,
			o.prefix, *s.Owners)
	}
	if least, most := s.ringSizes(); least > most {
		o.failf("minRingSize is %d, which is over the maxRingSize of %d", least, most)
	}
}

var errMethodName = errors.New(`want "/pkg.Service/Method" or "/pkg.Service/"`)

// CheckMethodName returns an error that shows the right form, unless name has it.
func CheckMethodName(name string) error {
	rest, rooted := strings.CutPrefix(name, "/")
	service, method, divided := strings.Cut(rest, "/")
	if !rooted || !divided || service == "" || strings.Contains(method, "/") || strings.ContainsAny(rest, "* \t\n\f\r") {
		return errMethodName
	}
	return nil
}

func parseMethodName(v value) (string, error) {
	return v.trimmed(), CheckMethodName(v.trimmed())
}

func parseMethodList(v value) (entries []json.RawMessage, err error) {
	if json.Unmarshal(v.text, &entries) != nil || len(entries) > maxMethods {
		return nil, fmt.Errorf("want a list of at most %d objects", maxMethods)
	}
	return entries, nil
}
