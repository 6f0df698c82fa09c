package choice

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	samplesKept = 32
	// fewestSamples is how many a method needs before any of its answers counts as slow.
	fewestSamples = 5
	// maxMethods bounds the memory of a gateway, whose callers can make up method names.
	maxMethods = 1000
)

// medians holds each method's median.
type medians struct {
	byMethod sync.Map // of *median
	count    atomic.Int32
	overflow median // shared by the methods past maxMethods
}

func (m *medians) of(method string) *median {
	found, ok := m.byMethod.Load(method)
	if !ok {
		if m.count.Load() >= maxMethods {
			return &m.overflow
		}
		if found, ok = m.byMethod.LoadOrStore(method, new(median)); !ok {
			m.count.Add(1)
		}
	}
	return found.(*median)
}

// A median follows how long one method's answers take, from all backends.
type median struct {
	value atomic.Int64 // a time.Duration; zero while there are too few samples

	mu      sync.Mutex // guards the rest
	samples [samplesKept]time.Duration
	added   uint64
}

func (m *median) isSlow(took time.Duration) bool {
	usual := time.Duration(m.value.Load())
	return usual != 0 && took > max(slowFactor*usual, neverSlow)
}

func (m *median) isEarly(took time.Duration) bool { return took < time.Duration(m.value.Load()) }

// add drops the sample if another is being added.
func (m *median) add(took time.Duration) {
	if !m.mu.TryLock() {
		return
	}
	defer m.mu.Unlock()
	m.samples[m.added%samplesKept] = took
	m.added++
	// Sorting is the costly part, and one sample among many moves the median little.
	const sortEvery = samplesKept / 4
	if m.added < fewestSamples || m.added > samplesKept && m.added%sortEvery != 0 {
		return
	}
	samples := m.samples
	sorted := samples[:min(m.added, samplesKept)]
	slices.Sort(sorted)
	m.value.Store(int64(max(sorted[(len(sorted)-1)/2], time.Nanosecond)))
}
