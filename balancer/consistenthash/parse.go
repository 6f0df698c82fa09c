package consistenthash

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/serviceconfig"

	"github.com/grpchash/grpchash/internal/dubbo"
	"github.com/grpchash/grpchash/internal/limit"
)

const maxMethods = 1000

var (
	headerName = regexp.MustCompile(`^[0-9a-z_.-]+$`)
	fieldPath  = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)
	methodName = regexp.MustCompile(`^/[^/\s*]+/[^/\s*]*$`)
)

// A parsedConfig holds only what the user wrote, so that a resolver's defaults
// can fill in the rest.
type parsedConfig struct {
	serviceconfig.LoadBalancingConfig
	config   Config
	warnings []string
}

func parseConfig(text json.RawMessage) (*parsedConfig, error) {
	var found problems
	top := found.readObject("", text)
	config := channelConfig(readRouting(top))
	config.ConnectGrace = read(top, "connectGrace", parseGrace)
	config.HotKeys = read(top, "hotKeys", parseBool)

	for i, entry := range read(top, "methods", parseMethodList) {
		o := found.readObject(fmt.Sprintf("methods[%d].", i), entry)
		m := readRouting(o)
		m.Name = read(o, "name", parseMethodName)
		if m.Name == "" {
			found.failf(`%sname is missing; want "/pkg.Service/Method" or "/pkg.Service/"`, o.path)
		} else if slices.ContainsFunc(config.Methods, func(other MethodConfig) bool { return other.Name == m.Name }) {
			found.failf("%sname is %q, which an earlier entry has too", o.path, m.Name)
		}
		for _, name := range []string{"connectGrace", "hotKeys", "methods"} {
			read(o, name, func(json.RawMessage) (bool, error) {
				return false, errors.New("it applies to the whole channel, so set it at the top level")
			})
		}
		o.warnOfUnread()
		config.Methods = append(config.Methods, m)
	}
	top.warnOfUnread()
	return &parsedConfig{config: config, warnings: found.warnings}, found.err
}

// readRouting reads the fields that the top level and a method entry share.
func readRouting(o object) MethodConfig {
	m := MethodConfig{
		Replicas:        read(o, "replicas", intBetween(limit.MinReplicas, limit.MaxReplicas)),
		Header:          read(o, "header", parseHeader),
		ArgumentHeaders: read(o, "argumentHeaders", listOf(parseHeader)),
		Fields:          read(o, "fields", listOf(parseFieldPath)),
		Arguments:       read(o, "arguments", parseIndices),
		IndicesHeader:   read(o, "indicesHeader", pointerTo(parseHeaderOrNone)),
		KeyHash:         read(o, "keyHash", oneOf(hashMD5, hashXX)),
		OnMissingKey:    read(o, "onMissingKey", oneOf(missingSpread, missingHash, missingFail)),
		Failover:        read(o, "failover", oneOf(failoverNext, failoverNone)),
		RetryElsewhere:  read(o, "retryElsewhere", pointerTo(parseBool)),
		BoundedLoad:     read(o, "boundedLoad", o.parseBoundedLoad),
	}
	if m.Header != "" && m.sourceList() != nil || m.ArgumentHeaders != nil && m.Fields != nil {
		o.failf("%sheader, argumentHeaders and fields are alternatives; set only one", o.path)
	}
	if m.Failover == failoverNone && (valueOf(m.RetryElsewhere) || m.BoundedLoad != nil && !m.BoundedLoad.Off) {
		o.warnf(`%sfailover is "none", so retryElsewhere and boundedLoad have no effect`, o.path)
	}
	return m
}

func (o object) parseBoundedLoad(text json.RawMessage) (*BoundedLoad, error) {
	if on, err := parseBool(text); err == nil {
		return &BoundedLoad{Off: !on}, nil
	}
	bound := o.readObject(o.path+"boundedLoad.", text)
	defer bound.warnOfUnread()
	return &BoundedLoad{
		Factor:      read(bound, "factor", parseFactor),
		MinInFlight: read(bound, "minInFlight", intBetween(1, 1_000_000)),
	}, nil
}

func parseFactor(text json.RawMessage) (factor float64, err error) {
	if json.Unmarshal(text, &factor) != nil || factor < 1 || factor > 1000 {
		return 0, errors.New("want a number from 1 to 1000")
	}
	return factor, nil
}

func parseGrace(text json.RawMessage) (time.Duration, error) {
	grace, err := time.ParseDuration(trimmedString(text))
	if err != nil || grace < 0 {
		return 0, errors.New(`want a duration of zero or more, such as "500ms"`)
	}
	// Config keeps zero for "unset".
	return cmp.Or(grace, -1), nil
}

func parseHeader(text json.RawMessage) (string, error) {
	name := strings.ToLower(trimmedString(text))
	if !headerName.MatchString(name) {
		return "", errors.New("want a header name of letters, digits, '-', '_' and '.'")
	}
	return name, nil
}

func parseHeaderOrNone(text json.RawMessage) (string, error) {
	if string(text) == `""` {
		return "", nil
	}
	return parseHeader(text)
}

func parseFieldPath(text json.RawMessage) (string, error) {
	path := trimmedString(text)
	if !fieldPath.MatchString(path) {
		return "", errors.New(`want a protobuf field path such as "user.id"`)
	}
	return path, nil
}

func parseMethodName(text json.RawMessage) (string, error) {
	name := trimmedString(text)
	if !methodName.MatchString(name) {
		return "", errors.New(`want "/pkg.Service/Method" or "/pkg.Service/"`)
	}
	return name, nil
}

func parseMethodList(text json.RawMessage) (entries []json.RawMessage, err error) {
	if json.Unmarshal(text, &entries) != nil || len(entries) > maxMethods {
		return nil, fmt.Errorf("want a list of at most %d objects", maxMethods)
	}
	return entries, nil
}

// parseIndices accepts [0,1], Dubbo's "0,1" and a lone index.
func parseIndices(text json.RawMessage) ([]int, error) {
	var indices string
	if json.Unmarshal(text, &indices) != nil {
		indices = strings.TrimSuffix(strings.TrimPrefix(string(text), "["), "]")
	} else if strings.TrimSpace(indices) == "" {
		return nil, nil
	}
	return dubbo.AppendIndices([]int{}, indices)
}
