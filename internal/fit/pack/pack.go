package pack

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/slab"
)

// attempt is the state of putting groups into the bins of one level.
type attempt struct {
	// exclusive is whether others' domains are off limits, and rivals whether the gang's own groups repel each other.
	exclusive, rivals bool
	level             int32
	// settling says that the division of each bin is wanted, and not only whether there is one.
	sharing, settling bool
	// room and demand are pods, by bin and then shape.
	room, demand []int
	// taken marks the label values that an exclusive group has, and visited those that the member at hand has.
	taken, visited []bool
	exclusiveLevel int32
	order, groups  []int32
	ranked         []candidate
	children       []candidate
	division       division

	// effort is the steps that the search has left, and doubtful whether it ever ran out.
	effort   int
	doubtful bool
}

// candidate is a domain with what ranks it.
type candidate struct {
	index int32
	// spread is how many inner domains the group would take.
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

func (f *Solver) bins() []snapshot.Span { return f.view.Level(f.level) }

func (f *Solver) slot(bin int32, shape int) int { return int(bin)*len(f.shapes) + shape }

// spans reports whether each group takes several exclusive domains inside its bin.
func (f *Solver) spans() bool { return f.rivals && f.level > f.exclusiveLevel }

func (f *Solver) try(level int32, sharing bool) bool {
	f.level, f.sharing, f.effort = level, sharing, searchEffort+min(greedyPasses*len(f.members)*len(f.counts), f.stepsLeft)
	f.settling = false
	f.exclusiveLevel = int32(slices.Index(f.view.Keys(), f.rules.ExclusiveKey))
	f.room = slab.Zeroed(f.room, len(f.bins())*len(f.shapes))
	for bin := range f.bins() {
		for shape := range f.shapes {
			if d := &f.bins()[bin]; d.Labelled {
				f.room[f.slot(int32(bin), shape)] = f.roomIn(shape, d)
			}
		}
	}
	f.order = f.order[:0]
	for member := range f.members {
		if pods := &f.members[member].pods; pods.Groups*pods.Size > 0 {
			f.order = append(f.order, int32(member))
		}
	}
	slices.SortStableFunc(f.order, func(a, b int32) int { return f.members[b].pods.Size - f.members[a].pods.Size })

	f.restart()
	switch {
	case len(f.order) == 0:
		return true
	case f.tooFew:
		return false
	case f.rules.Whole:
		return f.packWhole()
	case f.joint():
		return f.packJointly()
	case f.packGreedily():
		return true
	}
	f.restart()
	f.effort = min(f.effort, searchEffort)
	return !f.greedyIsExact() && !f.hopeless() && f.search()
}

func (f *Solver) restart() {
	f.demand, f.assignments, f.parts, f.nodes = slab.Zeroed(f.demand, len(f.room)), f.assignments[:0], f.parts[:0], f.nodes[:0]
	if f.rivals {
		f.taken = slab.Zeroed(f.taken, f.view.Classes(f.exclusiveLevel))
	}
}

// greedyIsExact holds for groups of one size and shape: wherever one goes, it
// leaves room for exactly one fewer.
func (f *Solver) greedyIsExact() bool {
	first, last := &f.members[f.order[0]].pods, &f.members[f.order[len(f.order)-1]].pods
	alone := len(f.order) == 1 && first.Groups == 1
	return !f.spans() && (alone || len(f.shapes) == 1 && first.Size == last.Size)
}

// hopeless reports whether some member, or some shape, cannot fit even by itself.
func (f *Solver) hopeless() bool {
	for _, member := range f.order {
		t := &f.members[member]
		groups, spare := 0, 0
		for bin := range f.bins() {
			room := f.room[f.slot(int32(bin), t.shape)]
			groups, spare = groups+room/t.pods.Size, spare+room
		}
		for i := range f.members {
			if other := &f.members[i]; other.shape == t.shape {
				spare -= other.pods.Groups * other.pods.Size
			}
		}
		if groups < t.pods.Groups || spare < 0 {
			return true
		}
	}
	return false
}

func (f *Solver) packWhole() bool {
	lead := &f.members[f.order[0]]
	f.rank(lead.shape, f.demandOf(lead.shape), false)
	for _, c := range f.ranked {
		for _, member := range f.order {
			f.put(member, c.index, f.members[member].pods.Groups)
		}
		if f.holds(c.index) {
			return true
		}
		for len(f.assignments) > 0 {
			f.undo()
		}
	}
	return false
}

func (f *Solver) demandOf(shape int) int {
	pods := 0
	for i := range f.members {
		if t := &f.members[i]; t.shape == shape {
			pods += t.pods.Groups * t.pods.Size
		}
	}
	return pods
}

// packGreedily prefers the layouts that one template can guarantee: all of a
// member's groups in one bin, or each in its own.
func (f *Solver) packGreedily() bool {
	for _, member := range f.order {
		groups := f.members[member].pods.Groups
		switch {
		case f.spans():
			for range groups {
				if !f.spanGreedily(member) {
					return false
				}
			}
		case (groups == 1 || !f.rivals) && f.packTogether(member):
		case groups == 1:
			return false
		case !f.packApart(member) && (f.rivals || !f.packTightly(member)):
			return false
		}
	}
	return true
}

func (f *Solver) packTogether(member int32) bool {
	t := &f.members[member]
	f.rank(t.shape, t.pods.Groups*t.pods.Size, len(f.shapes) == 1)
	for _, c := range f.ranked {
		if f.tryPut(member, c.index, t.pods.Groups) {
			return true
		}
	}
	return false
}

// packApart uses each label value once, since the scheduler cannot tell namesakes apart.
func (f *Solver) packApart(member int32) bool {
	t, before := &f.members[member], len(f.assignments)
	f.visited = slab.Zeroed(f.visited, f.view.Classes(f.level))
	f.rank(t.shape, t.pods.Size, false)
	for _, c := range f.ranked {
		if class := f.bins()[c.index].Class; !f.visited[class] && f.tryPut(member, c.index, 1) {
			f.visited[class] = true
			if len(f.assignments)-before == t.pods.Groups {
				return true
			}
		}
	}
	for len(f.assignments) > before {
		f.undo()
	}
	return false
}

func (f *Solver) packTightly(member int32) bool {
	t := &f.members[member]
	left := t.pods.Groups
	f.rank(t.shape, t.pods.Size, false)
	for _, c := range f.ranked {
		// Halving the step finds the most that the bin takes.
		for step := min(left, c.room/t.pods.Size); step > 0; step = min(step, left) {
			if f.tryPut(member, c.index, step) {
				left -= step
			} else {
				step /= 2
			}
		}
		if left == 0 {
			return true
		}
	}
	return false
}

// rank lists the open bins that have room for so many pods of a shape, best first.
func (f *Solver) rank(shape, pods int, bestOnly bool) {
	f.ranked = f.ranked[:0]
	for bin := range int32(len(f.bins())) {
		slot := f.slot(bin, shape)
		c := candidate{index: bin, room: f.room[slot] - f.demand[slot]}
		if c.room < pods || !f.spans() && f.isTaken(placeAt(f.level, bin)) {
			continue
		}
		c.foreign = !f.view.HasOwnPods(&f.bins()[bin])
		if f.level > f.innermost {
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
func (f *Solver) claim(p place) *bool {
	return &f.taken[f.view.At(f.view.Ancestor(p, f.exclusiveLevel)).Class]
}

func (f *Solver) isTaken(p place) bool { return f.rivals && *f.claim(p) }

func (f *Solver) tryPut(member, bin int32, groups int) bool {
	if f.isTaken(placeAt(f.level, bin)) {
		return false
	}
	f.put(member, bin, groups)
	if f.holds(bin) {
		return true
	}
	f.undo()
	return false
}

func (f *Solver) put(member, bin int32, groups int) {
	f.assignments = append(f.assignments, assignment{member: member, bin: bin, groups: int32(groups)})
	f.account(&f.assignments[len(f.assignments)-1], 1)
}

func (f *Solver) undo() {
	f.account(&f.assignments[len(f.assignments)-1], -1)
	f.assignments = f.assignments[:len(f.assignments)-1]
}

func (f *Solver) account(s *assignment, sign int) {
	t := &f.members[s.member]
	f.demand[f.slot(s.bin, t.shape)] += sign * int(s.groups) * t.pods.Size
	if f.rivals && !f.spans() {
		*f.claim(placeAt(f.level, s.bin)) = sign > 0
	}
}
