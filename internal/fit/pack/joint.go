package pack

import "github.com/berth/berth/internal/slab"

// joint reports whether the members make their groups together, as a leader's template and its workers' do.
func (f *Solver) joint() bool {
	controller := f.members[f.order[0]].pods.Controller
	return controller != nil && controller.Joint && len(f.order) > 1
}

// packJointly puts each group, with the pods of all members, into one bin. The groups
// are alike, so filling the bins in any order is exact. It prefers what packGreedily does.
func (f *Solver) packJointly() bool {
	lead := &f.members[f.order[0]]
	groups := lead.pods.Groups
	if f.spans() {
		f.doubtful = true
		return false
	} else if (groups == 1 || !f.rivals) && f.packWhole() {
		return true
	}
	for _, most := range [...]int{1, groups} {
		f.restart()
		f.visited = slab.Zeroed(f.visited, f.view.Classes(f.level))
		f.rank(lead.shape, f.demandOf(lead.shape)/groups, false)
		left := groups
		for _, c := range f.ranked {
			class := f.bins()[c.index].Class
			for here := 0; here < most && left > 0 && (most > 1 || !f.visited[class]) && f.tryGroup(c.index); here++ {
				left, f.visited[class] = left-1, true
			}
		}
		if left == 0 {
			return true
		}
	}
	return false
}

func (f *Solver) tryGroup(bin int32) bool {
	if f.isTaken(placeAt(f.level, bin)) {
		return false
	}
	for _, member := range f.order {
		f.put(member, bin, 1)
	}
	if f.holds(bin) {
		return true
	}
	for range f.order {
		f.undo()
	}
	return false
}
