package snapshot

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

const (
	// batch is how many pods are worth a second goroutine.
	batch = 2048
	// podsPerBlock is how many share one allocation.
	podsPerBlock = 128
)

// reading works out what each pod holds on its node, with its slot.
type reading struct {
	pods   []podcost.Pod
	held   [][]podcost.Amount
	taken  atomic.Int64
	helper sync.WaitGroup
}

// startReading lets a second goroutine read the pods while the caller sorts the nodes and enrols the pods.
// Without it, NewSnapshot takes about half as long again on a busy cluster.
func startReading(pods []podcost.Pod) *reading {
	r := &reading{pods: pods, held: make([][]podcost.Amount, len(pods))}
	if len(pods) > batch {
		r.helper.Add(1)
		go func() {
			defer r.helper.Done()
			r.read()
		}()
	}
	return r
}

// finish reads the batches that the helper has not got to.
func (r *reading) finish() [][]podcost.Amount {
	r.read()
	r.helper.Wait()
	return r.held
}

func (r *reading) read() {
	var room [8]podcost.Amount
	for end := 0; end < len(r.pods); {
		start := int(r.taken.Add(batch)) - batch
		end = min(start+batch, len(r.pods))
		var kept []podcost.Amount
		for i := start; i < end; i++ {
			requests := fit.AppendHeld(room[:0], r.pods[i])
			if i > start && areEqual(requests, r.held[i-1]) {
				r.held[i] = r.held[i-1]
				continue
			}
			if cap(kept)-len(kept) < len(requests) {
				kept = make([]podcost.Amount, 0, len(requests)*min(end-i, podsPerBlock))
			}
			r.held[i] = slab.Add(&kept, requests...)
		}
	}
}

// areEqual takes amounts in any order.
func areEqual(a, b []podcost.Amount) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(amount podcost.Amount) bool { return !slices.Contains(b, amount) })
}
