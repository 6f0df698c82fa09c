package dnspoll

import (
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func TestServerThatGivesSomeRecordsOverUDP(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	var ips []string
	for i := range 7 {
		ips = append(ips, podIP(i))
	}
	dns.setHost(service, ips...)
	lists := map[string]string{srvService: dns.setPods(7, noPod), service + ":7": strings.Join(ips, ":7, ") + ":7"}
	dns.change(func() { dns.udpLimit = 3 })
	for endpoint, all := range lists {
		newPoller(t, dns.target(endpoint+"?transport=udp")).wantWarningWithin(20, "remove transport=udp")
		overTCP := newPoller(t, dns.target(endpoint))
		for range 20 {
			overTCP.want(all)
		}
	}
	dns.setTCP(hangsUp)
	newPoller(t, dns.target(srvService)).wantWarningWithin(20, "let this client reach it over TCP")
}

func TestServerThatGivesSomeRecordsEvenOverTCP(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setHost(service, "127.0.0.1", "127.0.0.2")
	dns.setFault(only(service, dnsmessage.TypeA, func(answer *dnsmessage.Message) bool {
		answer.Answers = answer.Answers[:1]
		return true
	}))
	newPoller(t, dns.target(service+":7")).wantWarningWithin(20, "even over TCP")
}
