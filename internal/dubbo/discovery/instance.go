package discovery

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/grpchash/grpchash/internal/hostport"
)

// An Instance is an application-level entry: one process, with no word of its services.
type Instance struct {
	Host     string
	Port     int
	Metadata map[string]string
}

func (i Instance) address() string { return i.Host + ":" + strconv.Itoa(i.Port) }

// publishesMetadata is false when only the process itself can list its services.
func (i Instance) publishesMetadata() bool {
	return i.Metadata["dubbo.metadata.storage-type"] == "remote"
}

// metadataAddress returns where to dial the instance's metadata service, if
// that takes protobuf over Triple. The older one takes only Hessian.
func (i Instance) metadataAddress() (address string, ok bool) {
	var server struct {
		Protocol string
		Port     json.Number
	}
	err := json.Unmarshal([]byte(i.Metadata["dubbo.metadata-service.url-params"]), &server)
	if err != nil || i.Metadata["meta-v"] != metadataServiceVersion {
		return "", false
	}
	address = dialAddress(i.Host + ":" + server.Port.String())
	return address, server.Protocol == "tri" && hostport.Check(address) == nil
}

// A revision is a set of instances that offer the same services in the same way.
type revision struct {
	application, name string
	instances         []Instance
}

// groupByRevision leaves out instances that offer nothing, as Dubbo does.
func groupByRevision(application string, instances []Instance, warn *Warnings) []revision {
	byName := make(map[string][]Instance)
	for _, i := range instances {
		switch name := i.Metadata["dubbo.metadata.revision"]; {
		case name == "" || name == "0":
		case !isName(name):
			warn.Add("skipped the instance of %s at %s: it has no usable dubbo.metadata.revision", Quote(application), Quote(i.address()))
		default:
			byName[name] = append(byName[name], i)
		}
	}
	var revisions []revision
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		revisions = append(revisions, revision{application, name, byName[name]})
	}
	return revisions
}

func (r revision) metadataAddresses() []string {
	var addresses []string
	for _, i := range r.instances {
		if address, ok := i.metadataAddress(); ok {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// offer returns the instance, of the named application, as a provider of s.
func (i Instance) offer(application string, s service) (Provider, error) {
	port, err := i.portOf(s)
	if err != nil {
		return Provider{}, err
	}
	params := map[string]string{}
	maps.Copy(params, i.Metadata)
	maps.Copy(params, s.Params)
	params["group"], params["version"] = s.Group, s.Version
	params["application"] = application
	address := i.Host + ":" + strconv.Itoa(port)
	return Provider{Protocol: s.Protocol, Address: address, Path: s.Path, Params: params, fromInstance: true}, nil
}

// portOf prefers what is specific to s: the instance's own port may be another protocol's.
func (i Instance) portOf(s service) (int, error) {
	if s.Port > 0 {
		return s.Port, nil
	}
	var endpoints []struct {
		Protocol string
		Port     int
	}
	if err := json.Unmarshal([]byte(cmp.Or(i.Metadata["dubbo.endpoints"], "[]")), &endpoints); err != nil {
		return 0, fmt.Errorf("dubbo.endpoints: %w", err)
	}
	for _, endpoint := range endpoints {
		if endpoint.Protocol == s.Protocol {
			return endpoint.Port, nil
		}
	}
	return i.Port, nil
}

// A service is one entry of an application's metadata.
type service struct {
	Name, Group, Version, Protocol, Path string
	Port                                 int
	Params                               map[string]string
}

// parseMetadata returns the entries for the named service, in a fixed order.
func parseMetadata(data []byte, name string) ([]service, error) {
	var metadata struct{ Services map[string]service }
	if err := json.Unmarshal(data, &metadata); err != nil {
		return nil, err
	}
	var services []service
	for _, key := range slices.Sorted(maps.Keys(metadata.Services)) {
		if s := metadata.Services[key]; s.Name == name {
			services = append(services, s)
		}
	}
	return services, nil
}
