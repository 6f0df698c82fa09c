package kubernetes

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/resolver"
	"k8s.io/apimachinery/pkg/util/validation"
)

// maxHold catches a slip of the unit, which would keep removed pods for good.
const maxHold = 24 * time.Hour

// A service is what a target names.
type service struct {
	host      string // the name that TLS verifies
	name      string
	namespace string // empty for the client's own
	port      port
	hold      time.Duration // 0 for none
}

func parseTarget(target resolver.Target) (service, error) {
	u, endpoint := target.URL, target.Endpoint()
	var s service
	var err error
	// The forms with two slashes are those of github.com/sercand/kuberesolver.
	switch {
	case u.User != nil || u.Fragment != "":
		err = errors.New("the target takes nothing before '@' or after '#'")
	case u.Host == "":
		s, err = parseService(endpoint)
	case endpoint == "":
		s, err = parseService(u.Host)
	default:
		s, err = parseServiceIn(strings.ToLower(u.Host), endpoint)
	}
	if err != nil {
		return service{}, err
	}
	// Certificates made for kuberesolver have this name, however long the target's.
	if u.Host != "" && s.namespace != "" {
		s.host = s.name + "." + s.namespace
	}
	if s.hold, err = parseHold(u.RawQuery); err != nil {
		return service{}, err
	}
	return s, nil
}

// parseService reads host[:port].
func parseService(text string) (service, error) {
	// Kubernetes allows only lower case in these names, so folding loses nothing.
	host, portText, hasPort := strings.Cut(strings.ToLower(text), ":")
	s, err := parseHost(strings.TrimSuffix(strings.TrimSpace(host), "."))
	if err == nil && hasPort {
		s.port, err = parsePort(strings.TrimSpace(portText))
	}
	return s, err
}

// parseServiceIn reads the two parts of kubernetes://namespace/host[:port].
func parseServiceIn(namespace, text string) (service, error) {
	if !isLabel(namespace) {
		return service{}, fmt.Errorf("between two slashes and a service, %+.70q must be a namespace of %s", namespace, labelRule)
	}
	s, err := parseService(text)
	if err == nil && s.namespace != "" && s.namespace != namespace {
		err = fmt.Errorf("the target names two namespaces, %q and %q", namespace, s.namespace)
	}
	s.namespace = namespace
	return s, err
}

func parseHold(query string) (time.Duration, error) {
	if query == "" {
		return 0, nil
	}
	options, err := url.ParseQuery(strings.ToLower(query))
	if err != nil || len(options) != 1 || len(options["hold"]) != 1 {
		return 0, fmt.Errorf("the target has %+.70q after '?'; it takes only one hold, such as hold=2m", query)
	}
	hold, err := time.ParseDuration(strings.TrimSpace(options.Get("hold")))
	if err != nil || hold < 0 || hold > maxHold {
		return 0, fmt.Errorf("hold is %+.70q; want a duration with a unit, such as 2m, from 0 to %gh", options.Get("hold"), maxHold.Hours())
	}
	return hold, nil
}

// parseHost reads service[.namespace[.svc[.cluster-domain]]].
func parseHost(host string) (service, error) {
	if len(host) > validation.DNS1123SubdomainMaxLength {
		return service{}, fmt.Errorf("name %.40q... has %d bytes; the limit is %d", host, len(host), validation.DNS1123SubdomainMaxLength)
	}
	labels := strings.Split(host, ".")
	for i, label := range labels {
		// The cluster's domain is not looked up, and may have underscores.
		if inDomain := i > 2; !isLabel(label) && (!inDomain || !isLabel(strings.ReplaceAll(label, "_", "-"))) {
			return service{}, fmt.Errorf("name %+q has the part %+q; want %s", host, label, labelRule)
		}
	}
	if len(labels) > 2 && labels[2] != "svc" {
		return service{}, fmt.Errorf("name %q has %q after the namespace; only .svc and the cluster's domain may follow it",
			host, labels[2])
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
		return port{}, errors.New("the target has no port after its colon")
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
