package discovery

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/vectors"
)

func TestAddressesAreHashedAsRegistered(t *testing.T) {
	for _, form := range vectors.Load(t).AddressForms {
		l, providers := read(t, "", memoryRegistry{urls: []string{providerURL(form.Host+":20880", "")}})
		wantDialled := form.ValueOf
		if strings.Contains(form.Host, ":") {
			wantDialled = "[" + strings.Trim(form.Host, "[]") + "]:20880"
		}
		if len(providers) != 1 || providers[0].Address != form.ValueOf || dialAddress(form.ValueOf) != wantDialled {
			t.Errorf("host %q gave %+v %q, want %q dialled as %q", form.Host, providers, l.Warnings, form.ValueOf, wantDialled)
		}
	}
}

func TestWhichProvidersAreKept(t *testing.T) {
	for _, tc := range []struct {
		client, protocol, provider string
		want                       bool
	}{
		{"", "tri", "", true},
		{"", "grpc", "group=&version=", true},
		{"", "dubbo", "", false},
		{"", "dubbo", "ext.protocol=rest,tri", true},
		{"", "dubbo", "ext.protocol=rest", false},
		{"", "tri", "enabled=TRUE&disabled=false", true},
		{"", "tri", "enabled=false", false},
		{"", "tri", "disabled=true", false},
		{"", "tri", "enabled=false&disabled=false", false},
		{"", "tri", "group=g", false},
		{"group=g", "tri", "", false},
		{"group=*", "tri", "", true},
		{"group=g,h", "tri", "group=h", true},
		{"group=g,h", "tri", "group=gh", false},
		{"group=g", "tri", "default.group=g", true},
		{"group=g", "tri", "default.group=g&group=h", false},
		{"group=g", "tri", "group=h&default.group=g", false},
		{"version=1%2B%2541", "tri", "version=1+%41", true},
	} {
		_, providers := read(t, tc.client, memoryRegistry{urls: []string{tc.protocol + "://" + a + "/" + greeter + "?" + tc.provider}})
		if got := len(providers) == 1; got != tc.want {
			t.Errorf("%+v: kept is %v", tc, got)
		}
	}
}

func TestAnotherProtocolOnAnotherPortGivesAWarning(t *testing.T) {
	withOther := func(address, query string) Registry {
		return memoryRegistry{urls: []string{providerURL(a, ""), "dubbo://" + address + "/" + greeter + "?" + query}}
	}
	checkReading(t, "", withOther("192.0.2.1:20880", ""), "give Java consumers protocol=tri", a)
	checkReading(t, "", withOther(a, ""), "", a)
	checkReading(t, "", withOther("192.0.2.1:20880", "group=blue"), "", a)
	checkReading(t, "", withOther("192.0.2.1:20880", "disabled=true"), "", a)
}

func TestProvidedByStandsInForTheMapping(t *testing.T) {
	checkReading(t, "provided-by=shop", memoryRegistry{
		failure:   errors.New("the mapping is kept elsewhere"),
		instances: []Instance{instanceAt(a, "remote", "r"), instanceAt(b, "remote", "r")},
		metadata:  map[string]string{"r": metadataWith("")},
		rules:     map[string]string{"shop.tag-router": "tags: [{name: gray, addresses: ['" + b + "']}]"},
	}, "", a)
}

func TestTheNewerOfTwoRegistrationsCounts(t *testing.T) {
	_, providers := read(t, "", memoryRegistry{urls: []string{providerURL(a, "hash.nodes=8&timestamp=2"), providerURL(a, "hash.nodes=4&timestamp=1")}})
	if len(providers) != 1 || providers[0].Params["hash.nodes"] != "8" {
		t.Errorf("got %+v", providers)
	}
}

func TestWarningsAreFewAndHoldNoSecrets(t *testing.T) {
	var urls []string
	for i := range 3 * maxWarnings {
		urls = append(urls, providerURL(fmt.Sprintf("me:s3/cret@host\n%d:1", i), "token=cret"))
	}
	l, _ := read(t, "", memoryRegistry{urls: urls})
	if len(l.Warnings) != maxWarnings || strings.Contains(l.WhyEmpty, "cret") || strings.Contains(l.WhyEmpty, "\n") {
		t.Errorf("%d warnings: %s", len(l.Warnings), l.WhyEmpty)
	}
}

// checkUsable fails if anything in the registry could break a channel.
func checkUsable(t *testing.T, registry Registry) {
	t.Helper()
	l, providers := read(t, "group=*&version=*&tag=*", registry)
	for _, p := range providers {
		testkit.Must(t, hostport.Check(dialAddress(p.Address)))
	}
	info := hashInfo(greeter, providers, &l.Warnings)
	info.Methods["/"] = info.Defaults
	for method, s := range info.Methods {
		if !strings.HasPrefix(method, "/") || !usableReplicas(s) {
			t.Errorf("method %q has settings %+v", method, s)
		}
	}
	if text := fmt.Sprint(l.WhyEmpty, l.Warnings); strings.ContainsAny(text, "\n\r\x1b") {
		t.Errorf("control characters in %q", text)
	}
}

func usableReplicas(s resolverinfo.Settings) bool {
	return s.Replicas == 0 || ring.MinReplicas <= s.Replicas && s.Replicas <= ring.MaxReplicas
}

func FuzzProviderURLs(f *testing.F) {
	f.Add(providerURL(a, "group=blue&hash.nodes=320&methods=sayBye,sayHello&sayHello.hash.arguments=1&dubbo.tag=gray"), "tri://::1:1/p?m.hash.nodes=8&hash.arguments=,")
	f.Add("%", "tri://u:p@:/?=&.hash.nodes=4&default.=&methods..hash.nodes=4")
	f.Fuzz(func(t *testing.T, first, second string) {
		checkUsable(t, memoryRegistry{urls: []string{first, second}})
	})
}
