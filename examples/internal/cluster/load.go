package cluster

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// Keys are all that the examples use.
var Keys = func() (keys []string) {
	for i := range 2000 {
		keys = append(keys, fmt.Sprint("user-", i))
	}
	return keys
}()

// SomeKeys returns a random batch.
func SomeKeys(size int) []string { return Keys[rand.IntN(len(Keys)-size+1):][:size] }

// UnderLoad makes a change while some nodes make calls without a break. It returns
// how many of those failed.
func (c *Cluster) UnderLoad(callers []int, call func(*Replica) error, change func() error) (failed int64, err error) {
	var failures atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	c.ended = make(chan struct{})
	for _, node := range callers {
		caller := c.Node(node)
		running.Go(func() {
			for !stop.Load() {
				c.calls.RLock()
				if call(caller) != nil {
					failures.Add(1)
				}
				c.calls.RUnlock()
				select {
				case c.ended <- struct{}{}:
				default:
				}
			}
		})
	}
	c.letLoadRun()
	err = change()
	stop.Store(true)
	running.Wait()
	c.ended = nil
	return failures.Load(), err
}

// letLoadRun waits for a few calls of the load to end, so that some are made while the nodes have different lists.
func (c *Cluster) letLoadRun() {
	const calls = 4
	for i := 0; i < calls && c.ended != nil; i++ {
		<-c.ended
	}
}
