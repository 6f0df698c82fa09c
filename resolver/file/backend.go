package file

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	maxNameLength = 300
	// namePunctuation lets a name be a host name, a path or an address. Quotes
	// and commas are left out: they are slips that would move a backend's keys.
	namePunctuation = ".-_:/@[]"
)

var (
	spacedEquals = regexp.MustCompile(`[\s\pZ]*=[\s\pZ]*`)
	errNoAddress = errors.New("the line does not begin with an address; only a backend with a name and status=down needs none")
)

// A backend is one entry of the file. What the entry omits is zero.
type backend struct {
	address string
	name    string
	weight  uint32
	zone    string
	status  attr.Status
}

func (b backend) identity() string { return cmp.Or(b.name, b.address) }

func (b backend) endpoint(opts resolver.BuildOptions) resolver.Endpoint {
	var endpoint resolver.Endpoint
	if b.status == attr.Down {
		// With no address, it gets no calls even from a policy that ignores the status.
		endpoint = ringhash.SetHashKey(endpoint, b.identity())
	} else {
		endpoint = ringhash.SetHashKey(hostport.Endpoint(b.address, opts), b.name)
	}
	if b.weight != 0 {
		endpoint = weight.Set(endpoint, weight.EndpointInfo{Weight: b.weight})
	}
	if b.zone != "" {
		endpoint = attr.SetZone(endpoint, b.zone)
	}
	if b.status != attr.Serving {
		endpoint = attr.SetStatus(endpoint, b.status)
	}
	return endpoint
}

// parseBackend takes an address and its options, with no comment and not blank.
func parseBackend(entry string) (backend, error) {
	var b backend
	options := strings.Fields(spacedEquals.ReplaceAllString(entry, "="))
	if !strings.Contains(options[0], "=") {
		b.address, options = options[0], options[1:]
		if err := hostport.Check(b.address); err != nil {
			return backend{}, explainWeight(b.address, err)
		}
	}
	var given []string
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		key = strings.ToLower(key)
		if slices.Contains(given, key) {
			return backend{}, fmt.Errorf("%s is given twice", key)
		}
		given = append(given, key)
		var err error
		switch {
		case key == "name":
			b.name, err = parseName(key, value)
		case key == "weight":
			b.weight, err = parseWeight(value)
		case key == "zone":
			b.zone, err = parseName(key, value)
		case key == "status":
			b.status, err = parseStatus(value)
		case b.address == "" && hostport.Check(option) == nil:
			err = errNoAddress
		default:
			err = fmt.Errorf("unknown option %+.40q; a line has one address, then any of name=NAME, weight=N, zone=ZONE and status=STATUS",
				option)
		}
		if err != nil {
			return backend{}, err
		}
	}
	if b.address == "" && (b.name == "" || b.status != attr.Down) {
		return backend{}, errNoAddress
	}
	return b, nil
}

// explainWeight adds the remedy to the error of host:port:weight, a form that other tools take.
func explainWeight(address string, err error) error {
	if colon := strings.LastIndexByte(address, ':'); colon >= 0 && hostport.Check(address[:colon]) == nil {
		if _, notWeight := parseWeight(address[colon+1:]); notWeight == nil {
			return fmt.Errorf("%w; for a weight, write %s weight=%s", err, address[:colon], address[colon+1:])
		}
	}
	return err
}

// parseName reads the name of a backend or of a zone, as option says.
func parseName(option, text string) (string, error) {
	// Editors differ in how they store an accent, and the ring hashes bytes.
	name := norm.NFC.String(text)
	if name == "" || len(name) > maxNameLength {
		return "", fmt.Errorf("%s %+.40q has %d bytes; want 1 to %d", option, name, len(name), maxNameLength)
	}
	for _, r := range name {
		invisible := unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
		if invisible || !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) && !strings.ContainsRune(namePunctuation, r) {
			return "", fmt.Errorf("%s %+.40q contains %+q; want letters, digits and any of %s", option, name, r, namePunctuation)
		}
	}
	return name, nil
}

func parseWeight(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n < 1 || n > ring.MaxWeight {
		return 0, fmt.Errorf("weight is %+.40q; want a whole number from 1 to %d", text, ring.MaxWeight)
	}
	return uint32(n), nil
}

func parseStatus(text string) (attr.Status, error) {
	for _, status := range []attr.Status{attr.Serving, attr.Joining, attr.Draining, attr.Down} {
		if strings.EqualFold(text, status.String()) {
			return status, nil
		}
	}
	return 0, fmt.Errorf("status is %+.40q; want serving, joining, draining or down", text)
}
