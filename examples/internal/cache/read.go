package cache

import (
	"context"

	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
)

// A Read says what became of one [ReadThrough].
type Read struct {
	Server string // as the server names itself
	Hit    bool
}

// ReadThrough gets key from its shard. On a miss it stores a value there, as an
// application would after asking its database.
func ReadThrough(ctx context.Context, client cachepb.CacheClient, key string) (Read, error) {
	// This is all that the policy needs from a call. For a key that is not
	// ASCII, or must not be sent, use consistenthash.WithKey(ctx, key).
	ctx = metadata.AppendToOutgoingContext(ctx, "x-hash-arg", key)

	response, err := client.Get(ctx, &cachepb.GetRequest{Key: key})
	if err != nil {
		return Read{}, err
	}
	if !response.GetFound() {
		if _, err := client.Put(ctx, &cachepb.PutRequest{Key: key, Value: []byte("value of " + key)}); err != nil {
			return Read{}, err
		}
	}
	return Read{Server: response.GetServer(), Hit: response.GetFound()}, nil
}
