// Package lbconfig turns the policy's JSON config into routing's rules, and warns
// of what can have no effect. The policy, the debug page and ringctl share it.
package lbconfig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/serviceconfig"

	"github.com/grpchash/grpchash/internal/routing"
)

const maxMethods = 1000

// A Config is a checked config. One from [Parse] holds only what the user wrote,
// so that a resolver's settings can fill in the rest. The zero Config is "{}".
type Config struct {
	serviceconfig.LoadBalancingConfig
	// Warnings name what Parse ignored.
	Warnings []string
	Methods  []Method

	text json.RawMessage // as it was written
	top  layer
}

// A Method is an entry of "methods".
type Method struct {
	Name string
	layer
}

// Parse checks a JSON config. Its error names the field, the value and what is allowed.
func Parse(text json.RawMessage) (*Config, error) {
	found := new(report)
	top := value{report: found, text: text}.open()
	c := &Config{text: slices.Clone(text), top: readLayer(top, nil)}
	entries, _ := read(top, "methods", parseMethodList)
	for i, entry := range entries {
		o := value{found, fmt.Sprintf("methods[%d]", i), entry}.open()
		m := Method{layer: readLayer(o, c.top)}
		m.Name, _ = read(o, "name", parseMethodName)
		if m.Name == "" {
			o.failf("%sname is missing; %v", o.prefix, errMethodName)
		} else if slices.ContainsFunc(c.Methods, func(other Method) bool { return other.Name == m.Name }) {
			o.failf("%sname is %q, which an earlier entry has too", o.prefix, m.Name)
		}
		read(o, "methods", refuseInMethod)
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

// readLayer is given the top level's layer if o is an entry of "methods".
func readLayer(o object, top layer) layer {
	l := layer{}
	for _, s := range settings {
		switch {
		case s.traits&ringHashOnly != 0 && !l.isRingHash() && !top.isRingHash():
			// It is left unread, and so draws a warning.
		case top != nil && s.traits&byMethod == 0:
			read(o, s.name, refuseInMethod)
		default:
			s.read(o, l)
		}
	}
	checkTogether(o, l)
	if l.isRingHash() || top.isRingHash() {
		checkRingHash(o, l)
	}
	return l
}

func checkRingHash(o object, l layer) {
	for _, name := range []string{Replicas.name, KeyHash.name} {
		if l.has(name) {
			o.failf(`%s%s is %s, but the placement "ring_hash" has its own points and key hash; leave it out`, o.prefix, name, l[name])
		}
	}
	r := l.rule()
	if r.Owners > 1 {
		o.failf(`%sowners is %d, but the placement "ring_hash" moves keys between unchanged backends; use "dubbo" or "even"`,
			o.prefix, r.Owners)
	}
	if least, most := ringSizes(&r); least > most {
		o.failf("minRingSize is %d, which is over the maxRingSize of %d", least, most)
	}
}

func ringSizes(r *routing.Rule) (least, most int) {
	return cmp.Or(r.MinRingSize, defaultMinRingSize), cmp.Or(r.MaxRingSize, defaultMaxRingSize)
}

func refuseInMethod(value) (struct{}, error) {
	return struct{}{}, errors.New("it applies to the whole channel, so set it at the top level")
}

// checkTogether judges the fields of one object that bear on each other.
func checkTogether(o object, l layer) {
	r := l.rule()
	if l.has(Header.name) && l.hasList() || l.has(ArgumentHeaders.name) && l.has(Fields.name) {
		o.failf("%sheader, argumentHeaders and fields are alternatives; set only one", o.prefix)
	}
	// Not an error, because one config may be written for both this policy and ring_hash.
	if r.RequestHashHeader != "" && (l.has(Header.name) || l.hasList()) {
		o.warnf("%srequestHashHeader is ignored beside header, argumentHeaders or fields", o.prefix)
		r.RequestHashHeader = ""
	}
	if r.RequestHashHeader == "" {
		delete(l, RequestHashHeader.name)
	}
	if r.Failover == routing.FailoverNone && r.FailoverLimit != nil && *r.FailoverLimit > 0 {
		o.failf(`%sfailover is "none" but failoverLimit is %d; set only one`, o.prefix, *r.FailoverLimit)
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
