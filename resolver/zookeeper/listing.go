package zookeeper

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// A listing is what the registry says about a target at one moment.
type listing struct {
	target    target
	providers map[string]provider // by address
	disabled  map[string]bool     // by address
	unwanted  map[string]bool     // descriptions of what else is on offer
	warnings  warnings
	// created is when the service's own node was made. It changes when ZooKeeper loses its data.
	created int64
}

func newListing(t target) *listing {
	return &listing{target: t, providers: map[string]provider{}, disabled: map[string]bool{}, unwanted: map[string]bool{}}
}

// readListing fails only if ZooKeeper does. Nodes that make no sense become warnings.
func readListing(nodes *tree, t target) (*listing, error) {
	l := newListing(t)
	directory, err := nodes.list(t.providersPath())
	if err != nil {
		return nil, err
	}
	l.created = directory.created
	l.addProviderNodes(directory.children)
	if len(l.providers) > 0 {
		return l, nil
	}
	mapping, err := nodes.get(path.Join(t.root, "mapping", t.service))
	if err != nil {
		return nil, err
	}
	l.created = cmp.Or(l.created, mapping.created)
	// An application's instances may be unaware that they were disabled at interface level.
	disabled := maps.Clone(l.disabled)
	for _, application := range slices.Compact(slices.Sorted(slices.Values(splitList(string(mapping.data))))) {
		if !isNodeName(application) {
			l.warnings.add("skipped application %s: it is not a node's name", quote(application))
		} else if err := l.readApplication(nodes, application); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(l.providers, func(address string, _ provider) bool { return disabled[address] })
	return l, nil
}

func (l *listing) addProviderNodes(names []string) {
	// A restarted server is listed twice until its old session expires, and may
	// have been disabled in between.
	registration := func(p provider) [4]string {
		return [4]string{p.address, p.protocol, p.params["group"], p.params["version"]}
	}
	parsed, newest := map[string]provider{}, map[[4]string]string{}
	skip := func(name string, err error) {
		l.warnings.add("skipped provider node %s: %v", quote(withoutSecrets(name)), err)
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		if p, err := parseProvider(name); err != nil {
			skip(name, err)
		} else {
			parsed[name], newest[registration(p)] = p, max(newest[registration(p)], p.params["timestamp"])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(parsed)) {
		if p := parsed[name]; p.params["timestamp"] == newest[registration(p)] {
			if err := l.add(p); err != nil {
				skip(name, err)
			}
		}
	}
}

func (l *listing) readApplication(nodes *tree, application string) error {
	directoryPath := path.Join(l.target.instanceRoot, application)
	directory, err := nodes.list(directoryPath)
	if err != nil {
		return err
	}
	byRevision := make(map[string][]instance)
	unknown := 0
	for _, name := range slices.Sorted(slices.Values(directory.children)) {
		n, err := nodes.get(path.Join(directoryPath, name))
		if err != nil {
			return err
		}
		switch i, err := parseInstance(n.data); {
		case !n.exists: // it left after the listing
		case err != nil:
			l.warnings.add("skipped instance %s of %s: %v", quote(name), quote(application), err)
		case !i.publishesMetadata():
			unknown++
		default:
			byRevision[i.revision()] = append(byRevision[i.revision()], i)
		}
	}
	if unknown > 0 {
		l.warnings.add("skipped %d instance(s) of %s: their metadata is not in ZooKeeper, so their group and version are unknown; "+
			"give them metadata-type=remote or register-mode=all", unknown, quote(application))
	}
	for _, revision := range slices.Sorted(maps.Keys(byRevision)) {
		metadataPath := path.Join(l.target.root, "metadata", application, revision)
		metadata, err := nodes.get(metadataPath)
		if err != nil {
			return err
		}
		if err := l.addInstances(byRevision[revision], metadata); err != nil {
			l.warnings.add("skipped instances described by %s: %v", quote(metadataPath), err)
		}
	}
	return nil
}

func (l *listing) addInstances(instances []instance, metadata node) error {
	if !metadata.exists {
		return errors.New("there is no such node, so their group and version are unknown")
	}
	services, err := parseMetadata(metadata.data, l.target.service)
	if err != nil {
		return err
	}
	for _, i := range instances {
		for _, s := range services {
			p, err := i.offer(s)
			if err == nil {
				err = l.add(p)
			}
			if err != nil {
				l.warnings.add("skipped the instance at %s: %v", quote(i.Address), err)
			}
		}
	}
	return nil
}

func (l *listing) add(p provider) error {
	if !l.target.wants(p) {
		l.unwanted[fmt.Sprintf("%.20q with %s", p.protocol, describeVariant(p.params["group"], p.params["version"]))] = true
		return nil
	}
	if err := p.checkAddress(); err != nil {
		return err
	}
	if !p.enabled() {
		l.disabled[p.address] = true
		return nil
	}
	// One server may offer several of the wanted groups or versions.
	if old, ok := l.providers[p.address]; !ok || p.params["timestamp"] > old.params["timestamp"] {
		l.providers[p.address] = p
	}
	return nil
}

// whyEmpty says what the registry has instead of the wanted providers.
func (l *listing) whyEmpty() error {
	t := l.target
	reasons := []string{fmt.Sprintf("no tri or grpc provider of %s with %s is registered under %s",
		quote(t.service), describeVariant(strings.Join(t.group, ","), strings.Join(t.version, ",")), quote(t.root))}
	if n := len(l.disabled); n > 0 {
		reasons = append(reasons, fmt.Sprintf("%d disabled", n))
	}
	if others := slices.Sorted(maps.Keys(l.unwanted)); len(others) > 0 {
		reasons = append(reasons, "found "+strings.Join(others[:min(len(others), maxWarnings)], ", "))
	}
	return errors.New(strings.Join(append(reasons, l.warnings...), "; "))
}

// maxWarnings keeps a registry that is wrong throughout from flooding the log.
const maxWarnings = 10

type warnings []string

func (w *warnings) add(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); len(*w) < maxWarnings && !slices.Contains(*w, text) {
		*w = append(*w, text)
	}
}

// quote makes text from the registry safe and short enough for a log line.
func quote(text string) string { return fmt.Sprintf("%.200q", text) }
