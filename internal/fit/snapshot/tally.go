package snapshot

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Tally remembers the first reason that emptied each node. A nil one notes nothing.
type Tally struct {
	reasons []string
}

func (t *Tally) note(counts []int32, reason, detail string) {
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

const isFree = " is free"

// IsShortage reports whether a reason is a lack of some resource.
func IsShortage(reason string) bool { return strings.HasSuffix(reason, isFree) }

// noteShortage takes what each node has free of the resource, or nil if none has any.
func (t *Tally) noteShortage(counts []int32, name corev1.ResourceName, free []int64) {
	if t == nil {
		return
	}
	noneIsFree, someIsFree := "no "+string(name)+isFree, "too little "+string(name)+isFree
	for node, count := range counts {
		switch {
		case count > 0 || t.reasons[node] != "":
		case free == nil || free[node] <= 0:
			t.reasons[node] = noneIsFree
		default:
			t.reasons[node] = someIsFree
		}
	}
}

// Note gives a reason to the nodes that have none, and take no pod.
func (t *Tally) Note(counts []int32, reason string) { t.note(counts, reason, "") }

func (t *Tally) noteTaint(node int, taint *corev1.Taint) {
	reason := "cordoned"
	if taint.Key != corev1.TaintNodeUnschedulable {
		reason = "untolerated taint " + taint.ToString()
	}
	t.reasons[node] = cmp.Or(t.reasons[node], reason)
}

// NewTally returns one for a Count. It starts with the nodes that lack the label of a level, or of one further out.
func (s *Snapshot) NewTally(level int32) *Tally {
	t := &Tally{reasons: make([]string, s.Len())}
	for outer := len(s.keys) - 1; outer >= int(level); outer-- {
		for _, d := range s.levels[outer] {
			for node := d.Start; node < d.End && !d.Labelled; node++ {
				t.reasons[node] = cmp.Or(t.reasons[node], "no label "+s.keys[outer])
			}
		}
	}
	return t
}

// RuledOut counts the nodes that take no pod, by reason.
func (t *Tally) RuledOut() map[string]int {
	counts := map[string]int{}
	for _, reason := range t.reasons {
		counts[reason]++
	}
	delete(counts, "")
	return counts
}
