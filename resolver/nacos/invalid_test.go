package nacos

import (
	"maps"
	"testing"
	"time"

	"github.com/grpchash/grpchash/internal/testkit"
)

func (m *mock) findInvalid(text string) { m.change(func() { m.invalid = text }) }

// expectQuiet checks that further readings bring no request of a kind, and no new connection.
func (m *mock) expectQuiet(kind string) {
	requests := m.count(kind)
	m.awaitReadings()
	m.expectCount(kind, requests)
	m.expectCount("ConnectionSetupRequest", 1)
}

func TestARuleWithAnInvalidNameIsNoRule(t *testing.T) {
	t.Parallel()
	const service = "providers:a.B:1.0+b:"
	m, a := startMock(t), testkit.StartServer(t).Addr
	provider := maps.Clone(triProvider)
	provider["version"] = "1.0+b"
	m.set(service, instances(provider, a))
	m.findInvalid("+b:.") // Nacos allows the sign in a service's name, but not in a config's.
	client := m.dial(service, checkEvery(often), refreshEvery(time.Hour))
	client.awaitBackends(a)
	client.awaitNoReport()
	m.expectQuiet("ConfigQueryRequest")
	m.expectQuiet("ConfigBatchListenRequest")
}

func TestWithAnInvalidMappingTheInterfaceLevelIsUsed(t *testing.T) {
	t.Parallel()
	m, all := startTwoLevels(t)
	m.findInvalid("mapping")
	client := m.dial(dubboService, checkEvery(often), refreshEvery(time.Hour))
	client.awaitBackends(all[:2]...)
	client.awaitReport("using the interface level", "Param check invalid")
	m.expectQuiet("ConfigQueryRequest")
}

func TestAnInvalidServiceNameIsReportedAndNotRepeated(t *testing.T) {
	t.Parallel()
	m := startMock(t)
	m.findInvalid("cart")
	m.dial("cart", checkEvery(often), refreshEvery(time.Hour)).awaitFailure(`subscribing to "cart"`, "Param check invalid")
	m.expectQuiet("SubscribeServiceRequest")
}
