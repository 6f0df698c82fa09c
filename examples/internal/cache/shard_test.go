package cache

import (
	"strconv"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
)

func put(t *testing.T, s *Shard, key, value string) {
	t.Helper()
	if _, err := s.Put(t.Context(), &cachepb.PutRequest{Key: key, Value: []byte(value)}); err != nil {
		t.Fatal(err)
	}
}

func TestFullShardDropsOneEntryForEachNewKey(t *testing.T) {
	s := NewShard("cache-0")
	for i := range maxEntries {
		put(t, s, strconv.Itoa(i), "old")
	}
	for _, key := range []string{"0", "one more"} {
		put(t, s, key, "new")
		got, err := s.Get(t.Context(), &cachepb.GetRequest{Key: key})
		if err != nil || string(got.GetValue()) != "new" {
			t.Errorf("Get(%q) = %v, %v; want the new value", key, got, err)
		}
		if len(s.values) != maxEntries {
			t.Errorf("after Put(%q) the shard has %d entries, want %d", key, len(s.values), maxEntries)
		}
	}
}

func TestOversizedEntryIsRefused(t *testing.T) {
	s := NewShard("cache-0")
	_, err := s.Put(t.Context(), &cachepb.PutRequest{Key: "k", Value: make([]byte, maxEntryBytes)})
	if status.Code(err) != codes.InvalidArgument || len(s.values) != 0 {
		t.Errorf("Put gave %v and left %d entries; want InvalidArgument and none", err, len(s.values))
	}
}
