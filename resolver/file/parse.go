package file

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"

	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/internal/limit"
)

const (
	maxNameLength = 300
	// namePunctuation lets a name be a host name, a path or an address. Quotes
	// and commas are left out: they are slips that would move a backend's keys.
	namePunctuation = ".-_:/@[]"
)

var (
	lineEnds     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	spacedEquals = regexp.MustCompile(`[\s\pZ]*=[\s\pZ]*`)
)

// A backend is one line of the file. Options that it omits are zero.
type backend struct {
	address string
	name    string
	weight  uint32
}

// parse returns at least one backend, in the file's order, or the first fault.
func parse(content []byte) ([]backend, error) {
	text, _, err := transform.Bytes(textunicode.BOMOverride(textunicode.UTF8.NewDecoder()), content)
	if err != nil {
		return nil, err
	}
	list := backendList{addressLines: map[string]int{}, identityLines: map[string]int{}}
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(text))) {
		number++
		line, _, _ = strings.Cut(line, "#")
		// Files joined with cat each bring a byte-order mark.
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line == "" {
			continue
		}
		if err := list.add(line, number); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if len(list.backends) == 0 {
		return nil, errors.New("the file lists no backend")
	}
	return list.backends, nil
}

// A backendList remembers where each backend was listed, to refuse repeats.
type backendList struct {
	backends      []backend
	addressLines  map[string]int
	identityLines map[string]int
}

func (l *backendList) add(line string, number int) error {
	if len(l.backends) == limit.MaxMembers {
		return fmt.Errorf("too many backends; the limit is %d", limit.MaxMembers)
	}
	b, err := parseLine(line)
	if err != nil {
		return err
	}
	address, identity := strings.ToLower(b.address), cmp.Or(b.name, b.address)
	if earlier, taken := l.addressLines[address]; taken {
		return fmt.Errorf("address %q is already on line %d", b.address, earlier)
	}
	if earlier, taken := l.identityLines[identity]; taken {
		return fmt.Errorf("%q already names the backend on line %d", identity, earlier)
	}
	l.addressLines[address], l.identityLines[identity] = number, number
	l.backends = append(l.backends, b)
	return nil
}

// parseLine takes a line that has no comment and is not blank.
func parseLine(line string) (backend, error) {
	if strings.ContainsAny(line, "\x00\ufffd") {
		return backend{}, errors.New("there are NUL bytes or bytes that are not UTF-8; save the file as UTF-8")
	}
	fields := strings.Fields(spacedEquals.ReplaceAllString(line, "="))
	b := backend{address: fields[0]}
	if err := hostport.Check(b.address); err != nil {
		return backend{}, err
	}
	for _, option := range fields[1:] {
		var err error
		key, value, _ := strings.Cut(option, "=")
		switch key = strings.ToLower(key); {
		case key == "name" && b.name == "":
			b.name, err = parseName(value)
		case key == "weight" && b.weight == 0:
			b.weight, err = parseWeight(value)
		case key == "name" || key == "weight":
			err = fmt.Errorf("%s is given twice", key)
		default:
			err = fmt.Errorf("unknown option %+.40q; a line has one address, then name=NAME or weight=N", option)
		}
		if err != nil {
			return backend{}, err
		}
	}
	return b, nil
}

func parseName(text string) (string, error) {
	// Editors differ in how they store an accent, and the ring hashes bytes.
	name := norm.NFC.String(text)
	if name == "" || len(name) > maxNameLength {
		return "", fmt.Errorf("name %+.40q has %d bytes; want 1 to %d", name, len(name), maxNameLength)
	}
	for _, r := range name {
		invisible := unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
		if invisible || !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) && !strings.ContainsRune(namePunctuation, r) {
			return "", fmt.Errorf("name %+.40q contains %+q; want letters, digits and any of %s", name, r, namePunctuation)
		}
	}
	return name, nil
}

func parseWeight(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n < 1 || n > limit.MaxWeight {
		return 0, fmt.Errorf("weight is %+.40q; want a whole number from 1 to %d", text, limit.MaxWeight)
	}
	return uint32(n), nil
}
