package kubernetes

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc/resolver"
	"k8s.io/apimachinery/pkg/util/validation"
)

// A service is what a target names.
type service struct {
	host      string // all that comes before the port
	name      string
	namespace string // empty for the client's own
	port      port
}

// A port has either a name or a number.
type port struct {
	name   string
	number int32
}

func (p port) String() string {
	if p.name != "" {
		return strconv.Quote(p.name)
	}
	return strconv.Itoa(int(p.number))
}

func parseTarget(target resolver.Target) (service, error) {
	switch u := target.URL; {
	case u.Host != "" || u.User != nil:
		return service{}, errors.New("the target needs three slashes before the service")
	case u.RawQuery != "" || u.Fragment != "":
		return service{}, errors.New("the target takes nothing after '?' or '#'")
	}
	// Kubernetes allows only lower case in these names, so folding loses nothing.
	host, portText, _ := strings.Cut(strings.ToLower(target.Endpoint()), ":")
	s, err := parseHost(strings.TrimSuffix(strings.TrimSpace(host), "."))
	if err != nil {
		return service{}, err
	}
	if s.port, err = parsePort(strings.TrimSpace(portText)); err != nil {
		return service{}, err
	}
	return s, nil
}

// parseHost reads service[.namespace[.svc[.cluster-domain]]].
func parseHost(host string) (service, error) {
	if len(host) > validation.DNS1123SubdomainMaxLength {
		return service{}, fmt.Errorf("name %.40q... has %d bytes; the limit is %d", host, len(host), validation.DNS1123SubdomainMaxLength)
	}
	labels := strings.Split(host, ".")
	for _, label := range labels {
		if !isLabel(label) {
			return service{}, fmt.Errorf("name %+q has the part %+q; want %s", host, label, labelRule)
		}
	}
	if len(labels) > 2 && labels[2] != "svc" {
		return service{}, fmt.Errorf("name %q has %q after the namespace; only .svc and the cluster's domain may follow it", host, labels[2])
	}
	s := service{host: host, name: labels[0]}
	if len(labels) > 1 {
		s.namespace = labels[1]
	}
	return s, nil
}

func parsePort(text string) (port, error) {
	switch {
	case text == "":
		return port{}, errors.New("the target has no port")
	case strings.Trim(text, "0123456789") == "":
		number, err := strconv.ParseUint(text, 10, 16)
		if err != nil || number == 0 {
			return port{}, fmt.Errorf("port %.70q is out of range; want 1 to 65535", text)
		}
		return port{number: int32(number)}, nil
	case !isLabel(text):
		return port{}, fmt.Errorf("port %+.70q is neither a number nor a name of %s", text, labelRule)
	}
	return port{name: text}, nil
}

const labelRule = "1 to 63 ASCII letters, digits and inner hyphens"

func isLabel(text string) bool { return len(validation.IsDNS1123Label(text)) == 0 }
