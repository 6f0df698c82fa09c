package consistenthash

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit/vectors"
)

func mustParse(t *testing.T, text string) *lbconfig.Config {
	t.Helper()
	parsed, err := lbconfig.Parse([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return parsed
}

func newClientError(serviceConfig string) error {
	conn, err := grpc.NewClient("passthrough:///127.0.0.1:1",
		grpc.WithDefaultServiceConfig(serviceConfig), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil {
		conn.Close()
	}
	return err
}

var spellings = map[string]Config{
	`{}`:                {},
	`{"replicas":null}`: {},
	`{"hash.nodes":"320","hash.arguments":"0, 2"}`: {Replicas: 320, Arguments: []int{0, 2}},
	`{"Replicas":320,"arguments":[ 0, 2 ]}`:        {Replicas: 320, Arguments: []int{0, 2}},
	`{"arguments":1}`:                              {Arguments: []int{1}},
	`{"arguments":[]}`:                             {Arguments: []int{}},
	`{"header":" X-User "}`:                        {Header: "x-user"},
	`{"argument_headers":["a","B-bin"],"indices_header":"I","key_hash":"XXHash"}`: {
		ArgumentHeaders: []string{"a", "b-bin"}, IndicesHeader: "i", KeyHash: "xxhash",
	},
	`{"on_missing_key":"fail","connect_grace":"1.5s","retry_elsewhere":true,"hot_keys":true}`: {
		OnMissingKey: "fail", ConnectGrace: 1500 * time.Millisecond, RetryElsewhere: true, HotKeys: true,
	},
	`{"owners":"3","zone":" a ","failover_limit":0,"connect":"Lazy","placement":"EVEN","request_hash_header":"X-User"}`: {
		Owners: 3, Zone: "a", FailoverLimit: new(0), Connect: "lazy", Placement: "even", RequestHashHeader: "x-user",
	},
	`{"connectGrace":"0s"}`:                           {ConnectGrace: -1},
	`{"hedge": false }`:                               {Hedge: &Hedge{Off: true}},
	`{"hedge": {"Delay":"0.01s"}}`:                    {Hedge: &Hedge{Delay: 10 * time.Millisecond}},
	`{"boundedLoad":true}`:                            {BoundedLoad: &BoundedLoad{}},
	`{"bounded_load":{"factor":2,"min_in_flight":3}}`: {BoundedLoad: &BoundedLoad{Factor: 2, MinInFlight: 3}},
	`{"methods":[{"name":"/a.B/","fields":["user.id"],"failover":"none","indicesHeader":"","retryElsewhere":false,"boundedLoad":false}]}`: {
		Methods: []MethodConfig{{
			Name: "/a.B/", Fields: []string{"user.id"}, Failover: "none",
			IndicesHeader: new(""), RetryElsewhere: new(false), BoundedLoad: &BoundedLoad{Off: true},
		}},
	},
}

func TestSpellings(t *testing.T) {
	for text, want := range spellings {
		if got := mustParse(t, text); !reflect.DeepEqual(publicConfig(got), want) || got.Warnings != nil {
			t.Errorf("%s\n got %+v, %q\nwant %+v", text, publicConfig(got), got.Warnings, want)
		}
		if err := newClientError(want.ServiceConfigJSON()); err != nil {
			t.Errorf("%+v: %v", want, err)
		}
	}
}

var badConfigs = map[string]string{
	`[]`:                                                  "the config is []; want a JSON object",
	`{"replicas":3}`:                                      "replicas is 3; want a whole number from 4 to 65536",
	`{"hash.nodes":65537}`:                                "hash.nodes is 65537",
	`{"replicas":1.5}`:                                    "replicas is 1.5",
	`{"replicas":8,"hash.nodes":8}`:                       `"hash.nodes" and "replicas" are the same field`,
	`{"header":"x y"}`:                                    `header is "x y"; want a header name`,
	`{"header":""}`:                                       `header is ""`,
	`{"header":"a","fields":["b"]}`:                       "set only one",
	`{"argumentHeaders":[]}`:                              "want a list of 1 to 64 strings",
	`{"argumentHeaders":["a",7]}`:                         "for entry 1, want a header name",
	`{"fields":["user..id"]}`:                             "want a protobuf field path",
	`{"arguments":["x"]}`:                                 `arguments is ["x"]; want argument indices`,
	`{"arguments":[[0]]}`:                                 "want argument indices",
	`{"arguments":[null]}`:                                "want argument indices",
	`{"keyHash":"sha1"}`:                                  `keyHash is "sha1"; want "md5" or "xxhash"`,
	`{"onMissingKey":true}`:                               `want "spread" or "hash" or "fail"`,
	`{"failover":"all"}`:                                  `want "next" or "none"`,
	`{"owners":17}`:                                       "owners is 17; want a whole number from 1 to 16",
	`{"failoverLimit":-1}`:                                "failoverLimit is -1; want a whole number from 0 to 20000",
	`{"failover":"none","failoverLimit":1}`:               `failover is "none" but failoverLimit is 1`,
	`{"zone":7}`:                                          "zone is 7; want a zone's name",
	`{"connect":true}`:                                    `want "eager" or "lazy"`,
	`{"placement":"maglev"}`:                              `want "dubbo" or "even"`,
	`{"methods":[{"name":"/a/","zone":"b"}]}`:             "set it at the top level",
	`{"connectGrace":500}`:                                `connectGrace is 500; want a duration`,
	`{"connectGrace":"-1s"}`:                              "zero or more",
	`{"retryElsewhere":"yes"}`:                            "want true or false",
	`{"boundedLoad":1.25}`:                                "boundedLoad is 1.25; want a JSON object",
	`{"boundedLoad":{"factor":0.9}}`:                      "boundedLoad.factor is 0.9; want a number from 1",
	`{"boundedLoad":{"minInFlight":0}}`:                   "boundedLoad.minInFlight is 0",
	`{"hedge":true}`:                                      `hedge is true; want false, or an object with a delay`,
	`{"hedge":"10ms"}`:                                    `hedge is "10ms"; want false, or an object with a delay`,
	`{"hedge":{"budget":0.2}}`:                            `hedge is {"budget":0.2}; want false, or an object with a delay`,
	`{"hedge":{"delay":10}}`:                              `hedge.delay is 10; want a duration above zero`,
	`{"hedge":{"delay":"0s"}}`:                            `hedge.delay is "0s"; want a duration above zero`,
	`{"hedge":{"delay":"1s","budget":10}}`:                `hedge.budget is 10; want a share of the calls, above 0 and at most 1`,
	`{"hedge":{"delay":"1s","budget":0}}`:                 `hedge.budget is 0; want a share`,
	`{"methods":{}}`:                                      "want a list",
	`{"methods":[{}]}`:                                    "methods[0].name is missing",
	`{"methods":[{"name":"a.B/C"}]}`:                      `methods[0].name is "a.B/C"; want "/pkg.Service/Method"`,
	`{"methods":[{"name":"/a.B/*"}]}`:                     `"/pkg.Service/"`,
	`{"methods":[{"name":"/a/","replicas":0}]}`:           "methods[0].replicas is 0",
	`{"methods":[{"name":"/a/","hotKeys":true}]}`:         "set it at the top level",
	`{"methods":[{"name":"/a/"},{"name":"/a/"}]}`:         "an earlier entry has too",
	`{"arguments":"` + strings.Repeat("0,", 65) + `"}`:    "at most 64",
	`{"methods":[{}` + strings.Repeat(",{}", 1000) + `]}`: "at most 1000",
}

func TestBadValueFailsNewClient(t *testing.T) {
	for text, want := range badConfigs {
		err := newClientError(`{"loadBalancingConfig":[{"consistent_hash":` + text + `}]}`)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s gives %v, want an error with %q", text, err, want)
		}
	}
	err := newClientError(Config{BoundedLoad: &BoundedLoad{Factor: math.NaN()}}.ServiceConfigJSON())
	if want := `boundedLoad.factor is "NaN"`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("error = %v, want %q", err, want)
	}
}

func effective(c *lbconfig.Config) *lbconfig.Config { return c.Effective(resolverinfo.Info{}) }

func warningsOf(c *lbconfig.Config) []string {
	return c.IneffectiveSettings(effective(c).Rules(""), resolverinfo.Info{})
}

func TestIgnoredSettingsGiveWarnings(t *testing.T) {
	parsed := mustParse(t, `{"replica":8,"failover":"none","boundedLoad":{"factr":2},"methods":[{"name":"/a/","x":1,"fields":["a"],"arguments":[1]}]}`)
	got := append(parsed.Warnings, warningsOf(parsed)...)
	want := []string{
		`unknown config field "boundedLoad.factr" is ignored`,
		`unknown config field "methods[0].x" is ignored`,
		`unknown config field "replica" is ignored`,
		"argument index 1 for /a/ selects nothing",
		`failover is "none" for the channel, so retryElsewhere and boundedLoad have no effect`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("warnings = %q\nwant %q", got, want)
	}
	if got := warningsOf(mustParse(t, `{"failoverLimit":0,"hedge":{"delay":"1s"}}`)); len(got) != 1 {
		t.Errorf("a hedge with nowhere to go gives the warnings %q", got)
	}
	if got := warningsOf(mustParse(t, `{"arguments":[]}`)); len(got) != 1 {
		t.Errorf("empty arguments give the warnings %q", got)
	}
}

func TestOddSettingsAreReadAsDubboReadsThem(t *testing.T) {
	for _, v := range vectors.Load(t).InvalidConfig {
		name, value, _ := strings.Cut(v.Query, "=")
		if v.Query == "hash.nodes=" || strings.HasPrefix(value, " ") {
			continue // We refuse an empty number, and forgive a leading space.
		}
		parsed, err := lbconfig.Parse(fmt.Appendf(nil, "{%q:%q}", name, value))
		got := "throws"
		if err == nil {
			got = fmt.Sprint("ok argumentIndex=", effective(parsed).Rules("")[0].Arguments)
		}
		if !strings.HasPrefix(v.TwoProviders, got) {
			t.Errorf("%s: got %q, but Dubbo %s", v.Query, got, v.TwoProviders)
		}
	}
}

func TestMostSpecificSettingWins(t *testing.T) {
	parsed := mustParse(t, `{"arguments":[1],"retryElsewhere":true,"boundedLoad":{},"methods":[
		{"name":"/a.S/","replicas":42,"header":"h","keyHash":"xxhash"},
		{"name":"/a.S/Get","retryElsewhere":false,"boundedLoad":false},
		{"name":"/a.S/Put","fields":["x","y"]}]}`)
	config := parsed.Effective(resolverinfo.Info{
		Defaults: resolverinfo.Settings{Replicas: 320, Arguments: []int{5}},
		Methods:  map[string]resolverinfo.Settings{"/a.S/Put": {Replicas: 8, Arguments: []int{1, 0}}, "/b.T/Get": {Replicas: 8}},
	})
	rs, err := routing.NewLayout([]routing.Member{{ID: "a", Weight: 1}}, config.Rules(""), nil)
	if err != nil {
		t.Fatal(err)
	}
	for method, want := range map[string]string{
		"/other/Method": "320 x-hash-arg [] [1] false true {true 1.25 8}",
		"no slash":      "320 x-hash-arg [] [1] false true {true 1.25 8}",
		"/a.S/List":     "40 h [] [1] true true {true 1.25 8}",
		"/a.S/Get":      "40 h [] [1] true false {false 0 0}",
		"/a.S/Put":      "40  [x y] [0 1] true true {true 1.25 8}",
		"/b.T/Get":      "8 x-hash-arg [] [1] false true {true 1.25 8}",
	} {
		r := rs.ForMethod(method)
		if got := fmt.Sprintln(r.Ring().Replicas(), r.Header, r.Fields, r.Arguments, r.KeyHash == "xxhash", r.RetryElsewhere, r.BoundedLoad); got != want+"\n" {
			t.Errorf("%s: got %s want %s", method, got, want)
		}
	}
	if rs.ForMethod("/a.S/Get").Ring() != rs.ForMethod("/a.S/Put").Ring() || len(rs.Rings) != 3 {
		t.Errorf("methods with equal replicas do not share a ring: %v", rs.Rings)
	}
}

// FuzzConfig checks that whatever is accepted survives being written and read.
func FuzzConfig(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	for text := range badConfigs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var config Config
		if json.Unmarshal([]byte(text), &config) != nil {
			return
		}
		for _, want := range []Config{config, publicConfig(effective(mustParse(t, text)))} {
			written, err := json.Marshal(want)
			if err != nil {
				t.Fatal(err)
			}
			if got := publicConfig(mustParse(t, string(written))); !reflect.DeepEqual(got, want) {
				t.Fatalf("%s\n got %+v\nwant %+v", written, got, want)
			}
		}
	})
}
