package rpc

import (
	"fmt"

	"github.com/cespare/xxhash/v2"
)

// RoutedToHeader tells a server that a call was sent to it on purpose, and must
// not be forwarded to its key's owner. Gateways pass metadata on, so the header
// names the backend that it is meant for, and can have several values.
const RoutedToHeader = "x-hash-routed-to"

// MarkOf returns the value of [RoutedToHeader] for a backend. It is a hash because
// an identity can be any bytes. Servers of other releases read it, so it cannot change.
func MarkOf(identity string) string { return fmt.Sprintf("%016x", xxhash.Sum64String(identity)) }
