package driver

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/slab"
)

// steppedRuns keeps each rollout's run from one [Driver.Step] to the next, with its turn and its subscriptions.
type steppedRuns struct {
	mutex sync.Mutex
	slots map[types.NamespacedName]*slot
}

// slot is one rollout's. Its mutex is held during a step.
type slot struct {
	mutex sync.Mutex
	name  types.NamespacedName
	// users counts the calls that have the slot or wait for it. The mutex of all slots guards it.
	users int

	run     *run
	steps   int
	idleFor time.Duration
	expiry  *time.Timer
}

func (all *steppedRuns) lock(name types.NamespacedName) *slot {
	all.mutex.Lock()
	s := all.slots[name]
	if s == nil {
		s = &slot{name: name}
		slab.Put(&all.slots, name, s)
	}
	s.users++
	all.mutex.Unlock()
	s.mutex.Lock()
	if s.expiry != nil {
		s.expiry.Stop()
	}
	return s
}

func (all *steppedRuns) unlock(s *slot) {
	defer s.mutex.Unlock()
	if s.run != nil {
		steps := s.steps
		s.expiry = time.AfterFunc(s.idleFor, func() { all.expire(s.name, steps) })
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	s.users--
	if s.run == nil && s.users == 0 {
		delete(all.slots, s.name)
	}
}

// expire closes a run, unless a step has come while the timer waited for the slot.
func (all *steppedRuns) expire(name types.NamespacedName, steps int) {
	s := all.lock(name)
	if s.steps == steps {
		s.close()
	}
	all.unlock(s)
}

func (all *steppedRuns) closeAll() {
	all.mutex.Lock()
	open := maps.Clone(all.slots)
	all.mutex.Unlock()
	for name := range open {
		s := all.lock(name)
		s.close()
		all.unlock(s)
	}
}

// take returns the slot's run, unless the host now asks for something else. A host may build its request anew for each step.
func (s *slot) take(fresh *run) *run {
	request := &fresh.request
	if s.run == nil || s.run.times.manifests != fresh.times.manifests || !s.run.request.asksAlike(request) {
		s.close()
		s.run = fresh
		request.copyServices()
		fresh.start()
	}
	s.run.request.Check = request.Check
	s.steps++
	return s.run
}

func (s *slot) close() {
	if s.run != nil {
		s.run.close()
		s.run = nil
	}
}
