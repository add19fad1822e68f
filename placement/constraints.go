package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/slab"
)

// Buffer is reusable memory for [Spread.ConstraintsInto]. The zero value is
// ready. A Buffer serves one goroutine at a time, and must not be copied after use.
type Buffer struct {
	memory memory
	// labels is kept apart from the selectors, where the caller may put a map of their own.
	labels []map[string]string
}

// memory holds a result but for its maps. It is passed by value, since each pointer
// written through another costs a barrier while the collector runs.
type memory struct {
	constraints []corev1.TopologySpreadConstraint
	selectors   []metav1.LabelSelector
	expressions []metav1.LabelSelectorRequirement
	texts       []string
	options     []options
}

// size is the lengths that a Spread needs of the lists in memory.
type size struct{ rules, expressions, texts, options int }

func (m memory) sized(n size) memory {
	return memory{
		slab.Sized(m.constraints, n.rules), slab.Sized(m.selectors, n.rules),
		slab.Sized(m.expressions, n.expressions), slab.Sized(m.texts, n.texts), slab.Sized(m.options, n.options),
	}
}

// freshMemory makes one allocation of the usual result: a constraint each for hosts, racks and zones.
func freshMemory(n size) memory {
	const few = 3
	if n.rules > few || n.expressions > 1 || n.texts > few || n.options > 0 {
		return memory{}.sized(n)
	}
	block := new(struct {
		constraints [few]corev1.TopologySpreadConstraint
		selectors   [few]metav1.LabelSelector
		expressions [1]metav1.LabelSelectorRequirement
		texts       [few]string
	})
	return memory{block.constraints[:n.rules], block.selectors[:], block.expressions[:], block.texts[:], nil}
}

// options is what a constraint's optional fields point to.
type options struct {
	minDomains       int32
	affinity, taints corev1.NodeInclusionPolicy
}

// Constraints returns the constraints, in order, each selecting the pods. The
// result shares no memory with anything. It is an error if a constraint's own
// selector contradicts the pods' labels; [Spread.Review] has the lesser doubts.
func (s Spread) Constraints(pods Pods) ([]corev1.TopologySpreadConstraint, error) {
	return s.write(nil, &pods)
}

// ConstraintsInto is Constraints without allocation. The result lives in the
// buffer, and is valid until that is used again. A nil buffer allocates.
func (s Spread) ConstraintsInto(buffer *Buffer, pods Pods) ([]corev1.TopologySpreadConstraint, error) {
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
	pods.fill(&ours, s.selecting)
	problems := s.checkKey(&ours)
	for i := range s.rules {
		if r := &s.rules[i]; r.mayClash || ours.given != nil {
			problems = append(problems, r.clashes(&ours, constraintPath(i))...)
		}
	}
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}

	if buffer == nil {
		return s.fresh(&ours), nil
	}
	m := buffer.memory.sized(s.sizeFor(&ours))
	buffer.memory, buffer.labels = m, slab.Sized(buffer.labels, len(s.rules))
	for i := range s.rules {
		m.selectors[i] = metav1.LabelSelector{MatchLabels: reuseLabels(&buffer.labels[i], s.rules[i].labels, &ours)}
	}
	s.fill(m, ours.key)
	return slices.Clip(m.constraints), nil
}

func (s *Spread) sizeFor(ours *selection) size {
	needed := s.size
	if ours.key != "" {
		needed.texts += needed.rules
	}
	return needed
}

// fresh returns the operator's constraints with our selection, in memory of their own.
func (s *Spread) fresh(ours *selection) []corev1.TopologySpreadConstraint {
	if len(s.rules) == 0 {
		return nil
	}
	m := freshMemory(s.sizeFor(ours))
	for i := range s.rules {
		labels := map[string]string{}
		putLabels(labels, s.rules[i].labels, ours)
		m.selectors[i].MatchLabels = labels
	}
	s.fill(m, ours.key)
	return slices.Clip(m.constraints)
}

// fill writes all but the selectors' labels.
func (s *Spread) fill(m memory, matchLabelKey string) {
	copy(m.constraints, s.constraints)
	expressions, texts, options := m.expressions[:0], m.texts[:0], m.options
	for i := range s.rules {
		c, r := &m.constraints[i], &s.rules[i]
		c.LabelSelector = &m.selectors[i]
		if r.hasOptions {
			options[0].take(c)
			options = options[1:]
		}
		if len(r.expressions) > 0 {
			first := len(expressions)
			for _, expression := range r.expressions {
				start := len(texts)
				texts = append(texts, expression.Values...)
				expression.Values = slab.Since(texts, start)
				expressions = append(expressions, expression)
			}
			c.LabelSelector.MatchExpressions = slab.Since(expressions, first)
		}
		if r.MatchLabelKeys != nil || matchLabelKey != "" {
			start := len(texts)
			texts = append(texts, r.MatchLabelKeys...)
			if matchLabelKey != "" && !slices.Contains(r.MatchLabelKeys, matchLabelKey) {
				texts = append(texts, matchLabelKey)
			}
			c.MatchLabelKeys = slab.Since(texts, start)
		}
	}
}

// take copies a constraint's optional fields, and points it at the copies.
func (o *options) take(c *corev1.TopologySpreadConstraint) {
	if c.MinDomains != nil {
		o.minDomains, c.MinDomains = *c.MinDomains, &o.minDomains
	}
	if c.NodeAffinityPolicy != nil {
		o.affinity, c.NodeAffinityPolicy = *c.NodeAffinityPolicy, &o.affinity
	}
	if c.NodeTaintsPolicy != nil {
		o.taints, c.NodeTaintsPolicy = *c.NodeTaintsPolicy, &o.taints
	}
}

func putLabels(labels map[string]string, own []label, ours *selection) {
	for i := range own {
		labels[own[i].key] = own[i].value
	}
	for _, l := range ours.list() {
		labels[l.key] = l.value
	}
}

// reuseLabels overwrites the last use's map, which usually has the same keys.
// Emptying it first would cost more than everything else here.
func reuseLabels(kept *map[string]string, own []label, ours *selection) map[string]string {
	if *kept == nil {
		*kept = map[string]string{}
	}
	labels, distinct := *kept, len(own)+len(ours.list())
	for _, l := range own {
		if slices.Contains(ours.list(), l) {
			distinct--
		}
	}
	putLabels(labels, own, ours)
	if len(labels) != distinct {
		clear(labels)
		putLabels(labels, own, ours)
	}
	return labels
}
