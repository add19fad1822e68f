package snapshot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/slab"
)

// Selector is the pods that meet all of some terms of affinity.
type Selector struct {
	Expressions []metav1.LabelSelectorRequirement
	// Guessed says that it has taken a namespace to be covered whose labels are not known.
	Guessed bool

	scopes     []fit.Scope
	namespaces fit.Namespaces
	// isEmpty says that a term has no selector, and so matches nothing.
	isEmpty bool
}

// SelectorOf takes the terms of a pod with this namespace and these labels.
func (s *Snapshot) SelectorOf(pod *metav1.ObjectMeta, terms ...corev1.PodAffinityTerm) *Selector {
	selector := &Selector{namespaces: s.Namespaces}
	for i := range terms {
		term := &terms[i]
		selector.isEmpty = selector.isEmpty || term.LabelSelector == nil
		selector.scopes = append(selector.scopes, fit.ScopeOf(pod.Namespace, term))
		selector.Expressions = append(selector.Expressions, check.Expressions(term.LabelSelector)...)
		selector.addKeys(pod.Labels, metav1.LabelSelectorOpIn, term.MatchLabelKeys)
		selector.addKeys(pod.Labels, metav1.LabelSelectorOpNotIn, term.MismatchLabelKeys)
	}
	return selector
}

func (s *Selector) addKeys(labels map[string]string, operator metav1.LabelSelectorOperator, keys []string) {
	for _, key := range keys {
		if value, present := labels[key]; present {
			s.Expressions = append(s.Expressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}

func (s *Selector) covers(namespace string) bool {
	anyGuess := false
	for i := range s.scopes {
		covered, guessed := s.namespaces.Covers(&s.scopes[i], namespace)
		if !covered {
			return false
		}
		anyGuess = anyGuess || guessed
	}
	s.Guessed = s.Guessed || anyGuess
	return true
}

// Matches is for a pod that need not be in the snapshot.
func (s *Selector) Matches(pod *metav1.ObjectMeta) bool {
	fails := func(e metav1.LabelSelectorRequirement) bool {
		value, present := pod.Labels[e.Key]
		return !check.Satisfies(&e, value, present)
	}
	return !s.isEmpty && !slices.ContainsFunc(s.Expressions, fails) && s.covers(pod.Namespace)
}

// EachMatch is EachPod for a selector.
func (v *View) EachMatch(selector *Selector, visit func(Pod)) {
	if selector.isEmpty {
		return
	}
	v.EachPod(selector.Expressions, func(p Pod) {
		if selector.covers(p.Namespace) {
			visit(p)
		}
	})
}

// DomainValue returns a node's value on the level of a key. The empty key is the level of single nodes.
func (s *Snapshot) DomainValue(node int32, key string) (value string, present bool) {
	if key == "" {
		return s.names[node], true
	}
	return s.labels.value(node, key)
}

// RequireNear zeroes the counts of the nodes that share their DomainValue with none of the anchors.
func (v *View) RequireNear(counts []int32, key string, anchors []int32) {
	clear(v.held)
	for _, anchor := range anchors {
		if value, present := v.DomainValue(anchor, key); present {
			slab.Put(&v.held, fit.Label{Key: key, Value: value}, struct{}{})
		}
	}
	for node, count := range counts {
		if count == 0 {
			continue
		}
		value, present := v.DomainValue(int32(node), key)
		if _, isNear := v.held[fit.Label{Key: key, Value: value}]; !isNear || !present {
			counts[node] = 0
		}
	}
}
