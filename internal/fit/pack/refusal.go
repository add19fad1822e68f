package pack

import "github.com/berth/berth/internal/fit"

// Refusal is why there is no room, in the numbers of the member that comes off worst by itself.
type Refusal struct {
	// Member needs room for Need pods together, so many Times. There is room for TimesThatFit of those.
	Member, Times, Need, TimesThatFit int
	// RuledOut counts the nodes that take none of its pods, by reason.
	RuledOut map[string]int
	// Certain is false if the search gave up before it had tried everything.
	Certain bool
	// GuessedNamespace says that anti-affinity was taken to cover a namespace whose labels are not known.
	GuessedNamespace bool
}

// Refusal explains the last attempt, which was on the outermost level.
func (f *Solver) Refusal(members []fit.Member) *Refusal {
	var worst *Refusal
	for _, member := range f.order {
		e := f.explain(int(member))
		if worst == nil || e.TimesThatFit*worst.Times < worst.TimesThatFit*e.Times {
			worst = e
		}
	}
	worst.Certain = !f.doubtful || worst.TimesThatFit < worst.Times

	worst.GuessedNamespace = f.view.GuessedNamespace

	why := f.view.NewTally(f.level)
	f.count(make([]int32, f.view.Len()), members, worst.Member, f.shapes[f.members[worst.Member].shape].requests, why)
	worst.RuledOut = why.RuledOut()
	return worst
}

func (f *Solver) explain(member int) *Refusal {
	t := &f.members[member]
	e := &Refusal{Member: member, Times: t.pods.Groups, Need: t.pods.Size}
	if f.rules.Whole {
		e.Times, e.Need = 1, f.demandOf(t.shape)
	} else if f.joint() {
		e.Need = f.demandOf(t.shape) / e.Times
	}
	f.restart()
	for bin := range int32(len(f.bins())) {
		p, room := placeAt(f.level, bin), f.room[f.slot(bin, t.shape)]
		if !f.rivals || f.spans() {
			e.TimesThatFit += room / e.Need
		} else if room >= e.Need && !f.isTaken(p) {
			e.TimesThatFit, *f.claim(p) = e.TimesThatFit+1, true
		}
	}
	e.TimesThatFit = min(e.TimesThatFit, e.Times)
	return e
}
