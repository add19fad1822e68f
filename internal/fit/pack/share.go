package pack

import (
	"slices"

	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// division divides the nodes of one bin between pods of several shapes.
//
// Pods of one shape never strand each other: wherever one lands, the bin holds
// exactly one fewer. Two shapes can, on any node that cannot take as many of both
// as might come. Such a node is contested, and goes to one shape only, unless
// there is no other way.
type division struct {
	start, nodes int32
	// wanted is the shapes in the bin, fewest pods first, and demand their pods by shape.
	wanted []int
	demand []int
	// given is pods by position in wanted, then node; later is the room from each node on.
	given, later []int32
	contested    []bool
	// effort keeps one hard bin from using up the whole search.
	effort int
}

// holds reports whether a bin takes all that has been put into it, leaving the division in f.division.
func (f *Solver) holds(bin int32) bool {
	h := &f.division
	if len(f.shapes) > manyShapes && !f.spend(len(f.shapes)/manyShapes) {
		return false
	}
	h.demand, h.wanted = f.demand[f.slot(bin, 0):f.slot(bin+1, 0)], h.wanted[:0]
	for shape, pods := range h.demand {
		if pods > f.room[f.slot(bin, shape)] {
			return false
		}
		if pods > 0 {
			h.wanted = append(h.wanted, shape)
		}
	}
	h.contested = h.contested[:0]
	if len(h.wanted) < 2 {
		return true
	}
	slices.SortStableFunc(h.wanted, func(a, b int) int { return h.demand[a] - h.demand[b] })
	d := &f.bins()[bin]
	h.start, h.nodes = d.Start, d.End-d.Start
	many, size := len(h.wanted) > manyShapes, len(h.wanted)*int(h.nodes)
	if many && !f.settling {
		if separate := f.spend(len(h.wanted)) && f.separate(false); separate || !f.sharing {
			return separate
		}
	}
	if !f.spend(size) {
		return false
	}
	h.given, h.later = slab.Sized(h.given, size), slab.Sized(h.later, size)
	for i, shape := range h.wanted {
		later := int32(0)
		for node := h.nodes - 1; node >= 0; node-- {
			most := min(f.countsOf(shape)[h.start+node], int32(h.demand[shape]))
			later = min(later+most, int32(h.demand[shape]))
			h.given[h.at(i, node)], h.later[h.at(i, node)] = most, later
		}
	}
	for node := range h.nodes {
		h.contested = append(h.contested, f.overflows(node))
	}
	clear(h.given)
	if !slices.Contains(h.contested, true) || many && f.separate(false) && f.separate(true) {
		return true
	}
	if many {
		f.doubtful = true // No search ends among so many.
		return false
	}
	h.effort = 20_000 + 8*size
	before := h.effort
	found := f.divide(0, 0, h.demand[h.wanted[0]])
	// Only a search that may share nodes can prove that nothing fits.
	f.doubtful = f.doubtful || h.effort < 0 && f.sharing
	f.charge((before - h.effort) * (1 + len(h.wanted)/2))
	return found
}

// manyShapes is where working out every contest, for each group that joins a bin, costs more than all the rest.
const manyShapes = 16

// separate reports whether the shapes fit if each takes the next few nodes for itself. With keep it makes that the division.
func (f *Solver) separate(keep bool) bool {
	h, node := &f.division, int32(0)
	for position, shape := range h.wanted {
		counts := f.countsOf(shape)[h.start:]
		for need := int32(h.demand[shape]); need > 0; node++ {
			if node == h.nodes {
				return false
			}
			pods := min(counts[node], need)
			need -= pods
			if keep {
				h.given[h.at(position, node)] = pods
			}
		}
	}
	return true
}

func (h *division) at(position int, node int32) int { return position*int(h.nodes) + int(node) }

// left returns what a node has of a resource once the first shapes have their pods.
func (f *Solver) left(node int32, column, positions int) int64 {
	h := &f.division
	left := f.view.Free[column][h.start+node]
	if column == snapshot.SlotsColumn && f.rules.OnePerNode {
		left = min(left, 1)
	}
	for i, shape := range h.wanted[:positions] {
		request := int64(1)
		if column != snapshot.SlotsColumn {
			request = podcost.Find(f.shapes[shape].requests, f.view.Resources()[column])
		}
		left = max(left-int64(h.given[h.at(i, node)])*request, -podcost.Max)
	}
	return left
}

// overflows reports whether a node cannot take all that given has for it.
func (f *Solver) overflows(node int32) bool {
	for column := range f.view.Free {
		if left := f.left(node, column, len(f.division.wanted)); left < 0 && left < f.view.Free[column][f.division.start+node] {
			return true
		}
	}
	return false
}

// roomOn returns the pods that a node still takes of the shape at a position.
func (f *Solver) roomOn(position int, node int32) int {
	h := &f.division
	shape := h.wanted[position]
	room := int64(f.countsOf(shape)[h.start+node])
	if room == 0 || !h.contested[node] || !h.usedBefore(position, node) {
		return int(room)
	}
	if !f.sharing {
		return 0
	}
	room = min(room, f.left(node, snapshot.SlotsColumn, position))
	for _, request := range f.shapes[shape].requests {
		room = min(room, f.left(node, f.view.Column(request.Name), position)/request.Value)
	}
	return int(max(room, 0))
}

func (h *division) usedBefore(position int, node int32) bool {
	for i := range position {
		if h.given[h.at(i, node)] > 0 {
			return true
		}
	}
	return false
}

// divide gives the shape at a position its remaining pods on the nodes from one on, and then the later shapes theirs.
func (f *Solver) divide(position int, from int32, need int) bool {
	h := &f.division
	if need == 0 {
		return position+1 == len(h.wanted) || f.divide(position+1, 0, h.demand[h.wanted[position+1]])
	}
	for node := from; node < h.nodes && int(h.later[h.at(position, node)]) >= need; node++ {
		// Taking less here can only help if a later shape wants this node.
		choice := h.contested[node] && position+1 < len(h.wanted)
		most := min(f.roomOn(position, node), need)
		for pods := most; pods > 0; pods-- {
			h.effort--
			if h.effort < 0 {
				return false
			}
			h.given[h.at(position, node)] = int32(pods)
			if f.divide(position, node+1, need-pods) {
				return true
			}
			if !choice || !f.sharing {
				break
			}
		}
		h.given[h.at(position, node)] = 0
		if most > 0 && !choice {
			return false
		}
	}
	return false
}
