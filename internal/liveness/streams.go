package liveness

import (
	"slices"
	"sync"
)

// openStreams is the streams that neither end has ended. A count would drift, since
// both ends may end the same stream.
type openStreams struct {
	mu  sync.Mutex
	ids []uint32 // in rising order, as HTTP/2 opens them
}

func (o *openStreams) add(id uint32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ids = append(o.ids, id)
}

func (o *openStreams) remove(id uint32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if i, found := slices.BinarySearch(o.ids, id); found {
		o.ids = slices.Delete(o.ids, i, i+1)
	}
}

func (o *openStreams) count() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return int64(len(o.ids))
}
