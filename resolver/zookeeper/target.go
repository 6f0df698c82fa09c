package zookeeper

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/grpchash/grpchash/internal/hostport"
)

const (
	targetForm      = "zookeeper://host:2181,host:2181/interface?group=&version="
	maxTargetLength = 4096
	defaultPort     = "2181"
)

// A target names a service in a registry.
type target struct {
	servers        []string
	service        string
	group, version selector
	root           string // of providers, mappings and metadata
	instanceRoot   string
}

func parseTarget(text string) (target, error) {
	// This comes first because later errors quote parts of the text.
	if strings.Contains(text, "@") {
		return target{}, errors.New("the target has an '@'; pass credentials with WithDigestAuth, since targets are logged")
	}
	if len(text) > maxTargetLength {
		return target{}, fmt.Errorf("the target has %d bytes; the limit is %d", len(text), maxTargetLength)
	}
	t, err := splitTarget(strings.TrimSpace(text))
	if err != nil {
		return target{}, fmt.Errorf("%w; the form is %s", err, targetForm)
	}
	return t, nil
}

func splitTarget(text string) (target, error) {
	u, err := url.Parse(text)
	if err != nil {
		return target{}, errors.Unwrap(err) // the outer error quotes the whole text
	}
	if u.Scheme != Scheme || u.Fragment != "" {
		return target{}, errors.New("the target has the wrong scheme, or a '#'")
	}
	query, err := parseQuery(u.RawQuery)
	if err != nil {
		return target{}, err
	}
	t := target{
		service: strings.Trim(u.Path, "/ "),
		group:   splitList(query["group"]),
		version: splitList(query["version"]),
	}
	if t.servers, err = parseServers(u.Host + "," + query["backup"]); err != nil {
		return target{}, err
	}
	if !isNodeName(t.service) || !isParameterText(t.service) {
		return target{}, fmt.Errorf("interface %q is not a name such as org.example.Greeter", t.service)
	}
	// Dubbo moves both trees when its registry has a group, even the group "dubbo".
	t.root, t.instanceRoot = "/dubbo", "/services"
	if root := query["root"]; root != "" {
		t.root = path.Join("/", root)
		t.instanceRoot = t.root
	}
	return t, nil
}

func parseQuery(text string) (map[string]string, error) {
	values, err := url.ParseQuery(text)
	if err != nil {
		return nil, err
	}
	query := make(map[string]string)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name := strings.ToLower(strings.TrimSpace(key))
		if !slices.Contains([]string{"group", "version", "root", "backup"}, name) {
			return nil, fmt.Errorf("parameter %.40q is not one of group, version, root and backup", key)
		}
		if _, repeated := query[name]; repeated || len(values[key]) > 1 {
			return nil, fmt.Errorf("parameter %q is given twice", name)
		}
		query[name] = strings.TrimSpace(values[key][0])
	}
	return query, nil
}

func parseServers(list string) ([]string, error) {
	servers := splitList(list)
	if len(servers) == 0 {
		return nil, errors.New("the target names no ZooKeeper server")
	}
	for i, server := range servers {
		if !strings.Contains(server, ":") || strings.HasSuffix(server, "]") {
			servers[i] += ":" + defaultPort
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

// isNodeName reports whether name is exactly one step of a path.
func isNodeName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

func (t target) providersPath() string {
	return path.Join(t.root, url.QueryEscape(t.service), "providers")
}

// wants reports whether p is a gRPC server of the target's group and version.
func (t target) wants(p provider) bool {
	return p.speaksGRPC() && t.group.matches(p.params["group"]) && t.version.matches(p.params["version"])
}

// A selector lists the groups, or the versions, that a client accepts.
type selector []string

func (s selector) matches(value string) bool {
	return len(s) == 0 && value == "" || slices.Contains(s, value) || slices.Contains(s, "*")
}

// single returns the one value that s accepts, if it has just one.
func (s selector) single() (value string, ok bool) {
	if len(s) > 1 || slices.Contains(s, "*") {
		return "", false
	}
	return cmp.Or(s...), true
}

func describeVariant(group, version string) string {
	return fmt.Sprintf("group %.60q and version %.60q", group, version)
}
