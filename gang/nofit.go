package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/fit/pack"
	"github.com/berth/berth/internal/sorted"
)

// NoFitError says that a snapshot has no room for a gang. Its numbers are about
// the member that comes off worst by itself.
type NoFitError struct {
	// Member is that member's index, and Name its role, or its label's value.
	Member int    `json:"member"`
	Name   string `json:"name"`
	// Groups is how many domains, or places in one, it needs, each for Need pods.
	Groups int `json:"jobs"`
	Need   int `json:"need"`
	// GroupsThatFit is for how many of them there is room, were the member alone.
	GroupsThatFit int `json:"jobsThatFit"`
	// Best is the domain that holds the most of its pods. It is nil if no node has the label.
	Best *Room `json:"best,omitempty"`
	// RuledOut is why nodes take none of its pods, the most common reason first.
	RuledOut []RuledOut `json:"ruledOut,omitempty"`
	// Certain is false if the pods may start all the same, and Doubts then says why.
	Certain bool     `json:"certain"`
	Doubts  []string `json:"doubts,omitempty"`

	noun string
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
	if e.Groups > 1 {
		parts[0] += fmt.Sprintf(", %d times, and there is room for %d of those %ss", e.Groups, e.GroupsThatFit, cmp.Or(e.noun, "Job"))
	}
	if e.Best != nil {
		parts = append(parts, fmt.Sprintf("the best domain, %s, holds %d", e.Best.Domain, e.Best.Pods))
	}
	if e.GroupsThatFit >= e.Groups {
		parts = append(parts, "that is enough for it alone, but not for all the "+cmp.Or(e.noun, "Job")+"s at once")
	}
	for _, out := range e.RuledOut {
		parts = append(parts, fmt.Sprintf("%d node(s): %s", out.Nodes, out.Message))
	}
	if e.Certain {
		return strings.Join(parts, "; ") + "; this is certain"
	}
	return strings.Join(parts, "; ") + "; " + cmp.Or(strings.Join(e.Doubts, ", and "), notAllTried) + ", so this is not certain"
}

const notAllTried = "not every way was tried"

func (e *NoFitError) doubt(reasons ...string) {
	e.Certain, e.Doubts = e.Certain && len(reasons) == 0, append(e.Doubts, reasons...)
}

func noFit(r *pack.Refusal, pods []Pods) *NoFitError {
	id := &pods[r.Member].id
	e := &NoFitError{Member: r.Member, Name: cmp.Or(id.Role, id.Value), Groups: r.Times, Need: r.Need, GroupsThatFit: r.TimesThatFit, Certain: r.Certain}
	if !r.Certain {
		e.doubt(notAllTried)
	}
	if pods[r.Member].inGroups() {
		e.noun = pods[r.Member].noun()
	}
	if r.Best != nil {
		e.Best = &Room{Domain{place: r.Best.Domain}, r.Best.Pods}
	}
	for _, reason := range sorted.Keys(r.RuledOut) {
		e.RuledOut = append(e.RuledOut, RuledOut{Message: reason, Nodes: r.RuledOut[reason]})
	}
	slices.SortStableFunc(e.RuledOut, func(a, b RuledOut) int { return b.Nodes - a.Nodes })
	return e
}
