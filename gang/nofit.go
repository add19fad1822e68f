package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/tree"
)

// NoFitError says that a snapshot has no room for a gang. Its numbers are about
// the member that comes off worst by itself.
type NoFitError struct {
	// Member is that member's index, and Name that of its replicated job, or its label's value.
	Member int    `json:"member"`
	Name   string `json:"name"`
	// Jobs is how many domains, or places in one, it needs, each for Need pods.
	Jobs int `json:"jobs"`
	Need int `json:"need"`
	// JobsThatFit is for how many of them there is room, were the member alone.
	JobsThatFit int `json:"jobsThatFit"`
	// Best is the domain that holds the most of its pods. It is nil if no node has the label.
	Best *Room `json:"best,omitempty"`
	// RuledOut is why nodes take none of its pods, the most common reason first.
	RuledOut []RuledOut `json:"ruledOut,omitempty"`
	// Certain is false if the search gave up before it had tried everything, or if
	// stages that run one after another had to be counted as running at once.
	Certain bool `json:"certain"`
}

// RuledOut is a number of nodes that take no pod, for one reason.
type RuledOut struct {
	_ [0]func()
	// Message is for a person. Its wording may change between releases.
	Message string `json:"message"`
	Nodes   int    `json:"nodes"`
}

// Error gives the need, the best domain, and what ruled nodes out.
func (e *NoFitError) Error() string {
	parts := []string{fmt.Sprintf("no fit: %s needs room for %d pods together", e.Name, e.Need)}
	if e.Jobs > 1 {
		parts[0] += fmt.Sprintf(", %d times, and there is room for %d of those Jobs", e.Jobs, e.JobsThatFit)
	}
	if e.Best != nil {
		parts = append(parts, fmt.Sprintf("the best domain, %s, holds %d", e.Best.Domain, e.Best.Pods))
	}
	if e.JobsThatFit >= e.Jobs {
		parts = append(parts, "that is enough for it alone, but not for all the Jobs at once")
	}
	for _, out := range e.RuledOut {
		parts = append(parts, fmt.Sprintf("%d node(s): %s", out.Nodes, out.Message))
	}
	if e.Certain {
		return strings.Join(parts, "; ") + "; this is certain"
	}
	return strings.Join(parts, "; ") + "; not every way was tried, so this is not certain"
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

// refusal explains the last attempt, which was on the outermost level.
func (f *fitter) refusal(members []Member) *NoFitError {
	var worst *NoFitError
	for _, member := range f.order {
		e := f.explain(int(member))
		if worst == nil || e.JobsThatFit*worst.Jobs < worst.JobsThatFit*e.Jobs {
			worst = e
		}
	}
	worst.Certain = !f.doubtful || worst.JobsThatFit < worst.Jobs

	s := &f.snapshot
	why := &tally{reasons: make([]string, len(s.names))}
	for level := len(s.keys) - 1; level >= int(f.level); level-- {
		for _, d := range s.levels[level] {
			for node := d.start; node < d.end && !d.labelled; node++ {
				why.reasons[node] = cmp.Or(why.reasons[node], "no label "+s.keys[level])
			}
		}
	}
	f.count(make([]int32, len(s.names)), &members[worst.Member], f.shapes[f.teams[worst.Member].shape].requests, why)
	nodes := map[string]int{}
	for _, reason := range why.reasons {
		nodes[reason]++
	}
	delete(nodes, "")
	for _, reason := range tree.SortedKeys(nodes) {
		worst.RuledOut = append(worst.RuledOut, RuledOut{Message: reason, Nodes: nodes[reason]})
	}
	slices.SortStableFunc(worst.RuledOut, func(a, b RuledOut) int { return b.Nodes - a.Nodes })
	return worst
}

func (f *fitter) explain(member int) *NoFitError {
	t := &f.teams[member]
	e := &NoFitError{Member: member, Name: cmp.Or(t.pods.job, t.pods.value), Jobs: t.pods.replicas, Need: t.pods.size}
	if f.colocation.whole {
		e.Jobs, e.Need = 1, f.demandOf(t.shape)
	}
	f.restart()
	for bin := range int32(len(f.bins())) {
		p, room := place{f.level, bin}, f.room[f.slot(bin, t.shape)]
		if f.snapshot.at(p).labelled && (e.Best == nil || room > e.Best.Pods) {
			e.Best = &Room{Domain{topology: f.snapshot.topology, place: p}, room}
		}
		if !f.rivals || f.spans() {
			e.JobsThatFit += room / e.Need
		} else if room >= e.Need && !f.isTaken(p) {
			e.JobsThatFit, *f.claim(p) = e.JobsThatFit+1, true
		}
	}
	e.JobsThatFit = min(e.JobsThatFit, e.Jobs)
	return e
}
