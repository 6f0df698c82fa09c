package consistenthash

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
	"github.com/grpchash/grpchash/internal/traffic"
)

// samples has, for each config field, a valid value that is not its default.
var samples = Config{
	Replicas: 8, Placement: "even", MinRingSize: 7, MaxRingSize: 2000,
	Header: "h", RequestHashHeader: "r", ArgumentHeaders: []string{"a"}, Fields: []string{"f"}, Arguments: []int{1}, IndicesHeader: "i",
	KeyHash: "xxhash", OnMissingKey: "fail", Owners: 3, Zone: "z", Failover: "none", FailoverLimit: new(2),
	Connect: "lazy", ConnectGrace: time.Second, SilenceTimeout: 2 * time.Second, RedialInterval: 3 * time.Second,
	ResolveInterval: 4 * time.Second,
	RetryElsewhere:  true, BoundedLoad: &BoundedLoad{Factor: 2, MinInFlight: 3}, HotKeys: true,
	Hedge: &Hedge{Delay: time.Millisecond, Budget: 0.5},
}

// printField shows a field's value whether or not it is behind a pointer.
func printField[T any](holder T, name string) string {
	field := reflect.Indirect(reflect.ValueOf(holder).FieldByName(name))
	if !field.IsValid() {
		return "missing"
	}
	if bound, ok := reflect.TypeAssert[routing.Bound](field); ok {
		return fmt.Sprint(BoundedLoad{Factor: bound.Factor, MinInFlight: bound.MinInFlight, Off: !bound.On})
	}
	if hedge, ok := reflect.TypeAssert[routing.Hedge](field); ok {
		return fmt.Sprint(Hedge{Delay: hedge.Delay, Budget: hedge.Budget})
	}
	return fmt.Sprint(field)
}

func printAndParse(t *testing.T, c Config) *lbconfig.Config {
	t.Helper()
	text, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	parsed := mustParse(t, string(text))
	if !reflect.DeepEqual(publicConfig(parsed), c) || parsed.Warnings != nil {
		t.Errorf("%s is read as %+v, with the warnings %q", text, publicConfig(parsed), parsed.Warnings)
	}
	return effective(parsed)
}

func TestEveryFieldIsParsedMergedAndPrinted(t *testing.T) {
	for field, sample := range reflect.ValueOf(samples).Fields() {
		name := field.Name
		if name == "Methods" {
			continue
		}
		if sample.IsZero() {
			t.Fatalf("give %s a value in samples", name)
		}
		c := Config{Methods: []MethodConfig{{Name: "/a/"}}}
		if strings.HasSuffix(name, "RingSize") {
			c.Placement = "ring_hash"
		}
		reflect.ValueOf(&c).Elem().FieldByName(name).Set(sample)
		effective, want := printAndParse(t, c), printField(samples, name)
		if got := printField(publicConfig(effective), name); got != want {
			t.Errorf("%s is %s in effect, want %s", name, got, want)
		}
		if got := printField(effective.Rules("")[1], name); got != want {
			t.Errorf("%s is %s in a method's rule, want %s", name, got, want)
		}
	}
}

// Other tests follow each public field to its rule. This one shows
// that no setting lacks a public field, or a row in the manual.
func TestEverySettingHasAPublicFieldAndIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for settings, public := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[lbconfig.Settings](): reflect.TypeFor[Config](),
		reflect.TypeFor[lbconfig.Method]():   reflect.TypeFor[MethodConfig](),
	} {
		for _, field := range reflect.VisibleFields(settings) {
			if field.Anonymous {
				continue
			}
			if _, found := public.FieldByName(field.Name); !found {
				t.Errorf("%v has no field %s", public, field.Name)
			}
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "name" && !strings.Contains(string(manual), "`"+name+"`") {
				t.Errorf("docs/configuration.md does not mention %s", name)
			}
		}
	}
}

// A setting that is not listed here must be among those that tell disagreeing clients apart.
func TestEverySettingThatMovesKeysIsCompared(t *testing.T) {
	mayDiffer := []string{
		"Methods", "Zone", "RetryElsewhere", "BoundedLoad", "Hedge", "HotKeys",
		"Connect", "ConnectGrace", "SilenceTimeout", "RedialInterval", "ResolveInterval",
	}
	layoutOf := func(c Config) *routing.Layout {
		layout, err := routing.NewLayout(nil, printAndParse(t, c).Rules(""), nil)
		if err != nil {
			t.Fatal(err)
		}
		return layout
	}
	for field, sample := range reflect.ValueOf(samples).Fields() {
		var before Config
		if strings.HasSuffix(field.Name, "RingSize") {
			before.Placement = "ring_hash"
		}
		after := before
		reflect.ValueOf(&after).Elem().FieldByName(field.Name).Set(sample)
		differences := lbconfig.Compare(layoutOf(before), layoutOf(after))
		compared := slices.ContainsFunc(differences, func(d lbconfig.Difference) bool { return strings.EqualFold(d.Setting, field.Name) })
		if compared == slices.Contains(mayDiffer, field.Name) {
			t.Errorf("a change of %s gives the differences %v", field.Name, differences)
		}
	}
}

func TestUnchangedUpdateWithManyMethodsAllocatesLittle(t *testing.T) {
	config := Config{Owners: 2, BoundedLoad: &BoundedLoad{}}
	for i := range 500 {
		config.Methods = append(config.Methods, MethodConfig{Name: fmt.Sprint("/a.B/C", i), Fields: []string{"id"}, Failover: "none"})
	}
	channel := fakechannel.New(t, Name, string(config.text()))
	defer channel.Close()
	list := fakechannel.List(fakechannel.Addresses(10)...)
	allocations := testing.AllocsPerRun(5, func() {
		if err := channel.Update(list); err != nil {
			t.Fatal(err)
		}
	})
	t.Logf("%.0f allocations", allocations)
	if allocations >= 5000 {
		t.Error("want under 5,000")
	}
}

func TestConfigIsPrintedInOneOrder(t *testing.T) {
	c := Config{HotKeys: true, Header: "h", Owners: 2, Placement: "even", Methods: []MethodConfig{{Name: "/a/", Failover: "none"}}}
	want := `{"placement":"even","owners":2,"header":"h","hotKeys":true,"methods":[{"name":"/a/","failover":"none"}]}`
	if got := string(c.text()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEveryMethodFieldIsParsedMergedAndPrinted(t *testing.T) {
	for field := range reflect.TypeFor[MethodConfig]().Fields() {
		name := field.Name
		if name == "Name" {
			continue
		}
		sample := reflect.ValueOf(samples).FieldByName(name)
		if !sample.IsValid() {
			t.Fatalf("Config has no field %s", name)
		}
		if sample.Type() != field.Type {
			pointer := reflect.New(sample.Type())
			pointer.Elem().Set(sample)
			sample = pointer
		}
		c := Config{Methods: []MethodConfig{{Name: "/a/"}, {Name: "/a/b"}}}
		reflect.ValueOf(&c.Methods[0]).Elem().FieldByName(name).Set(sample)
		rules, want := printAndParse(t, c).Rules(""), printField(samples, name)
		if top, service, method := printField(rules[0], name), printField(rules[1], name), printField(rules[2], name); top == want || service != want || method != want {
			t.Errorf("%s is %s at the top level, %s for the service and %s for its method; want %s for the last two", name, top, service, method, want)
		}
	}
}

func TestCopiedAndRepeatedFieldsGiveWarnings(t *testing.T) {
	for text, want := range map[string]string{
		`{"minRingSize":1024}`:                    `"minRingSize" is ignored; use "replicas"`,
		`{"max_ring_size":4096}`:                  `"max_ring_size" is ignored; use "replicas"`,
		`{"replicationFactor":100}`:               `"replicationFactor" is ignored; use "replicas"`,
		`{"spread":3}`:                            `"spread" is ignored; use "owners"`,
		`{"header":"a","requestHashHeader":"b"}`:  "requestHashHeader is ignored beside header",
		`{"replicas":160,"replicas":320}`:         `"replicas" is given more than once; the last is used`,
		`{"boundedLoad":{"factor":2,"factor":3}}`: `"boundedLoad.factor" is given more than once`,
	} {
		if got := mustParse(t, text).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%s gives the warnings %q, want one with %s", text, got, want)
		}
	}
	if got := publicConfig(mustParse(t, `{"replicas":160,"replicas":320}`)).Replicas; got != 320 {
		t.Errorf("replicas = %d, want the last", got)
	}
}

// Each new warning is compared with each old one, so an uncapped list is quadratic.
func TestWarningsAreCapped(t *testing.T) {
	var text strings.Builder
	for i := range 40_000 {
		fmt.Fprintf(&text, `,"unknown%d":1`, i)
	}
	got := mustParse(t, "{"+text.String()[1:]+"}").Warnings
	if len(got) != 21 || got[20] != "the config has 39980 more warnings" {
		t.Errorf("got %d warnings, the last %q", len(got), got[len(got)-1])
	}
}

func TestPublicCountsFollowRoutingsLists(t *testing.T) {
	names := func(holder reflect.Type) (fields []string) {
		for field := range holder.Fields() {
			fields = append(fields, strings.ToLower(field.Name))
		}
		return fields
	}
	var reasons, causes []string
	for reason := range (traffic.Picks{}).All() {
		reasons = append(reasons, strings.ReplaceAll(reason.String(), "_", ""))
	}
	for cause := range (traffic.Failures{}).All() {
		causes = append(causes, strings.ReplaceAll(cause, "_", ""))
	}
	if got := names(reflect.TypeFor[Picks]()); !slices.Equal(got, reasons) {
		t.Errorf("Picks has %q, want %q", got, reasons)
	}
	if got := names(reflect.TypeFor[FailedPicks]()); !slices.Equal(got, causes) {
		t.Errorf("FailedPicks has %q, want %q", got, causes)
	}
}
