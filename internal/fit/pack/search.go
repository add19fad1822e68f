package pack

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/slab"
)

const (
	// searchEffort is the steps that one attempt may take. It is a count, not a
	// time, so that the answer is the same on every machine.
	searchEffort = 2_000_000
	// Packing greedily may take so many passes over all counts for each member besides, up to mostEffort in the whole call.
	greedyPasses, mostEffort = 16, 30_000_000
	// searchedGroups is the most groups that the search is started for.
	searchedGroups = 1000
)

// spend takes steps from the effort, and reports whether there were any.
func (f *Solver) spend(steps int) bool {
	f.charge(steps)
	if f.effort < 0 {
		f.doubtful = true
	}
	return f.effort >= 0
}

func (f *Solver) charge(steps int) { f.effort, f.stepsLeft = f.effort-steps, max(f.stepsLeft-steps, 0) }

// search tries every way to put the groups into bins, until the effort runs out.
func (f *Solver) search() bool {
	f.groups = f.groups[:0]
	for _, member := range f.order {
		for range f.members[member].pods.Groups {
			f.groups = append(f.groups, member)
			if len(f.groups) > searchedGroups {
				f.doubtful = true
				return false
			}
		}
	}
	return f.searchFrom(0)
}

func (f *Solver) searchFrom(group int) bool {
	if group == len(f.groups) {
		return true
	}
	member, first := f.groups[group], int32(0)
	t := &f.members[member]
	if group > 0 && f.groups[group-1] == member {
		first = f.assignments[group-1].bin // groups of one member are alike, so one order of them is enough.
	}
	var seenRoom [16]int
	tried := seenRoom[:0]
	for bin := first; int(bin) < len(f.bins()) && f.spend(1); bin++ {
		slot := f.slot(bin, t.shape)
		left := f.room[slot] - f.demand[slot]
		if left < t.pods.Size || slices.Contains(tried, left) {
			continue
		}
		if f.spans() {
			if f.cover(group, bin, f.firstUnit(bin), t.pods.Size, len(f.parts)) {
				return true
			}
			continue
		}
		if !f.tryPut(member, bin, 1) {
			continue
		}
		if f.searchFrom(group + 1) {
			return true
		}
		f.undo()
		// With one shape and shared domains, bins with the same room left are alike too.
		if len(f.shapes) == 1 && !f.rivals && len(tried) < len(seenRoom) {
			tried = append(tried, left)
		}
	}
	return false
}

// units returns the exclusive domains inside a bin, as a range on their level.
func (f *Solver) units(bin int32) (first, end int32) {
	first, end = bin, bin+1
	for level := f.level; level > f.exclusiveLevel && first < end; level-- {
		first, end = f.view.Level(level)[first].FirstChild, f.view.Level(level)[end-1].EndChild
	}
	return first, end
}

func (f *Solver) firstUnit(bin int32) int32 {
	first, _ := f.units(bin)
	return first
}

// unitRoom returns the room in an exclusive domain that is still to be had.
func (f *Solver) unitRoom(unit int32, shape int) int {
	p := placeAt(f.exclusiveLevel, unit)
	if d := f.view.At(p); d.Labelled && !f.isTaken(p) {
		return f.roomIn(shape, d)
	}
	return 0
}

// cover tries every set of exclusive domains in a bin that holds one group, and goes on to the next group.
func (f *Solver) cover(group int, bin, from int32, need, start int) bool {
	member := f.groups[group]
	if need <= 0 {
		f.put(member, bin, 1)
		f.assignments[group].parts = slab.Since(f.parts, start)
		if f.searchFrom(group + 1) {
			return true
		}
		f.undo()
		return false
	}
	_, end := f.units(bin)
	for unit := from; unit < end && f.spend(4); unit++ {
		room, p := f.unitRoom(unit, f.members[member].shape), placeAt(f.exclusiveLevel, unit)
		if room == 0 {
			continue
		}
		*f.claim(p), f.parts = true, append(f.parts, p)
		if f.cover(group, bin, unit+1, need-room, start) {
			return true
		}
		*f.claim(p), f.parts = false, f.parts[:len(f.parts)-1]
	}
	return false
}

// spanGreedily gives one group the fewest free exclusive domains of the best bin.
func (f *Solver) spanGreedily(member int32) bool {
	t := &f.members[member]
	f.rank(t.shape, t.pods.Size, false)
	for _, c := range f.ranked {
		start, need := len(f.parts), t.pods.Size
		for need > 0 {
			unit, room := f.bestUnit(c.index, t.shape, need)
			if room == 0 {
				break
			}
			p := placeAt(f.exclusiveLevel, unit)
			*f.claim(p), f.parts, need = true, append(f.parts, p), need-room
		}
		if need <= 0 {
			f.put(member, c.index, 1)
			f.assignments[len(f.assignments)-1].parts = slab.Since(f.parts, start)
			return true
		}
		for _, p := range f.parts[start:] {
			*f.claim(p) = false
		}
		f.parts = f.parts[:start]
	}
	return false
}

// bestUnit returns the tightest domain that holds the need, or else the largest.
func (f *Solver) bestUnit(bin int32, shape, need int) (best int32, bestRoom int) {
	first, end := f.units(bin)
	for unit := first; unit < end; unit++ {
		room := f.unitRoom(unit, shape)
		if cmp.Or(min(room, need)-min(bestRoom, need), bestRoom-room) > 0 {
			best, bestRoom = unit, room
		}
	}
	return best, bestRoom
}
