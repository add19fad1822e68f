package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
)

// Namespaces has the labels of those that are known, by name.
type Namespaces map[string]map[string]string

// Meets reports whether a namespace meets a selector. Of one that is not known, any label but its name is guessed to.
func (n Namespaces) Meets(namespace string, expressions []metav1.LabelSelectorRequirement) (meets, guessed bool) {
	labels, known := n[namespace]
	for i := range expressions {
		e := &expressions[i]
		value, present := labels[e.Key]
		if e.Key == corev1.LabelMetadataName {
			value, present = namespace, true
		} else if !known {
			guessed = true
			continue
		}
		if !check.Satisfies(e, value, present) {
			return false, false
		}
	}
	return true, guessed
}

// Scope is the namespaces in which a term of affinity looks for pods.
type Scope struct {
	names []string
	// selects says that it also covers those that meet selector.
	selects  bool
	selector []metav1.LabelSelectorRequirement
}

// ScopeOf returns that of a term in a pod of a namespace. It shares no memory with the term.
func ScopeOf(namespace string, term *corev1.PodAffinityTerm) Scope {
	scope := Scope{names: slices.Clone(term.Namespaces), selects: term.NamespaceSelector != nil, selector: check.Expressions(term.NamespaceSelector.DeepCopy())}
	if len(scope.names) == 0 && !scope.selects {
		scope.names = []string{namespace}
	}
	return scope
}

// Covers is Meets for a scope.
func (n Namespaces) Covers(scope *Scope, namespace string) (covers, guessed bool) {
	if slices.Contains(scope.names, namespace) {
		return true, false
	}
	if !scope.selects {
		return false, false
	}
	return n.Meets(namespace, scope.selector)
}

// AttractingTerms returns a pod's required affinity to others.
func AttractingTerms(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	if spec.Affinity == nil || spec.Affinity.PodAffinity == nil {
		return nil
	}
	return spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// RepellingTerms returns a pod's required anti-affinity.
func RepellingTerms(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	if spec.Affinity == nil || spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	return spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// SelectsNamespaces reports whether a pod's required terms go by other labels of a namespace than its name.
func SelectsNamespaces(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(slices.Concat(AttractingTerms(spec), RepellingTerms(spec)), func(term corev1.PodAffinityTerm) bool {
		isOtherLabel := func(e metav1.LabelSelectorRequirement) bool { return e.Key != corev1.LabelMetadataName }
		return slices.ContainsFunc(check.Expressions(term.NamespaceSelector), isOtherLabel)
	})
}
