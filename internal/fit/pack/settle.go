package pack

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/internal/slab"
)

// settle orders the assignments, and narrows each to the nodes or inner domains that it needs.
func (f *Solver) settle() {
	f.effort, f.settling = math.MaxInt, true // It only repeats what has worked.
	if !f.spans() {
		slices.SortFunc(f.assignments, func(a, b assignment) int {
			return cmp.Or(int(a.bin-b.bin), f.members[a.member].shape-f.members[b.member].shape, int(a.member-b.member))
		})
		f.mergeAssignments()
		for i := range f.assignments {
			s := &f.assignments[i]
			if i == 0 || f.assignments[i-1].bin != s.bin {
				f.holds(s.bin)
			} else if last := &f.assignments[i-1]; f.members[last.member].shape == f.members[s.member].shape {
				s.parts, s.nodes, s.contested = last.parts, last.nodes, last.contested
				continue
			}
			f.narrow(s)
		}
	}
	slices.SortStableFunc(f.assignments, func(a, b assignment) int { return int(a.member - b.member) })
}

// mergeAssignments joins the groups that the search put into one bin one by one.
func (f *Solver) mergeAssignments() {
	merged := f.assignments[:0]
	for _, s := range f.assignments {
		if last := len(merged) - 1; last >= 0 && merged[last].bin == s.bin && merged[last].member == s.member {
			merged[last].groups += s.groups
		} else {
			merged = append(merged, s)
		}
	}
	f.assignments = merged
}

// narrow works on the bin that holds was last asked about.
func (f *Solver) narrow(s *assignment) {
	h, shape := &f.division, f.members[s.member].shape
	if f.wide {
		s.contested = slices.Contains(h.contested, true)
		return
	} else if !slices.Contains(h.contested, true) {
		start := len(f.parts)
		if f.level > f.innermost {
			f.gather(placeAt(f.level, s.bin), shape, h.demand[shape])
		}
		s.parts = slab.Since(f.parts, start)
		return
	}
	position, start := slices.Index(h.wanted, shape), len(f.nodes)
	for node := range h.nodes {
		pods := h.given[h.at(position, node)]
		if pods == 0 {
			continue
		}
		f.nodes = append(f.nodes, nodeShare{h.start + node, pods})
		for other := range h.wanted {
			s.contested = s.contested || other != position && h.contested[node] && h.given[h.at(other, node)] > 0
		}
	}
	s.nodes = slab.Since(f.nodes, start)
}

// largestChildren lists in f.children the fewest inner domains that hold so many
// pods: the largest, and last the tightest for the rest. It returns that rest, or
// 0 if the labelled ones do not suffice.
func (f *Solver) largestChildren(p place, shape, pods int) (rest int) {
	f.children = f.children[:0]
	for child := f.view.At(p).FirstChild; child < f.view.At(p).EndChild; child++ {
		if d := &f.view.Level(p.Level - 1)[child]; d.Labelled {
			f.children = append(f.children, candidate{index: child, room: f.roomIn(shape, d)})
		}
	}
	slices.SortFunc(f.children, func(a, b candidate) int { return cmp.Or(b.room-a.room, int(a.index-b.index)) })
	for i, c := range f.children {
		if c.room < pods {
			pods -= c.room
			continue
		}
		for _, later := range f.children[i:] {
			if later.room >= pods && later.room < f.children[i].room {
				f.children[i] = later
			}
		}
		f.children = f.children[:i+1]
		return pods
	}
	return 0
}

// gather appends to f.parts the inner domains of p that so many pods should keep to.
func (f *Solver) gather(p place, shape, pods int) {
	for top := p.Level; ; {
		rest := 0
		if p.Level > f.innermost {
			rest = f.largestChildren(p, shape, pods)
		}
		if rest == 0 {
			if p.Level < top {
				f.parts = append(f.parts, p)
			}
			return
		}
		last := len(f.children) - 1
		for _, c := range f.children[:last] {
			f.parts = append(f.parts, placeAt(p.Level-1, c.index))
		}
		p, pods = placeAt(p.Level-1, f.children[last].index), rest
	}
}

// spreadIn returns how many of a bin's inner domains so many pods would take.
func (f *Solver) spreadIn(bin int32, shape, pods int) int {
	if f.largestChildren(placeAt(f.level, bin), shape, pods) == 0 {
		return len(f.children) + 1
	}
	return len(f.children)
}
