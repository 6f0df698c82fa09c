package dnspoll

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/hostport"
)

// srvName matches _service._proto.name, and captures the name.
var srvName = regexp.MustCompile(`^_[\w-]+\._[\w-]+\.([\w-]+(?:\.[\w-]+)*)\.?$`)

type target struct {
	server    string // host:port, or empty for the system's servers
	name      string
	port      uint16 // 0 when name has SRV records
	authority string
	options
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
	if parsed.options, err = parseOptions(t.URL.RawQuery); err != nil {
		return target{}, err
	}
	if parsed.port != 0 && parsed.identity != byHost {
		return target{}, errors.New("identity is for SRV records, and a name with a port is looked up as A and AAAA")
	}
	if parsed.port == 0 && parsed.family != anyFamily {
		return target{}, errors.New("family is for A and AAAA records, and a name with no port is looked up as SRV, " +
			"which makes one backend of a host's addresses")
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
	if isHostName(endpoint) {
		return target{name: endpoint, authority: strings.TrimSuffix(endpoint, ".")}, nil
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

// isHostName reports whether text is a name alone: no IP address, and no port.
func isHostName(text string) bool {
	_, err := netip.ParseAddr(strings.Trim(text, "[]"))
	return err != nil && hostport.Check(text+":1") == nil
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
