package nacos

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/grpchash/grpchash/internal/testkit"
)

// ruleQuery names a rule in Nacos's HTTP API. The public namespace is the empty one.
func ruleQuery(namespace, name string) string {
	return url.Values{"tenant": {namespace}, "group": {"dubbo"}, "dataId": {name}}.Encode()
}

func (r *registry) putRule(namespace, name, text string) {
	r.t.Helper()
	testkit.Must(r.t, r.request(http.MethodPost, "cs/configs", ruleQuery(namespace, name)+"&content="+url.QueryEscape(text)))
}

func (r *registry) removeRule(namespace, name string) {
	r.t.Helper()
	testkit.Must(r.t, r.request(http.MethodDelete, "cs/configs", ruleQuery(namespace, name)))
}

func overrideRule(key string, configs ...string) string {
	return "configVersion: v2.7\nscope: service\nkey: " + key + "\nconfigs:\n- {" + strings.Join(configs, "}\n- {") + "}\n"
}

func disable(address string) string {
	return "side: consumer, providerAddresses: ['" + address + "'], parameters: {disabled: true}"
}

const moreNodes = "side: consumer, addresses: [0.0.0.0], parameters: {hash.nodes: 320}"

func tagRule(application, address string) string {
	return "key: " + application + "\nenabled: true\ntags:\n- name: gray\n  addresses: ['" + address + "']\n"
}

func TestRulesAreFollowedLive(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	a, b, c := threeServers(t)
	const (
		service   = "providers:a.B$C:1.0:blue?group=shop&namespace=prod"
		overrides = "a.B___C:1.0:blue.configurators"
		key       = "blue/a.B$C:1.0"
	)
	for _, address := range []string{a, b, c} {
		r.put("providers:a.B___C:1.0:blue", address, "groupName=shop&namespaceId=prod&"+
			withMetadata(`{"protocol":"tri","application":"app","interface":"a.B$C","group":"blue","version":"1.0"}`))
	}
	r.putRule("prod", overrides, overrideRule(key, disable(a)))
	// Changes have to be pushed to be seen.
	client := r.dial(service, checkEvery(time.Hour))
	testkit.Must(t, client.routesOver(b, c))

	r.putRule("prod", overrides, overrideRule(key, disable(b), moreNodes))
	client.replicas = 320
	client.awaitBackends(a, c)

	r.putRule("prod", overrides, "configs: [")
	client.awaitReport(".configurators", "cannot be read")
	testkit.Must(t, client.routesOver(a, c))

	r.removeRule("prod", overrides)
	client.replicas = 0
	client.awaitBackends(a, b, c)

	r.putRule("prod", "app.tag-router", tagRule("app", c))
	client.awaitBackends(a, b)
	r.dial(service + "&tag=gray").awaitBackends(c)

	r.putRule("prod", "app.condition-router", "conditions: ['=> port != 1']")
	client.awaitReport("app.condition-router", "is not followed")
}

func TestRulesOfTheNamespaceDubbo(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	a, b, _ := threeServers(t)
	for _, address := range []string{a, b} {
		r.put(dubboService, address, "namespaceId=dubbo&"+withMetadata(`{"protocol":"tri","interface":"a.B"}`))
	}
	r.putRule("dubbo", "a.B::.configurators", overrideRule("a.B", disable(a)))
	r.putRule("", "a.B::.configurators", overrideRule("a.B", disable(b)))
	r.dial(dubboService + "?namespace=dubbo").awaitBackends(a)
}

func TestRulesOnABadDay(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	a, b, c := threeServers(t)
	const name = "a.B::.configurators"
	m.set(dubboService, instances(triProvider, a, b, c))
	m.putConfig("dubbo", name, overrideRule("a.B", disable(a)))

	// The list does not wait for a rule.
	m.refuseConfigs(400)
	client := m.dial(dubboService+"?migration=FORCE_INTERFACE", checkEvery(often), holdFor(time.Hour))
	client.awaitBackends(a, b, c)
	client.awaitReport(name, "cannot be read", "error 400")
	m.refuseConfigs(0)
	client.awaitBackends(b, c)

	m.refuseConfigs(503)
	m.putConfig("dubbo", name, overrideRule("a.B", disable(b)))
	client.awaitReport(name, "error 503")
	testkit.Must(t, client.routesOver(b, c))
	m.refuseConfigs(0)
	client.awaitBackends(a, c)

	// A new session listens again, and rules apply to instances that are only held.
	m.change(func() {
		m.services[dubboService] = nil
		m.broadcastLocked("ConnectResetRequest", mockMessage{})
	})
	client.awaitReport("may have lost registrations")
	m.putConfig("dubbo", name, overrideRule("a.B", disable(c)))
	client.awaitBackends(a, b)
}
