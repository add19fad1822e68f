package gang

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// attempt is the state of putting Jobs into the bins of one level.
type attempt struct {
	// exclusive is whether others' domains are off limits, and rivals whether the gang's own Jobs repel each other.
	exclusive, rivals bool
	level             int32
	sharing           bool
	// room and demand are pods, by bin and then shape.
	room, demand []int
	// taken marks the label values that an exclusive Job has, and visited those that the member at hand has.
	taken, visited []bool
	exclusiveLevel int32
	order, jobs    []int32
	ranked         []candidate
	children       []candidate
	sharer         sharer

	// effort is the steps that the search has left, and doubtful whether it ever ran out.
	effort   int
	doubtful bool
}

// candidate is a domain with what ranks it.
type candidate struct {
	index int32
	// spread is how many inner domains the Job would take.
	spread, room int
	foreign      bool
}

// tighter prefers the gang's present domain, then few inner domains, then little room.
func tighter(a, b candidate) int {
	switch {
	case a.foreign != b.foreign && b.foreign:
		return -1
	case a.foreign != b.foreign:
		return 1
	}
	return cmp.Or(a.spread-b.spread, a.room-b.room, int(a.index-b.index))
}

func (f *fitter) bins() []domain { return f.snapshot.levels[f.level] }

func (f *fitter) slot(bin int32, shape int) int { return int(bin)*len(f.shapes) + shape }

// spans reports whether each Job takes several exclusive domains inside its bin.
func (f *fitter) spans() bool { return f.rivals && f.level > f.exclusiveLevel }

func (f *fitter) try(level int32, sharing bool) bool {
	f.level, f.sharing, f.effort = level, sharing, searchEffort
	f.exclusiveLevel = int32(slices.Index(f.snapshot.keys, f.colocation.exclusiveKey))
	f.room = slab.Zeroed(f.room, len(f.bins())*len(f.shapes))
	for bin := range f.bins() {
		for shape := range f.shapes {
			if d := &f.bins()[bin]; d.labelled {
				f.room[f.slot(int32(bin), shape)] = f.roomIn(shape, d)
			}
		}
	}
	f.order = f.order[:0]
	for member := range f.teams {
		if pods := &f.teams[member].pods; pods.replicas*pods.size > 0 {
			f.order = append(f.order, int32(member))
		}
	}
	slices.SortStableFunc(f.order, func(a, b int32) int { return f.teams[b].pods.size - f.teams[a].pods.size })

	f.restart()
	switch {
	case len(f.order) == 0:
		return true
	case f.overAsked():
		return false
	case f.colocation.whole:
		return f.packWhole()
	case f.packGreedily():
		return true
	}
	f.restart()
	return !f.greedyIsExact() && !f.hopeless() && f.search()
}

func (f *fitter) restart() {
	f.demand, f.spots, f.parts, f.picks = slab.Zeroed(f.demand, len(f.room)), f.spots[:0], f.parts[:0], f.picks[:0]
	if f.rivals {
		f.taken = slab.Zeroed(f.taken, f.snapshot.values[f.exclusiveLevel])
	}
}

// greedyIsExact holds for Jobs of one size and shape: wherever one goes, it
// leaves room for exactly one fewer.
func (f *fitter) greedyIsExact() bool {
	first, last := &f.teams[f.order[0]].pods, &f.teams[f.order[len(f.order)-1]].pods
	alone := len(f.order) == 1 && first.replicas == 1
	return !f.spans() && (alone || len(f.shapes) == 1 && first.size == last.size)
}

// overAsked reports whether the shapes together need more of a resource than the
// nodes that they can use have free. It comes before packing, which is slow to fail.
func (f *fitter) overAsked() bool {
	if len(f.shapes) < 2 {
		return false
	}
	for column, name := range f.snapshot.resources {
		// The sums can pass an int64, and the margin covers their rounding.
		const margin = 1 + 1e-9
		need := 0.0
		for i := range f.teams {
			t, request := &f.teams[i], int64(1)
			if column != slotsColumn {
				request = podcost.Find(f.shapes[t.shape].requests, name)
			}
			need += float64(request) * float64(t.pods.replicas*t.pods.size)
		}
		free, nodes := 0.0, len(f.snapshot.names)
		for node := 0; node < nodes && free < need; node++ {
			for shape := range f.shapes {
				if f.counts[shape*nodes+node] > 0 {
					free += float64(max(f.free[column][node], 0))
					break
				}
			}
		}
		if need > free*margin {
			return true
		}
	}
	return false
}

// hopeless reports whether some member, or some shape, cannot fit even by itself.
func (f *fitter) hopeless() bool {
	for _, member := range f.order {
		t := &f.teams[member]
		jobs, spare := 0, 0
		for bin := range f.bins() {
			room := f.room[f.slot(int32(bin), t.shape)]
			jobs, spare = jobs+room/t.pods.size, spare+room
		}
		for i := range f.teams {
			if other := &f.teams[i]; other.shape == t.shape {
				spare -= other.pods.replicas * other.pods.size
			}
		}
		if jobs < t.pods.replicas || spare < 0 {
			return true
		}
	}
	return false
}

func (f *fitter) packWhole() bool {
	lead := &f.teams[f.order[0]]
	f.rank(lead.shape, f.demandOf(lead.shape), false)
	for _, c := range f.ranked {
		for _, member := range f.order {
			f.put(member, c.index, f.teams[member].pods.replicas)
		}
		if f.holds(c.index) {
			return true
		}
		for len(f.spots) > 0 {
			f.undo()
		}
	}
	return false
}

func (f *fitter) demandOf(shape int) int {
	pods := 0
	for i := range f.teams {
		if t := &f.teams[i]; t.shape == shape {
			pods += t.pods.replicas * t.pods.size
		}
	}
	return pods
}

// packGreedily prefers the layouts that one template can guarantee: all of a
// member's Jobs in one bin, or each in its own.
func (f *fitter) packGreedily() bool {
	for _, member := range f.order {
		replicas := f.teams[member].pods.replicas
		switch {
		case f.spans():
			for range replicas {
				if !f.spanGreedily(member) {
					return false
				}
			}
		case (replicas == 1 || !f.rivals) && f.packTogether(member):
		case replicas == 1:
			return false
		case !f.packApart(member) && (f.rivals || !f.packTightly(member)):
			return false
		}
	}
	return true
}

func (f *fitter) packTogether(member int32) bool {
	t := &f.teams[member]
	f.rank(t.shape, t.pods.replicas*t.pods.size, len(f.shapes) == 1)
	for _, c := range f.ranked {
		if f.tryPut(member, c.index, t.pods.replicas) {
			return true
		}
	}
	return false
}

// packApart uses each label value once, since the scheduler cannot tell namesakes apart.
func (f *fitter) packApart(member int32) bool {
	t, before := &f.teams[member], len(f.spots)
	f.visited = slab.Zeroed(f.visited, f.snapshot.values[f.level])
	f.rank(t.shape, t.pods.size, false)
	for _, c := range f.ranked {
		if class := f.bins()[c.index].class; !f.visited[class] && f.tryPut(member, c.index, 1) {
			if f.visited[class] = true; len(f.spots)-before == t.pods.replicas {
				return true
			}
		}
	}
	for len(f.spots) > before {
		f.undo()
	}
	return false
}

func (f *fitter) packTightly(member int32) bool {
	t := &f.teams[member]
	left := t.pods.replicas
	f.rank(t.shape, t.pods.size, false)
	for _, c := range f.ranked {
		jobs := min(left, c.room/t.pods.size)
		for jobs > 0 && !f.tryPut(member, c.index, jobs) {
			jobs--
		}
		if left -= jobs; left == 0 {
			return true
		}
	}
	return false
}

// rank lists the open bins that have room for so many pods of a shape, best first.
func (f *fitter) rank(shape, pods int, bestOnly bool) {
	f.ranked = f.ranked[:0]
	for bin := range int32(len(f.bins())) {
		slot := f.slot(bin, shape)
		c := candidate{index: bin, room: f.room[slot] - f.demand[slot]}
		if c.room < pods || !f.spans() && f.isTaken(place{f.level, bin}) {
			continue
		}
		if c.foreign = !f.hasOwnPods(&f.bins()[bin]); f.level > f.innermost {
			c.spread = f.spreadIn(bin, shape, pods+f.demand[slot])
		}
		if !bestOnly || len(f.ranked) == 0 {
			f.ranked = append(f.ranked, c)
		} else if tighter(c, f.ranked[0]) < 0 {
			f.ranked[0] = c
		}
	}
	slices.SortFunc(f.ranked, tighter)
}

// claim returns the mark of the exclusive domain around p.
func (f *fitter) claim(p place) *bool {
	return &f.taken[f.snapshot.at(f.snapshot.ancestor(p, f.exclusiveLevel)).class]
}

func (f *fitter) isTaken(p place) bool { return f.rivals && *f.claim(p) }

func (f *fitter) tryPut(member, bin int32, jobs int) bool {
	if f.isTaken(place{f.level, bin}) {
		return false
	}
	if f.put(member, bin, jobs); f.holds(bin) {
		return true
	}
	f.undo()
	return false
}

func (f *fitter) put(member, bin int32, jobs int) {
	f.spots = append(f.spots, spot{member: member, bin: bin, jobs: int32(jobs)})
	f.account(&f.spots[len(f.spots)-1], 1)
}

func (f *fitter) undo() {
	f.account(&f.spots[len(f.spots)-1], -1)
	f.spots = f.spots[:len(f.spots)-1]
}

func (f *fitter) account(s *spot, sign int) {
	t := &f.teams[s.member]
	f.demand[f.slot(s.bin, t.shape)] += sign * int(s.jobs) * t.pods.size
	if f.rivals && !f.spans() {
		*f.claim(place{f.level, s.bin}) = sign > 0
	}
}
