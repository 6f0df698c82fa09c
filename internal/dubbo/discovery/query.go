package discovery

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// QueryParameters are the parameters of a target that make up its [Query].
var QueryParameters = []string{"group", "version", "tag", "migration", "registry-type", "provided-by", "enable-empty-protection"}

// A Query is what a consumer asks of a registry.
type Query struct {
	Service        string
	Group, Version Selector
	Tag            string
	Migration      Migration
	// ProvidedBy names applications, with commas between them, in place of the registry's mapping.
	ProvidedBy string
	// EmptyProtection keeps the last providers in use for as long as none is registered.
	EmptyProtection bool
}

// A Migration says which level of the registry to use.
type Migration int

// The steps of Dubbo's migration from interfaces to applications.
const (
	ApplicationFirst Migration = iota
	ForceInterface
	ForceApplication
)

var migrations = map[string]Migration{
	"": ApplicationFirst, "APPLICATION_FIRST": ApplicationFirst, "FORCE_INTERFACE": ForceInterface, "FORCE_APPLICATION": ForceApplication,
}

// NewQuery reads a target's parameters.
func NewQuery(service string, parameters map[string]string) (Query, error) {
	if !isName(service) || !IsParameterText(service) {
		return Query{}, fmt.Errorf("interface %q is not a name such as org.example.Greeter", service)
	}
	step := parameters["migration"]
	migration, ok := migrations[strings.ToUpper(step)]
	if !ok {
		return Query{}, fmt.Errorf("migration %.40q is not one of APPLICATION_FIRST, FORCE_INTERFACE and FORCE_APPLICATION", step)
	}
	// Dubbo's consumers read only instances from such a registry (ServiceDiscoveryMigrationInvoker).
	if kind := parameters["registry-type"]; kind != "" {
		if !strings.EqualFold(kind, "service") || step != "" && migration != ForceApplication {
			return Query{}, fmt.Errorf(`registry-type is %.40q; it can only be "service", which means migration=FORCE_APPLICATION`, kind)
		}
		migration = ForceApplication
	}
	applications := splitList(parameters["provided-by"])
	for _, application := range applications {
		if !isName(application) {
			return Query{}, fmt.Errorf("provided-by has %.40q, which is not an application's name", application)
		}
	}
	protection, err := ParseEmptyProtection(parameters)
	if err != nil {
		return Query{}, err
	}
	return Query{
		Service:         service,
		Group:           splitList(parameters["group"]),
		Version:         splitList(parameters["version"]),
		Tag:             parameters["tag"],
		Migration:       migration,
		ProvidedBy:      strings.Join(applications, ","),
		EmptyProtection: protection,
	}, nil
}

// ParseEmptyProtection reads a target's enable-empty-protection.
func ParseEmptyProtection(parameters map[string]string) (bool, error) {
	text := strings.ToLower(parameters["enable-empty-protection"])
	if text != "" && text != "true" && text != "false" {
		return false, fmt.Errorf("enable-empty-protection is %.40q; want true or false", text)
	}
	return text == "true", nil
}

// wants reports whether p has the query's group and version.
func (q Query) wants(p Provider) bool {
	return q.Group.matches(p.Params["group"]) && q.Version.matches(p.Params["version"])
}

// A Selector lists the groups, or the versions, that a client accepts.
type Selector []string

// matches reports whether a provider with value will do.
func (s Selector) matches(value string) bool {
	return len(s) == 0 && value == "" || slices.Contains(s, value) || slices.Contains(s, "*")
}

// Single returns the one value that s accepts, if it has just one.
func (s Selector) Single() (value string, ok bool) {
	if len(s) > 1 || slices.Contains(s, "*") {
		return "", false
	}
	return cmp.Or(s...), true
}

func describeVariant(group, version string) string {
	return fmt.Sprintf("group %.60q and version %.60q", group, version)
}
