package pack

import (
	"slices"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
)

// solveInOneDomain tries the domains of AllKey one by one, the tightest first.
func (f *Solver) solveInOneDomain(rules *fit.Rules, members []fit.Member) bool {
	everywhere, domains := f.within, f.view.Level(int32(slices.Index(f.view.Keys(), rules.AllKey)))
	roomiest := f.rankOuter(domains, members)
	doubtful := false
	for _, c := range f.outer {
		if f.stepsLeft == 0 {
			doubtful = true
			break
		}
		f.within = domains[c.index]
		if f.solve(rules, members) {
			return true
		}
		doubtful = doubtful || f.doubtful
		f.charge(len(f.counts))
	}
	// The last attempt is the one that a refusal explains.
	f.within = roomiest
	if rules.BestEffort {
		f.within = everywhere
	}
	found := f.solve(rules, members)
	f.doubtful = f.doubtful || doubtful
	return found
}

// rankOuter lists the domains that have room for the pods of each shape by itself, and returns the one with the most room of all.
func (f *Solver) rankOuter(domains []snapshot.Span, members []fit.Member) (roomiest snapshot.Span) {
	f.outer, f.alike = f.outer[:0], false
	f.measure(members, f.rules.Exclusive && !f.rules.BestEffort)
	most := -1
	for index := 0; index < len(domains) && !f.tooLarge; index++ {
		d := &domains[index]
		if !d.Labelled {
			continue
		}
		c, isEnough, placeable := candidate{index: int32(index), foreign: !f.view.HasOwnPods(d)}, true, 0
		for shape := range f.shapes {
			room, demand := f.roomIn(shape, d), f.demandOf(shape)
			c.room += room
			placeable += min(room, demand)
			isEnough = isEnough && room >= demand
		}
		if placeable > most {
			roomiest, most = *d, placeable
		}
		if isEnough {
			f.outer = append(f.outer, c)
		}
	}
	slices.SortFunc(f.outer, tighter)
	return roomiest
}

func (f *Solver) requireWithin(counts []int32, why *snapshot.Tally) {
	clear(counts[:f.within.Start])
	clear(counts[f.within.End:])
	if why != nil {
		why.Note(counts, "outside the "+f.rules.AllKey+" with the most room")
	}
}
