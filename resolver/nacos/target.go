package nacos

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/nacos-group/nacos-sdk-go/v2/common/constant"

	"github.com/grpchash/grpchash/internal/dubbo/discovery"
)

var syntax = discovery.Syntax{
	Scheme: Scheme, Product: "Nacos", DefaultPort: "8848", AuthOption: "WithCredentials",
	Form:       "nacos://host:8848,host:8848/service?namespace=&group=, where a Dubbo service is providers:interface:version:group",
	Parameters: append([]string{"namespace"}, slices.Sorted(maps.Keys(synonyms))...),
	Ignored: []string{
		"nacos.check", "nacos.retry", "nacos.retry-wait", "namingLoadCacheAtStart",
		// These are go-zero's.
		"appName", "logLevel", "logDir", "cacheDir", "notLoadCacheAtStart", "updateCacheWhenEmpty",
	},
}

const emptyProtection = "enable-empty-protection"

// synonyms are what go-zero and Nacos's Java client call some parameters, in lower case.
var synonyms = map[string]string{"namespaceid": "namespace", "groupname": "group", "namingpushemptyprotection": emptyProtection}

// dubboPrefix starts the name under which Dubbo registers an interface's providers.
const dubboPrefix = "providers:"

// A target names a service in a registry.
type target struct {
	discovery.Query // of a plain service, only Service and EmptyProtection are set
	dubbo           bool
	servers         []server
	// These are Nacos's own. name is that of the interface level, for Dubbo.
	namespace, group, name string
}

// A server has two host:port addresses.
type server struct{ http, grpc string }

func parseTarget(text string) (target, error) {
	parts, err := syntax.Parse(text)
	if err != nil {
		return target{}, err
	}
	if err := mergeSynonyms(parts.Parameters); err != nil {
		return target{}, syntax.Explain(err)
	}
	t := target{
		namespace: cmp.Or(parts.Parameters["namespace"], constant.DEFAULT_NAMESPACE_ID),
		group:     cmp.Or(parts.Parameters["group"], constant.DEFAULT_GROUP),
	}
	if t.servers, err = withGRPCPorts(parts.Servers); err == nil {
		err = t.setService(parts.Path, parts.Parameters)
	}
	if err != nil {
		return target{}, syntax.Explain(err)
	}
	return t, nil
}

func mergeSynonyms(parameters map[string]string) error {
	for _, synonym := range slices.Sorted(maps.Keys(synonyms)) {
		name, value := synonyms[synonym], parameters[synonym]
		other := parameters[name]
		switch {
		case value == "":
		case other == "":
			parameters[name] = value
		case name == emptyProtection:
			// In Java these are two guards, and either keeps the list.
			if strings.EqualFold(value, "true") {
				parameters[name] = value
			}
		case other != value:
			return fmt.Errorf("parameters %q and %q mean the same, but differ", name, synonym)
		}
	}
	return nil
}

func withGRPCPorts(addresses []string) ([]server, error) {
	var servers []server
	for _, address := range addresses {
		host, portText, _ := net.SplitHostPort(address) // checked by syntax.Parse
		port, _ := strconv.Atoi(portText)
		port += constant.RpcPortOffset
		if port > math.MaxUint16 {
			return nil, fmt.Errorf("server %q leaves no room for Nacos's gRPC port, which is %d higher", address, constant.RpcPortOffset)
		}
		servers = append(servers, server{http: address, grpc: net.JoinHostPort(host, strconv.Itoa(port))})
	}
	return servers, nil
}

func (t *target) setService(name string, parameters map[string]string) (err error) {
	if name == "" {
		return errors.New("the target names no service")
	}
	if parameters["version"] != "" {
		return errors.New("a Dubbo service's version is part of its name, not a parameter")
	}
	rest, isDubbo := strings.CutPrefix(name, dubboPrefix)
	if !isDubbo {
		return t.setPlainService(name, parameters)
	}
	if strings.Count(rest, ":") > 2 || strings.ContainsAny(rest, ",* ") {
		return fmt.Errorf("service %q is not one interface with at most one version and one group", name)
	}
	fields := strings.Split(rest+"::", ":")[:3]
	parameters = maps.Clone(parameters)
	parameters["version"], parameters["group"] = fields[1], fields[2]
	t.dubbo, t.name = true, dubboPrefix+strings.Join(fields, ":")
	t.Query, err = discovery.NewQuery(fields[0], parameters)
	return err
}

func (t *target) setPlainService(name string, parameters map[string]string) (err error) {
	for _, key := range discovery.QueryParameters {
		if key != "group" && key != emptyProtection && parameters[key] != "" {
			return fmt.Errorf("parameter %q is for a Dubbo service, whose name starts with %q", key, dubboPrefix)
		}
	}
	t.Service, t.name = name, name
	t.EmptyProtection, err = discovery.ParseEmptyProtection(parameters)
	return err
}

// place says where the service is looked for.
func (t target) place() string {
	return fmt.Sprintf("in Nacos's group %s of namespace %s", discovery.Quote(t.group), discovery.Quote(t.namespace))
}
