package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// rule is a constraint laid out for quick copying.
type rule struct {
	corev1.TopologySpreadConstraint
	labels      []label
	expressions []metav1.LabelSelectorRequirement
	// all has both of those, and digest is that of an operator's constraint.
	all        []metav1.LabelSelectorRequirement
	digest     string
	texts      int
	hasOptions bool
	// mayClash is false for the usual rule, which names none of the keys that we add.
	mayClash bool
}

func newRule(c corev1.TopologySpreadConstraint) rule {
	r := rule{TopologySpreadConstraint: c, texts: len(c.MatchLabelKeys), all: check.Expressions(c.LabelSelector)}
	r.hasOptions = c.MinDomains != nil || c.NodeAffinityPolicy != nil || c.NodeTaintsPolicy != nil
	if c.LabelSelector != nil {
		for key, value := range c.LabelSelector.MatchLabels {
			r.labels = append(r.labels, label{key, value})
		}
		r.expressions = c.LabelSelector.MatchExpressions
	}
	for _, expression := range r.expressions {
		r.texts += len(expression.Values)
	}
	for _, key := range []string{appLabel, hashLabel, workload.ServiceLabel, workload.RevisionLabel, workload.InferenceServiceLabel, workload.ComponentLabel} {
		r.mayClash = r.mayClash || check.Mentions(c.LabelSelector, key) || slices.Contains(c.MatchLabelKeys, key)
	}
	return r
}

// clashes finds where the rule contradicts our selection. It allocates only to report.
func (r *rule) clashes(ours *selection, path func() *field.Path) field.ErrorList {
	var problems field.ErrorList
	at := func(name string, more ...string) *field.Path {
		return path().Child(name, more...)
	}
	contradiction := func(path *field.Path, l label) {
		problems = append(problems, field.Forbidden(path, fmt.Sprintf("contradicts the pods' own label %s=%s, so it would match no pod", l.key, l.value)))
	}
	for _, l := range ours.list() {
		if slices.ContainsFunc(r.labels, func(own label) bool { return own.key == l.key && own.value != l.value }) {
			contradiction(at("labelSelector", "matchLabels").Key(l.key), l)
		}
		for i := range r.expressions {
			if r.expressions[i].Key == l.key && !check.Satisfies(&r.expressions[i], l.value, true) {
				contradiction(at("labelSelector", "matchExpressions").Index(i), l)
			}
		}
		if i := slices.Index(r.MatchLabelKeys, l.key); i >= 0 {
			problems = append(problems, keyInSelector(at("matchLabelKeys").Index(i), l.key))
		}
	}
	if ours.key != "" && check.Mentions(r.LabelSelector, ours.key) {
		problems = append(problems, field.Forbidden(at("labelSelector"), "may not name "+ours.key+", which goes into matchLabelKeys"))
	}
	return problems
}
