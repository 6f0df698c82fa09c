package zookeeper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// An instance is an application-level node: one process, with no word of its services.
type instance struct {
	Address string
	Port    int
	Payload struct{ Metadata map[string]string }
}

func parseInstance(data []byte) (instance, error) {
	var i instance
	if err := json.Unmarshal(data, &i); err != nil {
		return instance{}, err
	}
	if !isNodeName(i.revision()) {
		return instance{}, errors.New("it has no usable dubbo.metadata.revision")
	}
	return i, nil
}

// revision names the metadata that lists the instance's services.
func (i instance) revision() string { return i.Payload.Metadata["dubbo.metadata.revision"] }

// publishesMetadata is false when only the process itself can list its services.
func (i instance) publishesMetadata() bool {
	return i.Payload.Metadata["dubbo.metadata.storage-type"] == "remote"
}

// offer returns the instance as a provider of s.
func (i instance) offer(s service) (provider, error) {
	port, err := i.portOf(s)
	if err != nil {
		return provider{}, err
	}
	params := map[string]string{}
	maps.Copy(params, i.Payload.Metadata)
	maps.Copy(params, s.Params)
	params["group"], params["version"] = s.Group, s.Version
	return provider{protocol: s.Protocol, address: i.Address + ":" + strconv.Itoa(port), path: s.Path, params: params}, nil
}

// portOf prefers what is specific to s: the instance's own port may be another protocol's.
func (i instance) portOf(s service) (int, error) {
	if s.Port > 0 {
		return s.Port, nil
	}
	var endpoints []struct {
		Protocol string
		Port     int
	}
	if err := json.Unmarshal([]byte(cmp.Or(i.Payload.Metadata["dubbo.endpoints"], "[]")), &endpoints); err != nil {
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
