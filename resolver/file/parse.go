package file

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/grpchash/grpchash/balancer/ring"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// parse returns at least one backend, in the file's order, or the first fault.
func parse(content []byte) (backends []backend, warnings []string, err error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	if err != nil {
		return nil, nil, err
	}
	list := newBackendList()
	var suspects []suspect
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(text))) {
		number++
		line, comment, _ := strings.Cut(line, "#")
		// Files joined with cat each bring a byte-order mark.
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		if strings.ContainsAny(line, "\x00\ufffd") {
			return nil, nil, fmt.Errorf("line %d: there are NUL bytes or bytes that are not UTF-8; save the file as UTF-8", number)
		}
		earlier := len(list.backends)
		if err := list.addLine(line, number); err != nil {
			// After a good line the format is known, and "b:" is a slip, not YAML.
			if earlier == 0 {
				err = cmp.Or(otherFormat(line), err)
			}
			return nil, nil, fmt.Errorf("line %d: %w", number, explainGlued(line, err))
		}
		suspects = append(suspects, suspectsOn(number, list.backends[earlier:], comment)...)
	}
	if len(list.backends) == 0 {
		return nil, nil, errors.New("the file lists no backend")
	}
	if warnings, err = judge(suspects); err != nil {
		return nil, nil, err
	}
	return list.backends, warnings, nil
}

// A backendList remembers where each backend was listed, to refuse repeats.
type backendList struct {
	backends      []backend
	addressLines  map[string]int
	identityLines map[string]int
	zones         map[string]string // from lower case to the first spelling
}

func newBackendList() *backendList {
	return &backendList{addressLines: map[string]int{}, identityLines: map[string]int{}, zones: map[string]string{}}
}

func (l *backendList) addLine(line string, number int) error {
	entries, hasOptions := 0, strings.Contains(line, "=")
	for entry := range strings.SplitSeq(line, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		entries++
		// In "a:1, b:1 zone=east" the zone could be meant for one backend or for both.
		if entries > 1 && hasOptions {
			return fmt.Errorf("a line with commas takes only addresses; %s", theFormat)
		}
		b, err := parseBackend(entry)
		if err == nil {
			err = l.add(b, number)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *backendList) add(b backend, number int) error {
	if len(l.backends) == ring.MaxMembers {
		return fmt.Errorf("too many backends; the limit is %d", ring.MaxMembers)
	}
	address, zone := strings.ToLower(b.address), strings.ToLower(b.zone)
	if earlier, taken := l.addressLines[address]; taken && address != "" {
		return fmt.Errorf("address %q is already on line %d", b.address, earlier)
	}
	if earlier, taken := l.identityLines[b.identity()]; taken {
		return fmt.Errorf("%q already names the backend on line %d", b.identity(), earlier)
	}
	// The policy would take them for two zones, and give a key an owner in each.
	if earlier := cmp.Or(l.zones[zone], b.zone); earlier != b.zone {
		return fmt.Errorf("zone %q differs from the earlier %q only in letter case; spell them alike", b.zone, earlier)
	}
	l.addressLines[address] = number
	l.identityLines[b.identity()] = number
	l.zones[zone] = b.zone
	l.backends = append(l.backends, b)
	return nil
}
