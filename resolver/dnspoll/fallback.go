package dnspoll

import (
	"fmt"
	"time"
)

// fallbackHold is how long TCP must fail before UDP may shorten a list that TCP gave.
const fallbackHold = 30 * time.Second

// A fallbackGuard keeps a brief failure of TCP from shrinking the ring to the
// part of the records that a server gives over UDP.
type fallbackGuard struct {
	overTCP      int       // how many records the last lookup with no fallback gave
	failingSince time.Time // zero while TCP works
}

// check takes a lookup's number of records, and why it fell back to UDP, if it did.
func (g *fallbackGuard) check(records int, tcpErr error, now time.Time) error {
	if tcpErr == nil {
		*g = fallbackGuard{overTCP: records}
		return nil
	}
	if g.failingSince.IsZero() {
		g.failingSince = now
	}
	if records < g.overTCP && now.Sub(g.failingSince) < fallbackHold {
		return fmt.Errorf("UDP gave %d records, which may be only a part of the %d that TCP gave, and TCP failed: %w",
			records, g.overTCP, tcpErr)
	}
	return nil
}
