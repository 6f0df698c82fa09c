package nacos

import (
	"errors"
	"strings"

	"github.com/nacos-group/nacos-sdk-go/v2/common/constant"

	"github.com/grpchash/grpchash/internal/dubbo/discovery"
)

// readDubbo lists the providers of a Dubbo service.
func readDubbo(r *reading) (discovery.Listing, error) {
	registry := &dubboRegistry{reading: r, target: r.source.target}
	listing, err := r.source.reader.Read(r.session.ctx, registry)
	if err == nil && registry.foundInstances && !registry.wasRefused {
		r.source.usedInstances = true
	}
	return listing, err
}

// A dubboRegistry is a [discovery.Registry] in the services and configs that
// Dubbo keeps in Nacos. It lasts for one reading.
type dubboRegistry struct {
	reading *reading
	target  target
	// These describe the application level.
	foundInstances, wasRefused bool
}

// A dispensable error is of something that the list can do without, with a warning.
type dispensable struct{ error }

// serviceName spells a name as Dubbo does for Nacos, which refuses the $ of an inner class.
func serviceName(name string) string { return strings.ReplaceAll(name, "$", "___") }

// newConfigKey spells a config's name as Dubbo's NacosConfigServiceWrapper does.
func newConfigKey(namespace, group, dataID string) configKey {
	spell := func(name string) string { return strings.ReplaceAll(serviceName(name), "/", "-") }
	return configKey{namespace, configName{spell(group), spell(dataID)}}
}

// Providers includes the unhealthy ones, as Dubbo's NacosRegistry does.
func (d *dubboRegistry) Providers(*discovery.Warnings) ([]discovery.Provider, error) {
	instances, err := d.reading.instances(serviceName(d.target.name))
	var providers []discovery.Provider
	for _, i := range instances {
		providers = append(providers, discovery.Provider{
			Protocol: i.Metadata["protocol"], Address: registeredAddress(i), Path: i.Metadata["path"], Params: i.Metadata,
		})
	}
	return providers, err
}

func (d *dubboRegistry) Applications() (string, error) {
	names, err := d.lastingConfig("mapping", d.target.Service)
	return string(names), err
}

// Instances leaves out the unhealthy ones, as Dubbo's NacosServiceDiscovery does when it asks for them.
func (d *dubboRegistry) Instances(application string, _ *discovery.Warnings) ([]discovery.Instance, error) {
	all, err := d.reading.instances(serviceName(application))
	var instances []discovery.Instance
	for _, i := range all {
		if i.Healthy {
			instances = append(instances, discovery.Instance{Host: i.Ip, Port: int(i.Port), Metadata: i.Metadata})
			d.foundInstances = true
		}
	}
	return instances, d.applicationLevelError(err)
}

func (d *dubboRegistry) Metadata(application, revision string) (data []byte, place string, err error) {
	data, err = d.lastingConfig(revision, application)
	return data, "data ID " + application + ", group " + revision, err
}

// lastingConfig reads a mapping or metadata. Dubbo's consumers go on using those
// when they vanish, as they do when a Nacos with no lasting storage restarts.
func (d *dubboRegistry) lastingConfig(group, dataID string) ([]byte, error) {
	key := newConfigKey(d.target.namespace, group, dataID)
	if _, err := d.reading.config(key); err != nil {
		return nil, d.applicationLevelError(err)
	}
	return d.reading.source.configs[key].lastFound, nil
}

// applicationLevelError lets the interface level stand in if this client may not
// read the other, or the server does not keep it. Once the application level has
// been in use, such a change would move keys, so the last list holds instead.
func (d *dubboRegistry) applicationLevelError(err error) error {
	if !refusedWith(err, codeNoRight) && !refusedWith(err, codeNoHandler) && !isInvalid(err) {
		return err
	}
	d.wasRefused = true
	if d.reading.source.usedInstances {
		return err
	}
	return dispensable{err}
}

func (d *dubboRegistry) Rule(name string) ([]byte, error) {
	namespace := d.target.namespace
	// Dubbo's NacosDynamicConfigurationFactory takes this name for its own default.
	if namespace == "dubbo" {
		namespace = constant.DEFAULT_NAMESPACE_ID
	}
	text, err := d.reading.config(newConfigKey(namespace, discovery.RuleGroup, name))
	switch {
	case refusedWith(err, codeNoHandler):
		d.reading.warnings.Add("%v", err)
		return nil, nil
	case isInvalid(err):
		return nil, nil // No rule can be written under that name either.
	case isRefusal(err):
		return nil, dispensable{err}
	}
	return text, err
}

func (*dubboRegistry) Denied(err error) bool { return errors.As(err, new(dispensable)) }

func (d *dubboRegistry) Place() string { return d.target.place() }
