package lbconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/grpchash/grpchash/internal/dubbo"
)

// A parser checks one value. Its error says what is allowed.
type parser[T any] func(value) (T, error)

// trimmed returns "" for a value that is not a string.
func (v value) trimmed() string {
	var s string
	_ = json.Unmarshal(v.text, &s)
	return strings.TrimSpace(s)
}

func parseBool(v value) (result bool, err error) {
	if json.Unmarshal(v.text, &result) != nil {
		return false, errors.New("want true or false")
	}
	return result, nil
}

// intBetween also accepts a number in quotes, as Dubbo's settings have them.
func intBetween(low, high int) parser[int] {
	return func(v value) (int, error) {
		n, err := strconv.Atoi(strings.Trim(string(v.text), `" `))
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("want a whole number from %d to %d", low, high)
		}
		return n, nil
	}
}

// oneOf accepts the choices in any letter case.
func oneOf(choices ...string) parser[string] {
	return func(v value) (string, error) {
		choice := strings.ToLower(v.trimmed())
		if !slices.Contains(choices, choice) {
			return "", fmt.Errorf(`want "%s"`, strings.Join(choices, `" or "`))
		}
		return choice, nil
	}
}

// listOf accepts a list that has a string for each of a call's arguments.
func listOf(parse parser[string]) parser[[]string] {
	return func(v value) ([]string, error) {
		var entries []json.RawMessage
		if json.Unmarshal(v.text, &entries) != nil || len(entries) == 0 || len(entries) > dubbo.MaxIndices {
			return nil, fmt.Errorf("want a list of 1 to %d strings", dubbo.MaxIndices)
		}
		list := make([]string, len(entries))
		for i, entry := range entries {
			var err error
			list[i], err = parse(value{v.problems, v.path, entry})
			if err != nil {
				return nil, fmt.Errorf("for entry %d, %w", i, err)
			}
		}
		return list, nil
	}
}

var (
	headerName = regexp.MustCompile(`^[0-9a-z_.-]+$`)
	fieldPath  = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)
)

func parseHeader(v value) (string, error) {
	name := strings.ToLower(v.trimmed())
	if !headerName.MatchString(name) {
		return "", errors.New("want a header name of letters, digits, '-', '_' and '.'")
	}
	return name, nil
}

func parseHeaderOrNone(v value) (string, error) {
	if string(v.text) == `""` {
		return "", nil
	}
	return parseHeader(v)
}

func parseFieldPath(v value) (string, error) {
	if !fieldPath.MatchString(v.trimmed()) {
		return "", errors.New(`want a protobuf field path such as "user.id"`)
	}
	return v.trimmed(), nil
}

// parseIndices accepts [0,1], Dubbo's "0,1" and a lone index. As in Dubbo, an
// empty string leaves the setting unset.
func parseIndices(v value) ([]int, error) {
	var indices string
	if json.Unmarshal(v.text, &indices) != nil {
		indices = strings.TrimSuffix(strings.TrimPrefix(string(v.text), "["), "]")
	} else if strings.TrimSpace(indices) == "" {
		return nil, nil
	}
	return dubbo.AppendIndices([]int{}, indices)
}

func parseZone(v value) (zone string, err error) {
	if json.Unmarshal(v.text, &zone) != nil {
		return "", errors.New(`want a zone's name, such as "eu-west-1a"`)
	}
	return strings.TrimSpace(zone), nil
}

// parseDuration warns of a length that is probably a slip.
func parseDuration(v value) (Duration, error) {
	length, err := parseLongDuration(v)
	if time.Duration(length) > time.Minute {
		v.warnf(`%s is %s, which is over a minute; milliseconds are written "ms"`, v.path, v.excerpt())
	}
	return length, err
}

// parseLongDuration is for a setting that may well be some minutes.
func parseLongDuration(v value) (Duration, error) {
	length, err := time.ParseDuration(v.trimmed())
	if err != nil || length < 0 {
		return 0, errors.New(`want a duration of zero or more, such as "500ms"`)
	}
	return Duration(length), nil
}

func parseBound(v value) (Bound, error) {
	if on, err := parseBool(v); err == nil {
		return Bound{On: on}, nil
	}
	o := v.open()
	defer o.close()
	return Bound{
		On:          true,
		Factor:      orZero(read(o, "factor", parseFactor)),
		MinInFlight: orZero(read(o, "minInFlight", intBetween(1, 1_000_000))),
	}, nil
}

func parseFactor(v value) (factor float64, err error) {
	if json.Unmarshal(v.text, &factor) != nil || factor < 1 || factor > 1000 {
		return 0, errors.New("want a number from 1 to 1000")
	}
	return factor, nil
}

func parseHedge(v value) (h Hedge, err error) {
	if string(v.text) == "false" {
		return h, nil
	}
	errNoDelay := errors.New(`want false, or an object with a delay, such as {"delay":"10ms"}`)
	if v.text[0] != '{' {
		return h, errNoDelay
	}
	o := v.open()
	defer o.close()
	h.On = true
	h.Delay = time.Duration(orZero(read(o, "delay", parseDelay)))
	h.Budget = orZero(read(o, "budget", parseBudget))
	if h.Delay == 0 {
		return h, errNoDelay
	}
	return h, nil
}

func parseDelay(v value) (Duration, error) {
	delay, err := parseDuration(v)
	if err != nil || delay == 0 {
		return 0, errors.New(`want a duration above zero, such as "10ms"`)
	}
	return delay, nil
}

func parseBudget(v value) (share float64, err error) {
	if json.Unmarshal(v.text, &share) != nil || share <= 0 || share > 1 {
		return 0, errors.New("want a share of the calls, above 0 and at most 1, such as 0.1")
	}
	return share, nil
}
