package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Nodes returns the labels that all of a member's nodes share, and the terms that choose among those nodes.
func (f *Solver) Nodes(member int) (shared []Label, choices []corev1.NodeSelectorTerm) {
	s, assignments := &f.snapshot, f.assignmentsOf(member)
	common := place{f.level, assignments[0].bin}
	for _, at := range assignments {
		for s.ancestor(place{f.level, at.bin}, common.level) != common {
			common = s.ancestor(common, common.level+1)
		}
	}
	shared = s.path(common)
	for i := range assignments {
		if at := &assignments[i]; at.nodes != nil {
			choices = f.chooseNodes(choices, at.nodes)
		} else if at.parts != nil || len(assignments) > 1 {
			for _, p := range f.placesOf(at) {
				choices = choose(choices, s.path(p)[len(shared):])
			}
		}
	}
	return shared, choices
}

func (f *Solver) chooseNodes(choices []corev1.NodeSelectorTerm, nodes []nodeShare) []corev1.NodeSelectorTerm {
	for _, p := range nodes {
		// A field selector takes one name a term, so the label is shorter where it is the name.
		name := f.snapshot.names[p.node]
		if host, _ := f.snapshot.labels.value(p.node, corev1.LabelHostname); host == name {
			choices = choose(choices, []Label{{corev1.LabelHostname, host}})
			continue
		}
		choices = append(choices, corev1.NodeSelectorTerm{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name}}},
		})
	}
	return choices
}

// choose adds a path to the choices, joining it to the last one if only its innermost value differs.
func choose(choices []corev1.NodeSelectorTerm, path []Label) []corev1.NodeSelectorTerm {
	var term corev1.NodeSelectorTerm
	for _, l := range path {
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: l.Key, Operator: corev1.NodeSelectorOpIn, Values: []string{l.Value}})
	}
	if len(choices) == 0 {
		return append(choices, term)
	}
	last, inner := choices[len(choices)-1].MatchExpressions, len(path)-1
	sameParent := func(e corev1.NodeSelectorRequirement, l Label) bool { return e.Key == l.Key && e.Values[0] == l.Value }
	if len(last) != len(path) || last[inner].Key != path[inner].Key || !slices.EqualFunc(last[:inner], path[:inner], sameParent) {
		return append(choices, term)
	}
	last[inner].Values = append(last[inner].Values, path[inner].Value)
	return choices
}
