package zookeeper

import (
	"path"
	"testing"
)

func TestInstancePort(t *testing.T) {
	const endpoints = `[{"port":2,"protocol":"dubbo"},{"port":3,"protocol":"tri"},{"port":4,"protocol":"tri"}]`
	for _, tc := range []struct {
		name, endpoints string
		service         service
		want            string
	}{
		{"the service's own", endpoints, service{Protocol: "tri", Port: 5}, "host:5"},
		{"the protocol's first", endpoints, service{Protocol: "tri", Port: -1}, "host:3"},
		{"none for the protocol", endpoints, service{Protocol: "grpc"}, "host:1"},
		{"no endpoints", "", service{Protocol: "tri"}, "host:1"},
		{"broken endpoints", "[", service{Protocol: "tri"}, ""},
	} {
		i := instance{Address: "host", Port: 1}
		i.Payload.Metadata = map[string]string{"dubbo.endpoints": tc.endpoints}
		if p, err := i.offer(tc.service); p.address != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("%s: got %q, %v; want %q", tc.name, p.address, err, tc.want)
		}
	}
}

func FuzzInstanceAndMetadata(f *testing.F) {
	for _, instance := range dump(f, "/services/") {
		for _, metadata := range dump(f, "/dubbo/metadata/"+path.Base(path.Dir(instance.Path))+"/") {
			f.Add([]byte(instance.Data), []byte(metadata.Data))
		}
	}
	f.Add([]byte(`{"address":"::1","port":1,"payload":{"metadata":{"dubbo.metadata.revision":"r","dubbo.endpoints":"[null]"}}}`),
		[]byte(`{"services":{"":null,"s":{"name":"org.example.Greeter","protocol":"tri","params":{"m.hash.nodes":"4"}}}}`))
	f.Fuzz(func(t *testing.T, instanceData, metadata []byte) {
		l := emptyListing(t, "group=*&version=*")
		if i, err := parseInstance(instanceData); err == nil && l.addInstances([]instance{i}, node{exists: true, data: metadata}) == nil {
			checkUsable(t, l)
		}
	})
}
