package discovery

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/grpchash/grpchash/internal/hostport"
)

// MaxTargetLength is in bytes.
const MaxTargetLength = 4096

// A Syntax describes one resolver's targets, which look like Dubbo's registry
// addresses with a service's name for a path.
type Syntax struct {
	Scheme, Product, DefaultPort string
	Form                         string // shown in errors
	AuthOption                   string // the option that takes credentials
	// Parameters are the resolver's own, beside a [Query]'s and backup.
	Parameters []string
	// Ignored are Dubbo's settings for this kind of registry that cannot affect a list.
	Ignored []string
}

// ignoredParameters are the settings that any registry address may have in a
// Dubbo config, and that cannot affect which providers a consumer sees.
var ignoredParameters = []string{
	"timeout", "session", "client", "server", "transporter", "check", "wait", "retry.period", "retry.times", "reconnect.period",
	"file", "file.cache", "file-cache", "save.file", "delay-notification",
	"register", "register-mode", "register-consumer-url", "dynamic", "simplified", "extra-keys", "accepts",
	"default", "preferred", "weight", "zone", "cluster", "use-as-config-center", "use-as-metadata-center",
	"application", "dubbo", "release", "pid", "timestamp", "qos.enable",
}

// A Target is a target's text, taken apart.
type Target struct {
	Servers    []string // host:port
	Path       string   // with no slash at either end
	Parameters map[string]string
}

// Parse checks what all registries' targets have in common.
func (s Syntax) Parse(text string) (Target, error) {
	// This comes first because later errors quote parts of the text.
	if strings.Contains(text, "@") {
		return Target{}, fmt.Errorf("the target has an '@'; pass credentials with %s, since targets are logged", s.AuthOption)
	}
	if len(text) > MaxTargetLength {
		return Target{}, fmt.Errorf("the target has %d bytes; the limit is %d", len(text), MaxTargetLength)
	}
	t, err := s.split(strings.TrimSpace(text))
	if err != nil {
		return Target{}, s.Explain(err)
	}
	return t, nil
}

// Explain adds the form of a target to an error in one.
func (s Syntax) Explain(err error) error { return fmt.Errorf("%w; the form is %s", err, s.Form) }

func (s Syntax) split(text string) (Target, error) {
	u, err := url.Parse(text)
	if err != nil {
		return Target{}, errors.Unwrap(err) // the outer error quotes the whole text
	}
	if u.Scheme != s.Scheme || u.Fragment != "" {
		return Target{}, errors.New("the target has the wrong scheme, or a '#'")
	}
	t := Target{Path: strings.Trim(u.Path, "/ ")}
	if t.Parameters, err = s.parseParameters(u.RawQuery); err != nil {
		return Target{}, err
	}
	t.Servers, err = s.parseServers(u.Host + "," + t.Parameters["backup"])
	return t, err
}

func (s Syntax) parseParameters(text string) (map[string]string, error) {
	values, err := url.ParseQuery(text)
	if err != nil {
		return nil, err
	}
	known := slices.Concat(QueryParameters, s.Parameters, []string{"backup"})
	ignored := slices.Concat(ignoredParameters, s.Ignored)
	parameters := make(map[string]string)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name := strings.ToLower(strings.TrimSpace(key))
		_, repeated := parameters[name]
		switch {
		case slices.ContainsFunc(ignored, func(other string) bool { return strings.EqualFold(other, name) }):
		case name == "username" || name == "password":
			return nil, fmt.Errorf("the target has a %q; pass credentials with %s, since targets are logged", name, s.AuthOption)
		case !slices.Contains(known, name):
			return nil, fmt.Errorf("parameter %.40q is not one of %s, nor a setting of Dubbo's that is safe to ignore",
				key, strings.Join(known, ", "))
		case repeated || len(values[key]) > 1:
			return nil, fmt.Errorf("parameter %q is given twice", name)
		default:
			parameters[name] = strings.TrimSpace(values[key][0])
		}
	}
	return parameters, nil
}

func (s Syntax) parseServers(list string) ([]string, error) {
	servers := splitList(list)
	if len(servers) == 0 {
		return nil, fmt.Errorf("the target names no %s server", s.Product)
	}
	for i, server := range servers {
		if !strings.Contains(server, ":") || strings.HasSuffix(server, "]") {
			servers[i] += ":" + s.DefaultPort
		}
		if err := hostport.Check(servers[i]); err != nil {
			return nil, err
		}
	}
	return servers, nil
}

// splitList returns the entries between commas, without spaces or empty ones.
func splitList(text string) []string {
	var entries []string
	for entry := range strings.SplitSeq(text, ",") {
		if entry = strings.TrimSpace(entry); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

// isName reports whether name is exactly one step of a path.
func isName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}
