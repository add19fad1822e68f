package pack

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/kueue"
)

// areTied reports whether one member's template asks to be near another's pods, in a way that the rules do not see to.
func areTied(rules *fit.Rules, members []fit.Member) bool {
	for i := range members {
		m := &members[i]
		group, terms := m.Template.Annotations[kueue.GroupName], fit.AttractingTerms(&m.Template.Spec)
		together := rules.Whole || m.Pods.Controller != nil && m.Pods.Controller.Joint
		for j := 0; j < len(members) && (group != "" || len(terms) > 0 || m.Pods.Controller == nil); j++ {
			other := &members[j]
			if j == i || other.Pods.Groups*other.Pods.Size == 0 {
				continue
			}
			if !together && (group != "" && other.Template.Annotations[kueue.GroupName] == group || areOneGang(&m.Pods, &other.Pods)) {
				return true
			}
			for k := range terms {
				if term := &terms[k]; (!together || term.TopologyKey != rules.RequiredKey()) && attracts(term, m, other) {
					return true
				}
			}
		}
	}
	return false
}

func attracts(term *corev1.PodAffinityTerm, m, other *fit.Member) bool {
	c := m.Pods.Controller
	if term.LabelSelector == nil || c != nil && !c.Joint && (slices.ContainsFunc(term.MatchLabelKeys, c.NamesGroup) || check.Mentions(term.LabelSelector, c.GroupKey)) {
		return false
	}
	return mayMatch(term, other)
}

// mayMatch goes by the labels alone. The term must have a selector.
func mayMatch(term *corev1.PodAffinityTerm, other *fit.Member) bool {
	own := other.Template.Labels
	for key, wanted := range term.LabelSelector.MatchLabels {
		if value, present, known := other.Pods.Label(own, key); known && (!present || value != wanted) {
			return false
		}
	}
	return other.Pods.MayMeet(own, term.LabelSelector.MatchExpressions, false)
}

func areOneGang(p, other *fit.Pods) bool {
	return p.Controller == nil && other.Controller == nil && p.Key == other.Key && p.Value == other.Value && p.Namespace == other.Namespace
}
