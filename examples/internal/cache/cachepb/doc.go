// Package cachepb is the code generated from cache.proto.
package cachepb

//go:generate sh ../../generate.sh cache.proto
