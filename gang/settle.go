package gang

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/slab"
)

// settle orders the spots, and narrows each to the nodes or inner domains that it needs.
func (f *fitter) settle() {
	if !f.spans() {
		slices.SortFunc(f.spots, func(a, b spot) int {
			return cmp.Or(int(a.bin-b.bin), f.teams[a.member].shape-f.teams[b.member].shape, int(a.member-b.member))
		})
		f.mergeSpots()
		for i := range f.spots {
			s := &f.spots[i]
			if i == 0 || f.spots[i-1].bin != s.bin {
				f.holds(s.bin)
			} else if last := &f.spots[i-1]; f.teams[last.member].shape == f.teams[s.member].shape {
				s.parts, s.picks, s.contested = last.parts, last.picks, last.contested
				continue
			}
			f.narrow(s)
		}
	}
	slices.SortStableFunc(f.spots, func(a, b spot) int { return int(a.member - b.member) })
}

// mergeSpots joins the Jobs that the search put into one bin one by one.
func (f *fitter) mergeSpots() {
	merged := f.spots[:0]
	for _, s := range f.spots {
		if last := len(merged) - 1; last >= 0 && merged[last].bin == s.bin && merged[last].member == s.member {
			merged[last].jobs += s.jobs
		} else {
			merged = append(merged, s)
		}
	}
	f.spots = merged
}

// narrow works on the bin that holds was last asked about.
func (f *fitter) narrow(s *spot) {
	h, shape := &f.sharer, f.teams[s.member].shape
	if !slices.Contains(h.contested, true) {
		start := len(f.parts)
		if f.level > f.innermost {
			f.gather(place{f.level, s.bin}, shape, h.demand[shape])
		}
		s.parts = slab.Since(f.parts, start)
		return
	}
	position, start := slices.Index(h.wanted, shape), len(f.picks)
	for node := range h.nodes {
		pods := h.given[h.at(position, node)]
		if pods == 0 {
			continue
		}
		f.picks = append(f.picks, pick{h.start + node, pods})
		for other := range h.wanted {
			s.contested = s.contested || other != position && h.contested[node] && h.given[h.at(other, node)] > 0
		}
	}
	s.picks = slab.Since(f.picks, start)
}

// largestChildren lists in f.children the fewest inner domains that hold so many
// pods: the largest, and last the tightest for the rest. It returns that rest, or
// 0 if the labelled ones do not suffice.
func (f *fitter) largestChildren(p place, shape, pods int) (rest int) {
	f.children = f.children[:0]
	for child := f.snapshot.at(p).firstChild; child < f.snapshot.at(p).endChild; child++ {
		if d := &f.snapshot.levels[p.level-1][child]; d.labelled {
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
func (f *fitter) gather(p place, shape, pods int) {
	for top := p.level; ; {
		rest := 0
		if p.level > f.innermost {
			rest = f.largestChildren(p, shape, pods)
		}
		if rest == 0 {
			if p.level < top {
				f.parts = append(f.parts, p)
			}
			return
		}
		last := len(f.children) - 1
		for _, c := range f.children[:last] {
			f.parts = append(f.parts, place{p.level - 1, c.index})
		}
		p, pods = place{p.level - 1, f.children[last].index}, rest
	}
}

// spreadIn returns how many of a bin's inner domains so many pods would take.
func (f *fitter) spreadIn(bin int32, shape, pods int) int {
	if f.largestChildren(place{f.level, bin}, shape, pods) == 0 {
		return len(f.children) + 1
	}
	return len(f.children)
}
