package routing

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// ListDigest is equal for layouts made from the same list of backends, whatever their
// settings. Unlike a fingerprint, it changes with any status or zone. It leaves out
// addresses, since clients in different networks may reach one server by different ones.
func (l *Layout) ListDigest() string {
	digest := sha256.New()
	for _, m := range l.Members {
		if l.Default.XDS {
			m.Weight = 0 // These are relative, so different numbers can mean the same.
		}
		_, _ = fmt.Fprintf(digest, "%q %d %q %s\n", m.ID, m.Weight, m.Zone, m.Status) // Writing to a hash cannot fail.
	}
	return hex.EncodeToString(digest.Sum(nil)[:8])
}
