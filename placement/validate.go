package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// slot is what a pod may have only one constraint for.
type slot struct {
	TopologyKey string                               `json:"key"`
	Action      corev1.UnsatisfiableConstraintAction `json:"when"`
}

func slotOf(c *corev1.TopologySpreadConstraint) slot { return slot{c.TopologyKey, c.WhenUnsatisfiable} }

func validateConstraints(constraints []corev1.TopologySpreadConstraint, list *field.Path, kubernetes berth.Version) field.ErrorList {
	var problems field.ErrorList
	first := map[slot]int{}
	for i := range constraints {
		c, path := &constraints[i], list.Index(i)
		problems = append(problems, validateConstraint(c, path)...)
		problems = append(problems, validateVersion(c, func() *field.Path { return path }, kubernetes)...)
		if earlier, repeated := first[slotOf(c)]; repeated {
			detail := fmt.Sprintf("has the same topologyKey and whenUnsatisfiable as %s", list.Index(earlier))
			problems = append(problems, field.Invalid(path, c.TopologyKey+", "+string(c.WhenUnsatisfiable), detail))
		} else {
			first[slotOf(c)] = i
		}
	}
	return problems
}

func validateConstraint(c *corev1.TopologySpreadConstraint, path *field.Path) field.ErrorList {
	// Kubernetes takes any topologyKey, but no node can carry a malformed one.
	problems := check.LabelKey(path.Child("topologyKey"), c.TopologyKey)
	if c.MaxSkew < 1 {
		problems = append(problems, field.Invalid(path.Child("maxSkew"), c.MaxSkew, "must be given, and be greater than zero"))
	}
	problems = append(problems, check.OneOf(path.Child("whenUnsatisfiable").String(), c.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)...)
	if c.MinDomains != nil && (*c.MinDomains < 1 || c.WhenUnsatisfiable != corev1.DoNotSchedule) {
		problems = append(problems, field.Invalid(path.Child("minDomains"), *c.MinDomains, "must be greater than zero, and needs DoNotSchedule"))
	}
	problems = append(problems, validatePolicy(c.NodeAffinityPolicy, path.Child("nodeAffinityPolicy"))...)
	problems = append(problems, validatePolicy(c.NodeTaintsPolicy, path.Child("nodeTaintsPolicy"))...)
	problems = append(problems, check.Selector(path.Child("labelSelector"), c.LabelSelector)...)
	for i, key := range c.MatchLabelKeys {
		at := path.Child("matchLabelKeys").Index(i)
		problems = append(problems, check.LabelKey(at, key)...)
		if slices.Contains(c.MatchLabelKeys[:i], key) {
			problems = append(problems, field.Duplicate(at, key))
		} else if check.Mentions(c.LabelSelector, key) {
			problems = append(problems, keyInSelector(at, key))
		}
	}
	return problems
}

func validatePolicy(policy *corev1.NodeInclusionPolicy, path *field.Path) field.ErrorList {
	return check.OneOf(path.String(), ptr.Deref(policy, corev1.NodeInclusionPolicyHonor), corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
}

func validateVersion(c *corev1.TopologySpreadConstraint, path func() *field.Path, kubernetes berth.Version) field.ErrorList {
	var problems field.ErrorList
	for _, gated := range []struct {
		name  string
		used  bool
		since int
	}{
		{"nodeAffinityPolicy", c.NodeAffinityPolicy != nil, 26},
		{"nodeTaintsPolicy", c.NodeTaintsPolicy != nil, 26},
		{"matchLabelKeys", len(c.MatchLabelKeys) > 0, 27},
		{"minDomains", c.MinDomains != nil, 28},
	} {
		if gated.used && kubernetes.Before(1, gated.since) {
			problems = append(problems, dropped(path().Child(gated.name), gated.name, kubernetes))
		}
	}
	return problems
}

func dropped(path *field.Path, name string, kubernetes berth.Version) *field.Error {
	return field.Forbidden(path, fmt.Sprintf("Kubernetes %s silently drops %s", kubernetes, name))
}

func keyInSelector(path *field.Path, key string) *field.Error {
	return field.Invalid(path, key, "the selector would name this key too, and Kubernetes refuses a key in both it and matchLabelKeys")
}

// noteUnmatched reports each part of a selector that the pods are not known to meet.
func (p *Pods) noteUnmatched(report *check.Report, selector []metav1.LabelSelectorRequirement, path func() *field.Path) {
	for _, expression := range selector {
		value, present, known := p.label(expression.Key)
		if !known && expression.Operator != metav1.LabelSelectorOpIn && expression.Operator != metav1.LabelSelectorOpDoesNotExist {
			continue
		}
		if known && check.Satisfies(&expression, value, present) {
			if p.generation > 0 && value == p.revision && expression.Operator == metav1.LabelSelectorOpIn {
				report.Note(CodeSelectorMayMatchNothing, path().Child("labelSelector").String(),
					fmt.Sprintf("it names the revision %s, but any change to the template makes another, whose pods it will not match", value),
					"leave the selector out, so that it follows the pods")
			}
			continue
		}
		has := "have no such label, unless something else adds it"
		if present && known {
			has = fmt.Sprintf("have %s=%s", expression.Key, value)
		} else if present {
			has = "get that label from the cluster"
		}
		named := "with " + appLabel + "=" + p.app
		if p.given != nil {
			named = "with " + p.name
		} else if expression.Key == appLabel {
			named = "of " + p.name
		}
		report.Note(CodeSelectorMayMatchNothing, path().Child("labelSelector").String(),
			fmt.Sprintf("it asks for %s %s %v, but the pods %s %s, so they may not be spread at all", expression.Key, expression.Operator, expression.Values, named, has),
			"give the pods that label, or take it out of the selector")
	}
}
