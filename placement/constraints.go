package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/internal/slab"
)

// rule is a constraint laid out for quick copying.
type rule struct {
	corev1.TopologySpreadConstraint
	labels      []label
	expressions []metav1.LabelSelectorRequirement
	texts       int
	// mayClash is false for the usual rule, which names none of the keys that we add.
	mayClash bool
}

func newRule(c corev1.TopologySpreadConstraint) rule {
	r := rule{TopologySpreadConstraint: c, texts: len(c.MatchLabelKeys)}
	if c.LabelSelector != nil {
		for key, value := range c.LabelSelector.MatchLabels {
			r.labels = append(r.labels, label{key, value})
		}
		r.expressions = c.LabelSelector.MatchExpressions
	}
	for _, expression := range r.expressions {
		r.texts += len(expression.Values)
	}
	for _, key := range []string{appLabel, hashLabel, serving.ServiceLabel, serving.RevisionLabel, serving.InferenceServiceLabel, serving.ComponentLabel} {
		r.mayClash = r.mayClash || check.Mentions(c.LabelSelector, key) || slices.Contains(c.MatchLabelKeys, key)
	}
	return r
}

// clashes finds where the rule contradicts our selection. It allocates only to report.
func (r *rule) clashes(ours *selection, index int) field.ErrorList {
	var problems field.ErrorList
	at := func(name string, more ...string) *field.Path {
		return constraintsPath().Index(index).Child(name, more...)
	}
	contradiction := func(path *field.Path, l label) {
		problems = append(problems, field.Forbidden(path, fmt.Sprintf("contradicts the pods' own label %s=%s, so it would match no pod", l.key, l.value)))
	}
	for _, l := range ours.labels[:ours.count] {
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
		problems = append(problems, field.Forbidden(at("labelSelector"), "may not name "+ours.key+", which selecting by stable labels puts in matchLabelKeys"))
	}
	return problems
}

// Buffer is reusable memory for [Spread.ConstraintsInto]. The zero value is
// ready. A Buffer serves one goroutine at a time, and must not be copied after use.
type Buffer struct {
	constraints []corev1.TopologySpreadConstraint
	parts       []parts
	expressions []metav1.LabelSelectorRequirement
	texts       []string
}

// parts is what one constraint points to.
type parts struct {
	selector metav1.LabelSelector
	// labels is kept apart from the selector, where the caller may put a map of their own.
	labels           map[string]string
	minDomains       int32
	affinity, taints corev1.NodeInclusionPolicy
}

// Constraints returns the constraints, in order, each selecting the pods. The
// result shares no memory with anything. It is an error if a constraint's own
// selector contradicts the pods' labels; [Spread.Check] has the lesser doubts.
func (s Spread) Constraints(pods Pods) ([]corev1.TopologySpreadConstraint, error) {
	var fresh Buffer
	return s.write(&fresh, &pods)
}

// ConstraintsInto is Constraints without allocation. The result lives in the
// buffer, and is valid until that is used again. A nil buffer allocates.
func (s Spread) ConstraintsInto(buffer *Buffer, pods Pods) ([]corev1.TopologySpreadConstraint, error) {
	if buffer == nil {
		return s.Constraints(pods)
	}
	return s.write(buffer, &pods)
}

func (s *Spread) write(buffer *Buffer, pods *Pods) ([]corev1.TopologySpreadConstraint, error) {
	if pods.name == "" {
		return nil, check.Unbuilt("pods")
	}
	if len(s.rules) == 0 {
		return nil, nil
	}
	var ours selection
	pods.fill(&ours, s.stable)
	var problems field.ErrorList
	expressionCount, textCount := 0, 0
	for i := range s.rules {
		r := &s.rules[i]
		if r.mayClash {
			problems = append(problems, r.clashes(&ours, i)...)
		}
		expressionCount += len(r.expressions)
		textCount += r.texts
	}
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	if ours.key != "" {
		textCount += len(s.rules)
	}

	buffer.constraints = slab.Sized(buffer.constraints, len(s.rules))
	buffer.parts = slab.Sized(buffer.parts, len(s.rules))
	buffer.expressions = slab.Sized(buffer.expressions, expressionCount)[:0]
	buffer.texts = slab.Sized(buffer.texts, textCount)[:0]
	for i := range s.rules {
		buffer.put(i, &s.rules[i], &ours)
	}
	return slices.Clip(buffer.constraints), nil
}

func (b *Buffer) put(index int, r *rule, ours *selection) {
	c, p := &b.constraints[index], &b.parts[index]
	*c = r.TopologySpreadConstraint
	if c.MinDomains != nil {
		p.minDomains, c.MinDomains = *c.MinDomains, &p.minDomains
	}
	if c.NodeAffinityPolicy != nil {
		p.affinity, c.NodeAffinityPolicy = *c.NodeAffinityPolicy, &p.affinity
	}
	if c.NodeTaintsPolicy != nil {
		p.taints, c.NodeTaintsPolicy = *c.NodeTaintsPolicy, &p.taints
	}

	p.setLabels(r.labels, ours.labels[:ours.count])
	p.selector = metav1.LabelSelector{MatchLabels: p.labels, MatchExpressions: slab.Add(&b.expressions, r.expressions...)}
	for i := range p.selector.MatchExpressions {
		expression := &p.selector.MatchExpressions[i]
		expression.Values = slab.Add(&b.texts, expression.Values...)
	}
	c.LabelSelector = &p.selector

	start := len(b.texts)
	b.texts = append(b.texts, r.MatchLabelKeys...)
	if ours.key != "" && !slices.Contains(r.MatchLabelKeys, ours.key) {
		b.texts = append(b.texts, ours.key)
	}
	c.MatchLabelKeys = slab.Since(b.texts, start)
}

// setLabels overwrites the last use's map, which usually has the same keys.
// Emptying it first would cost more than everything else here.
func (p *parts) setLabels(own, ours []label) {
	reused := p.labels != nil
	if !reused {
		p.labels = make(map[string]string, len(own)+len(ours))
	}
	distinct := len(own) + len(ours)
	for _, l := range own {
		p.labels[l.key] = l.value
		if slices.Contains(ours, l) {
			distinct--
		}
	}
	for _, l := range ours {
		p.labels[l.key] = l.value
	}
	if reused && len(p.labels) != distinct {
		clear(p.labels)
		p.setLabels(own, ours)
	}
}
