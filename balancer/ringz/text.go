package ringz

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A text is any bytes from outside: a key, a name, a target or an error. It
// prints and marshals with Go's escapes for backslashes, control characters,
// bidi controls and invalid UTF-8, so it cannot drive a terminal or reorder a
// line. HTML is left to html/template.
type text string

// Quotes need no escape where there are none around the text.
var bareQuotes = strings.NewReplacer(`\\`, `\\`, `\"`, `"`)

func (t text) String() string {
	quoted := strconv.Quote(string(t))
	return bareQuotes.Replace(quoted[1 : len(quoted)-1])
}

func (t text) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// printableJSON escapes each string in valid JSON as a text.
func printableJSON(valid []byte) json.RawMessage {
	return jsonString.ReplaceAllFunc(valid, func(quoted []byte) []byte {
		var s string
		_ = json.Unmarshal(quoted, &s)
		escaped, _ := json.Marshal(text(s))
		return escaped
	})
}

// Short returns as much of t as suits a name.
func (t text) Short() string { return text(clip(string(t), 120)).String() }

// Pieces returns [text.Short] in [pieces].
func (t text) Pieces() []string { return pieces(t.Short()) }

// pieces cuts a long name after its dots, colons and slashes. A browser would not
// break a line there, and so would do it in mid-word.
func pieces(name string) []string {
	const fitsAnywhere = 24
	if len(name) > fitsAnywhere {
		return piece.FindAllString(name, -1)
	}
	return []string{name}
}

var piece = regexp.MustCompile(`[^.:/]*[.:/]+|[^.:/]+`)

// Long returns as much of t as suits a message.
func (t text) Long() string { return text(clip(string(t), 500)).String() }

// Typed returns t for a form's field, or nothing if the field could not show it
// both harmlessly and so that it is sent back unchanged.
func (t text) Typed() string {
	if len(t) > maxParameterBytes || strings.ReplaceAll(t.String(), `\\`, `\`) != string(t) {
		return ""
	}
	return string(t)
}

// compareNames orders names as people do, with cache-8 before cache-199.
func compareNames(a, b text) int {
	for a != "" && b != "" {
		numberA, numberB := a.leadingDigits(), b.leadingDigits()
		if numberA == "" || numberB == "" {
			if a[0] != b[0] {
				break
			}
			a, b = a[1:], b[1:]
			continue
		}
		x, y := strings.TrimLeft(numberA, "0"), strings.TrimLeft(numberB, "0")
		if order := cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)); order != 0 {
			return order
		}
		a, b = a[len(numberA):], b[len(numberB):]
	}
	return cmp.Compare(a, b)
}

func (t text) leadingDigits() string {
	return string(t[:len(t)-len(strings.TrimLeft(string(t), "0123456789"))])
}

func clip(s string, maxRunes int) string {
	if start := fmt.Sprintf("%.*s", maxRunes, s); len(start) < len(s) {
		return start + "…"
	}
	return s
}

func texts(all []string) []text {
	converted := make([]text, len(all))
	for i, s := range all {
		converted[i] = text(s)
	}
	return converted
}

// percent keeps two digits of a share, however many backends there are, and
// does not round nearly all up to all.
func percent(fraction float64) string {
	if fraction > 0.99 && fraction < 1 {
		return fmt.Sprintf("%.1f%%", min(fraction*100, 99.9))
	}
	decimals := 0
	for scaled := fraction * 100; scaled > 0 && scaled < 9.95 && decimals < 4; scaled *= 10 {
		decimals++
	}
	return strconv.FormatFloat(fraction*100, 'f', decimals, 64) + "%"
}

func commas[N int | uint64](n N) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", commas(n/1000), n%1000)
}

func plural[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return commas(n) + " " + noun
}

// namesOf names the first of some backends, and counts the others.
func namesOf(backends []backend) string {
	if len(backends) == 1 {
		return backends[0].ID.Short()
	}
	return backends[0].ID.Short() + " and " + plural(len(backends)-1, "other")
}

// subject names some backends, with the verb that agrees.
func subject(backends []backend, singular, pluralVerb string) string {
	if len(backends) == 1 {
		return namesOf(backends) + " " + singular
	}
	return namesOf(backends) + " " + pluralVerb
}
