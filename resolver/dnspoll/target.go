package dnspoll

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/hostport"
)

const (
	defaultInterval = 5 * time.Second
	minInterval     = 100 * time.Millisecond
)

// srvName matches _service._proto.name, and captures the name.
var srvName = regexp.MustCompile(`^_[\w-]+\._[\w-]+\.([\w-]+(?:\.[\w-]+)*)\.?$`)

type target struct {
	server    string // host:port, or empty for the system's servers
	name      string
	port      uint16 // 0 when name has SRV records
	authority string
	interval  time.Duration
}

func parseTarget(t resolver.Target) (target, error) {
	if t.URL.User != nil || t.URL.Fragment != "" {
		return target{}, errors.New("the target takes no user name and nothing after '#'")
	}
	parsed, err := parseEndpoint(strings.TrimSpace(t.Endpoint()))
	if err != nil {
		return target{}, err
	}
	if parsed.server, err = parseServer(t.URL); err != nil {
		return target{}, err
	}
	if parsed.interval, err = parseInterval(t.URL.RawQuery); err != nil {
		return target{}, err
	}
	// The system's search domains mean nothing to a server of the user's choice.
	if _, err := netip.ParseAddr(parsed.name); err != nil && parsed.server != "" {
		parsed.name = strings.TrimSuffix(parsed.name, ".") + "."
	}
	return parsed, nil
}

func parseEndpoint(endpoint string) (target, error) {
	if endpoint == "" {
		return target{}, errors.New("the target has no name after its third slash")
	}
	if match := srvName.FindStringSubmatch(endpoint); match != nil {
		return target{name: endpoint, authority: match[1]}, nil
	}
	if err := hostport.Check(endpoint); err != nil {
		return target{}, err
	}
	// Check has shown that neither of these fails.
	host, portText, _ := net.SplitHostPort(endpoint)
	port, _ := strconv.ParseUint(portText, 10, 16)
	if srvName.MatchString(host) {
		return target{}, fmt.Errorf("SRV name %q takes no port, since its records give one", host)
	}
	return target{name: host, port: uint16(port), authority: endpoint}, nil
}

func parseServer(u url.URL) (string, error) {
	server := u.Host
	if server == "" {
		return "", nil
	}
	if u.Port() == "" {
		server += ":53"
	}
	if err := hostport.Check(server); err != nil {
		return "", fmt.Errorf("DNS server: %w", err)
	}
	return server, nil
}

func parseInterval(rawQuery string) (time.Duration, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return 0, err
	}
	values := query["interval"]
	delete(query, "interval")
	switch {
	case len(query) > 0:
		return 0, fmt.Errorf("unknown parameter %q", slices.Min(slices.Collect(maps.Keys(query))))
	case len(values) > 1:
		return 0, errors.New("interval is given twice")
	case len(values) == 0:
		return defaultInterval, nil
	}
	interval, err := time.ParseDuration(strings.TrimSpace(values[0]))
	if err != nil || interval < minInterval {
		return 0, fmt.Errorf("interval is %q; want a duration with a unit, of at least %v", values[0], minInterval)
	}
	return interval, nil
}
