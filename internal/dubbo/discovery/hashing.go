package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/dubbo"
	"github.com/grpchash/grpchash/internal/resolverinfo"
)

// maxMethods bounds the methods that can have hash settings of their own.
const maxMethods = 1000

// A hashSetting is one of the provider parameters that steer consistent hashing.
type hashSetting struct {
	name         string
	dubboDefault string
	// normalize gives equal text for values that mean the same.
	normalize func(text string) (string, error)
	// apply stores a normalized value.
	apply func(to *resolverinfo.Settings, value string)
}

var hashSettings = []hashSetting{{
	name:         "hash.nodes",
	dubboDefault: strconv.Itoa(ring.DefaultReplicas),
	normalize: func(text string) (string, error) {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || n < ring.MinReplicas || n > ring.MaxReplicas {
			return "", fmt.Errorf("want %d to %d", ring.MinReplicas, ring.MaxReplicas)
		}
		return strconv.Itoa(n), nil
	},
	apply: func(to *resolverinfo.Settings, value string) { to.Replicas, _ = strconv.Atoi(value) },
}, {
	name:         "hash.arguments",
	dubboDefault: "0",
	normalize: func(text string) (string, error) {
		indices, err := dubbo.AppendIndices(nil, text)
		entries := make([]string, len(indices))
		for i, index := range indices {
			entries[i] = strconv.Itoa(index)
		}
		return cmp.Or(strings.Join(entries, ","), ","), err
	},
	apply: func(to *resolverinfo.Settings, value string) { to.Arguments, _ = dubbo.AppendIndices([]int{}, value) },
}}

// CheckHashSetting reports why value will not do, if key is a hash setting.
func CheckHashSetting(key, value string) error {
	for _, setting := range hashSettings {
		if _, err := setting.normalize(value); err != nil && isSetting(key, setting.name) {
			return err
		}
	}
	return nil
}

// isSetting reports whether key is the named setting, for a whole service or for one method.
func isSetting(key, name string) bool { return key == name || strings.HasSuffix(key, "."+name) }

// hashInfo returns the hash settings that the providers ask for. Dubbo reads
// them from whichever provider is first in a hash map. Here the most common
// value wins, so that all clients agree and one odd provider moves no keys.
func hashInfo(service string, providers []Provider, warn *Warnings) resolverinfo.Info {
	info := resolverinfo.Info{Dubbo: true, Methods: make(map[string]resolverinfo.Settings)}
	for _, setting := range hashSettings {
		stated := make([]map[string]string, len(providers))
		methods := make(map[string]bool)
		for i, p := range providers {
			stated[i] = setting.statedBy(p, service, warn)
			for method := range stated[i] {
				methods[method] = true
			}
		}
		common := setting.elect(stated, allMethods, warn)
		if common != "" {
			setting.apply(&info.Defaults, common)
		}
		delete(methods, allMethods)
		if len(methods) > maxMethods {
			warn.Add("ignored %s for %d method names; the limit is %d", setting.name, len(methods), maxMethods)
			continue
		}
		for _, method := range slices.Sorted(maps.Keys(methods)) {
			if value := setting.elect(stated, method, warn); value != common {
				override := info.Methods[method]
				setting.apply(&override, cmp.Or(value, setting.dubboDefault))
				info.Methods[method] = override
			}
		}
	}
	dropOversizedRings(&info, len(providers), warn)
	info.Override = overrideOf(info.Defaults, service, providers)
	return info
}

// overrideOf says which of the elected settings most providers have from a rule.
func overrideOf(elected resolverinfo.Settings, service string, providers []Provider) resolverinfo.Override {
	var replicas, arguments, instances int
	services := map[string]bool{"/" + service + "/": true}
	for _, p := range providers {
		ruled := settingsIn(p.overridden)
		if ruled.Replicas != 0 && ruled.Replicas == elected.Replicas {
			replicas++
		}
		if ruled.Arguments != nil && slices.Equal(ruled.Arguments, elected.Arguments) {
			arguments++
		}
		if p.fromInstance {
			instances++
		}
		services["/"+cmp.Or(p.Path, service)+"/"] = true
	}
	half := len(providers) / 2
	if replicas <= half && arguments <= half {
		return resolverinfo.Override{}
	}
	return resolverinfo.Override{
		Replicas:  replicas > half,
		Arguments: arguments > half,
		Services:  slices.Sorted(maps.Keys(services)),
		// OverrideInstanceAddressURL asks the rule first. DubboServiceAddressURL asks it
		// after the consumer's and the provider's settings for the method.
		BeatsMethods: instances > half,
	}
}

// settingsIn returns the valid hash settings that params have for a whole service.
func settingsIn(params map[string]string) resolverinfo.Settings {
	var settings resolverinfo.Settings
	for _, setting := range hashSettings {
		if text := params[setting.name]; text != "" {
			if value, err := setting.normalize(text); err == nil {
				setting.apply(&settings, value)
			}
		}
	}
	return settings
}

// allMethods stands in for a method's name where a value is for the whole service.
const allMethods = ""

// statedBy returns p's valid values, normalized, by full gRPC method name.
func (s hashSetting) statedBy(p Provider, service string, warn *Warnings) map[string]string {
	var keys []string
	for key, text := range p.Params {
		if strings.HasSuffix(key, s.name) && strings.TrimSpace(text) != "" {
			keys = append(keys, key)
		}
	}
	// In descending order "SayHello" comes after, and so overrules, the alias of "sayHello".
	slices.Sort(keys)
	values := make(map[string]string)
	for _, key := range slices.Backward(keys) {
		names := []string{allMethods}
		if key != s.name {
			method, ok := strings.CutSuffix(key, "."+s.name)
			if !ok {
				continue
			}
			// dubbo-go writes methods.Get.hash.nodes where Java writes Get.hash.nodes.
			names = wireNames(p, service, strings.TrimPrefix(method, "methods."))
		}
		value, err := s.normalize(p.Params[key])
		if err != nil {
			warn.Add("ignored %s=%s: %v", Quote(key), Quote(p.Params[key]), err)
			continue
		}
		for _, name := range names {
			values[name] = value
		}
	}
	return values
}

// wireNames returns the full gRPC method names that p's settings for a Java method apply to.
func wireNames(p Provider, service, method string) []string {
	// Dubbo's URLParam looks for the name anywhere in the list's text.
	listed := p.Params["methods"]
	if method == "" || method == "default" || listed != "" && !strings.Contains(listed, method) {
		return nil
	}
	methods := []string{method}
	// Triple serves SayHello with sayHello if it has no SayHello (DescriptorUtils). Generated
	// stubs do not: they serve, and look settings up by, the name in the .proto file alone.
	first, size := utf8.DecodeRuneInString(method)
	capitalized := string(unicode.ToUpper(first)) + method[size:]
	if p.Params["proxy"] != "nativestub" && !slices.Contains(splitList(listed), capitalized) {
		methods = append(methods, capitalized)
	}
	var names []string
	for _, method := range methods {
		names = append(names, "/"+service+"/"+method, "/"+cmp.Or(p.Path, service)+"/"+method)
	}
	return names
}

// elect returns the value that most providers have for method, and on a tie
// the first in byte order. It is empty if that is Dubbo's default, unstated.
func (s hashSetting) elect(stated []map[string]string, method string, warn *Warnings) string {
	votes := make(map[string]int)
	explicit := make(map[string]bool)
	for _, values := range stated {
		value := cmp.Or(values[method], values[allMethods])
		votes[cmp.Or(value, s.dubboDefault)]++
		explicit[value] = true
	}
	var winner string
	candidates := slices.Sorted(maps.Keys(votes))
	for _, candidate := range candidates {
		if votes[candidate] > votes[winner] {
			winner = candidate
		}
	}
	if len(candidates) > 1 {
		warn.Add("providers disagree on %s for %s (%.20q); using %q, which %d of %d have", s.name,
			Quote(cmp.Or(method, "the service")), candidates[:min(len(candidates), maxWarnings)], winner, votes[winner], len(stated))
	}
	if !explicit[winner] {
		return ""
	}
	return winner
}

// dropOversizedRings unsets each hash.nodes that would take a channel's rings
// past their limit, since the policy would refuse the whole list.
func dropOversizedRings(info *resolverinfo.Info, backends int, warn *Warnings) {
	room := ring.MaxPoints / max(backends, 1)
	accepted := map[int]bool{0: true}
	fit := func(replicas int) int {
		if accepted[replicas] {
			return replicas
		}
		if replicas > room {
			warn.Add("ignored hash.nodes=%d: %d providers would need more than %d ring points", replicas, backends, ring.MaxPoints)
			return 0
		}
		accepted[replicas] = true
		room -= replicas
		return replicas
	}
	info.Defaults.Replicas = fit(info.Defaults.Replicas)
	if info.Defaults.Replicas == 0 {
		fit(ring.DefaultReplicas)
	}
	for _, method := range slices.Sorted(maps.Keys(info.Methods)) {
		override := info.Methods[method]
		override.Replicas = fit(override.Replicas)
		info.Methods[method] = override
	}
}
