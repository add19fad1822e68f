package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/slab"
)

// Buffer is reusable memory for [Spread.ConstraintsInto]. The zero value is
// ready. A Buffer serves one goroutine at a time, and must not be copied after use.
type Buffer struct {
	constraints []corev1.TopologySpreadConstraint
	selectors   []metav1.LabelSelector
	expressions []metav1.LabelSelectorRequirement
	texts       []string
	options     []options
	// labels is kept apart from the selectors, where the caller may put a map of their
	// own. It is nil in a Buffer that is used once.
	labels []map[string]string
}

// few constraints are the rule: one each for hosts, racks and zones.
const few = 3

// block makes one allocation of the usual fresh result, but for its maps.
type block struct {
	constraints [few]corev1.TopologySpreadConstraint
	selectors   [few]metav1.LabelSelector
	expressions [1]metav1.LabelSelectorRequirement
	texts       [few]string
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
	var fresh Buffer
	return s.write(&fresh, &pods)
}

// ConstraintsInto is Constraints without allocation. The result lives in the
// buffer, and is valid until that is used again. A nil buffer allocates.
func (s Spread) ConstraintsInto(buffer *Buffer, pods Pods) ([]corev1.TopologySpreadConstraint, error) {
	if buffer == nil {
		return s.Constraints(pods)
	}
	buffer.labels = slab.Sized(buffer.labels, len(s.rules))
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
	expressionCount, textCount, optionCount := 0, 0, 0
	for i := range s.rules {
		r := &s.rules[i]
		if r.mayClash {
			problems = append(problems, r.clashes(&ours, i)...)
		}
		expressionCount += len(r.expressions)
		textCount += r.texts
		if r.hasOptions {
			optionCount++
		}
	}
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	if ours.key != "" {
		textCount += len(s.rules)
	}

	if buffer.labels == nil && len(s.rules) <= few && expressionCount <= 1 && textCount <= few {
		b := new(block)
		buffer.constraints, buffer.selectors, buffer.expressions, buffer.texts = b.constraints[:], b.selectors[:], b.expressions[:], b.texts[:]
	}
	buffer.constraints = slab.Sized(buffer.constraints, len(s.rules))
	buffer.selectors = slab.Sized(buffer.selectors, len(s.rules))
	buffer.options = slab.Sized(buffer.options, optionCount)[:0]
	buffer.expressions = slab.Sized(buffer.expressions, expressionCount)[:0]
	buffer.texts = slab.Sized(buffer.texts, textCount)[:0]
	for i := range s.rules {
		buffer.put(i, &s.rules[i], &ours)
	}
	return slices.Clip(buffer.constraints), nil
}

func (b *Buffer) put(index int, r *rule, ours *selection) {
	c, selector := &b.constraints[index], &b.selectors[index]
	if *c = r.TopologySpreadConstraint; r.hasOptions {
		slab.Add(&b.options, options{})[0].take(c)
	}
	c.LabelSelector = selector
	if b.labels == nil {
		selector.MatchLabels = map[string]string{}
		putLabels(selector.MatchLabels, r.labels, ours)
	} else {
		selector.MatchLabels = reuseLabels(&b.labels[index], r.labels, ours)
	}
	// Each pointer written costs a barrier while the collector runs, and most rules have no list.
	if len(r.expressions) > 0 || r.MatchLabelKeys != nil || selector.MatchExpressions != nil || ours.key != "" {
		b.putLists(c, r, ours.key)
	}
}

func (b *Buffer) putLists(c *corev1.TopologySpreadConstraint, r *rule, matchLabelKey string) {
	selector := c.LabelSelector
	selector.MatchExpressions = slab.Add(&b.expressions, r.expressions...)
	for i := range selector.MatchExpressions {
		expression := &selector.MatchExpressions[i]
		expression.Values = slab.Add(&b.texts, expression.Values...)
	}

	start := len(b.texts)
	b.texts = append(b.texts, r.MatchLabelKeys...)
	if matchLabelKey != "" && !slices.Contains(r.MatchLabelKeys, matchLabelKey) {
		b.texts = append(b.texts, matchLabelKey)
	}
	c.MatchLabelKeys = slab.Since(b.texts, start)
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
	for i := range ours.count {
		labels[ours.labels[i].key] = ours.labels[i].value
	}
}

// reuseLabels overwrites the last use's map, which usually has the same keys.
// Emptying it first would cost more than everything else here.
func reuseLabels(kept *map[string]string, own []label, ours *selection) map[string]string {
	if *kept == nil {
		*kept = map[string]string{}
	}
	labels, distinct := *kept, len(own)+ours.count
	for _, l := range own {
		if slices.Contains(ours.labels[:ours.count], l) {
			distinct--
		}
	}
	if putLabels(labels, own, ours); len(labels) != distinct {
		clear(labels)
		putLabels(labels, own, ours)
	}
	return labels
}
