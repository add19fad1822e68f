package check

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Satisfies reports whether a label, which may be absent, meets an expression.
// Unlike labels.Requirement it needs no parsing, and so no allocation.
func Satisfies(expression *metav1.LabelSelectorRequirement, value string, present bool) bool {
	switch expression.Operator {
	case metav1.LabelSelectorOpIn:
		return present && slices.Contains(expression.Values, value)
	case metav1.LabelSelectorOpNotIn:
		return !present || !slices.Contains(expression.Values, value)
	case metav1.LabelSelectorOpExists:
		return present
	case metav1.LabelSelectorOpDoesNotExist:
		return !present
	}
	return false
}

// Expressions returns a selector as one list, with its matchLabels first and in order.
func Expressions(selector *metav1.LabelSelector) []metav1.LabelSelectorRequirement {
	if selector == nil {
		return nil
	}
	var all []metav1.LabelSelectorRequirement
	for key, value := range selector.MatchLabels {
		all = append(all, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
	}
	slices.SortFunc(all, func(a, b metav1.LabelSelectorRequirement) int { return strings.Compare(a.Key, b.Key) })
	return append(all, selector.MatchExpressions...)
}

// Mentions reports whether a selector says anything about a key.
func Mentions(selector *metav1.LabelSelector, key string) bool {
	if selector == nil {
		return false
	}
	_, ok := selector.MatchLabels[key]
	return ok || slices.ContainsFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == key })
}
