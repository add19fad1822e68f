package fit

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// Refusal is why there is no room, in the numbers of the member that comes off worst by itself.
type Refusal struct {
	// Member needs room for Need pods together, so many Times. There is room for TimesThatFit of those.
	Member, Times, Need, TimesThatFit int
	// Best is the domain that holds the most of its pods. It is nil if no node has the label.
	Best *Room
	// RuledOut counts the nodes that take none of its pods, by reason.
	RuledOut map[string]int
	// Certain is false if the search gave up before it had tried everything.
	Certain bool
}

// tally remembers the first reason that emptied each node. A nil one notes nothing.
type tally struct {
	reasons []string
}

func (t *tally) note(counts []int32, reason, detail string) {
	if t == nil {
		return
	}
	reason += detail
	for node, count := range counts {
		if count == 0 && t.reasons[node] == "" {
			t.reasons[node] = reason
		}
	}
}

func (t *tally) noteTaint(node int, taint *corev1.Taint) {
	reason := "cordoned"
	if taint.Key != corev1.TaintNodeUnschedulable {
		reason = "untolerated taint " + taint.ToString()
	}
	t.reasons[node] = cmp.Or(t.reasons[node], reason)
}

// Refusal explains the last attempt, which was on the outermost level.
func (f *Solver) Refusal(members []Member) *Refusal {
	var worst *Refusal
	for _, member := range f.order {
		e := f.explain(int(member))
		if worst == nil || e.TimesThatFit*worst.Times < worst.TimesThatFit*e.Times {
			worst = e
		}
	}
	worst.Certain = !f.doubtful || worst.TimesThatFit < worst.Times

	s := &f.snapshot
	why := &tally{reasons: make([]string, len(s.names))}
	for level := len(s.keys) - 1; level >= int(f.level); level-- {
		for _, d := range s.levels[level] {
			for node := d.start; node < d.end && !d.labelled; node++ {
				why.reasons[node] = cmp.Or(why.reasons[node], "no label "+s.keys[level])
			}
		}
	}
	f.count(make([]int32, len(s.names)), &members[worst.Member], f.shapes[f.members[worst.Member].shape].requests, why)
	worst.RuledOut = map[string]int{}
	for _, reason := range why.reasons {
		worst.RuledOut[reason]++
	}
	delete(worst.RuledOut, "")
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
		p, room := place{f.level, bin}, f.room[f.slot(bin, t.shape)]
		if f.snapshot.at(p).labelled && (e.Best == nil || room > e.Best.Pods) {
			e.Best = &Room{Domain{topology: f.snapshot.topology, place: p}, room}
		}
		if !f.rivals || f.spans() {
			e.TimesThatFit += room / e.Need
		} else if room >= e.Need && !f.isTaken(p) {
			e.TimesThatFit, *f.claim(p) = e.TimesThatFit+1, true
		}
	}
	e.TimesThatFit = min(e.TimesThatFit, e.Times)
	return e
}
