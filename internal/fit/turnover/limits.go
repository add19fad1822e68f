package turnover

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// plenty is more pods than any question asks about. Sums of it do not overflow.
const plenty = 1 << 24

// domainLimit is a hard spread constraint, or a required anti-affinity. Both admit a pod to a domain if the
// pods that they count there, with that one, are at most skew above a floor. For spread the floor is the emptiest domain's count.
type domainLimit struct {
	name, key string
	// domainOf gives each node's domain, or -1. base is each domain's count without the old pods, and those still to come.
	domainOf, base []int32
	// perNew and perOld are 1 if such a pod counts.
	skew, perNew, perOld int32
	// floats is false if the floor is always 0.
	floats bool
}

// takes returns how many more pods a domain with this count admits.
func (l *domainLimit) takes(count, floor int32) int32 {
	if room := floor + l.skew - count; l.perNew > 0 || room < 0 {
		return max(room, 0)
	}
	return plenty
}

// floor returns the floor at these counts.
func (l *domainLimit) floor(counts []int32) int32 {
	if !l.floats {
		return 0
	}
	return slices.Min(counts)
}

// podSelector is the pods that a limit counts.
type podSelector struct {
	expressions []metav1.LabelSelectorRequirement
	inNamespace func(string) bool
	// exiting pods repel others, but do not count for spread.
	exiting bool
}

func (p *podSelector) matches(pod podcost.Pod) bool {
	return p.inNamespace(pod.Namespace) && !slices.ContainsFunc(p.expressions, func(e metav1.LabelSelectorRequirement) bool {
		value, present := pod.Labels[e.Key]
		return !check.Satisfies(&e, value, present)
	})
}

// withKeys adds what matchLabelKeys, or with NotIn mismatchLabelKeys, stands for in a pod.
func (p *podSelector) withKeys(pod podcost.Pod, operator metav1.LabelSelectorOperator, keys []string) {
	for _, key := range keys {
		if value, present := pod.Labels[key]; present {
			p.expressions = append(p.expressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}

func (t *turnover) readLimits() {
	hard := slices.DeleteFunc(slices.Clone(t.Pod.Spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable != corev1.DoNotSchedule
	})
	for _, constraint := range hard {
		t.view.RequireLabel(t.takes, constraint.TopologyKey)
	}
	for _, occupied := range t.occupied {
		if t.takes[occupied.node] == 0 {
			clear(occupied.takes)
		}
	}
	for i := range hard {
		t.addSpread(&hard[i], hard)
	}
	for _, term := range repellingTerms(t.Pod) {
		selector := t.selectorOf(t.Pod, &term)
		l := t.newLimit("anti-affinity on ", term.TopologyKey, t.allowedNodes(false, false), selector)
		l.skew = l.perNew
		t.add(l)
	}
	// The old pods' terms hold against the new ones too.
	for i := range min(len(t.Old), 1) {
		for _, term := range repellingTerms(t.Old[i]) {
			same := func(l *domainLimit) bool {
				return l.key == term.TopologyKey && !l.floats && l.skew == l.perNew && l.perOld > 0
			}
			if t.selectorOf(t.Old[i], &term).matches(t.Pod) && !slices.ContainsFunc(t.limits, same) {
				l := t.newLimit("the old pods' anti-affinity on ", term.TopologyKey, t.allowedNodes(false, false), nil)
				l.perOld = 1
				t.add(l)
			}
		}
	}
}

func repellingTerms(pod podcost.Pod) []corev1.PodAffinityTerm {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution),
		func(term corev1.PodAffinityTerm) bool { return term.LabelSelector == nil })
}

func (t *turnover) selectorOf(pod podcost.Pod, term *corev1.PodAffinityTerm) *podSelector {
	selected := check.Expressions(term.NamespaceSelector)
	if slices.ContainsFunc(selected, func(e metav1.LabelSelectorRequirement) bool { return e.Key != corev1.LabelMetadataName }) {
		t.answer.Unmodelled = "the labels of namespaces"
	}
	selector := &podSelector{expressions: check.Expressions(term.LabelSelector), exiting: true, inNamespace: func(namespace string) bool {
		if term.NamespaceSelector == nil && len(term.Namespaces) == 0 {
			return namespace == pod.Namespace
		}
		return slices.Contains(term.Namespaces, namespace) || term.NamespaceSelector != nil && fit.NamespaceMayMeet(namespace, selected)
	}}
	selector.withKeys(pod, metav1.LabelSelectorOpIn, term.MatchLabelKeys)
	selector.withKeys(pod, metav1.LabelSelectorOpNotIn, term.MismatchLabelKeys)
	return selector
}

func (t *turnover) addSpread(constraint *corev1.TopologySpreadConstraint, all []corev1.TopologySpreadConstraint) {
	selector := &podSelector{expressions: check.Expressions(constraint.LabelSelector), inNamespace: func(namespace string) bool { return namespace == t.Pod.Namespace }}
	// The scheduler counts no pod for an empty selector.
	selector.withKeys(t.Pod, metav1.LabelSelectorOpIn, constraint.MatchLabelKeys)
	if constraint.LabelSelector == nil || len(selector.expressions) == 0 {
		return
	}
	const honor = corev1.NodeInclusionPolicyHonor
	counted := t.allowedNodes(ptr.Deref(constraint.NodeAffinityPolicy, honor) == honor, ptr.Deref(constraint.NodeTaintsPolicy, "") == honor)
	for i := range all {
		t.view.RequireLabel(counted, all[i].TopologyKey)
	}
	l := t.newLimit("the hard spread on ", constraint.TopologyKey, counted, selector)
	l.skew, l.floats = min(constraint.MaxSkew, plenty), len(l.base) >= int(max(ptr.Deref(constraint.MinDomains, 1), 1))
	t.add(l)
}

// newLimit numbers the domains of the counted nodes, and counts the selector's pods in them. It keeps the slice.
func (t *turnover) newLimit(what, key string, counted []int32, selector *podSelector) *domainLimit {
	l := &domainLimit{name: what + key, key: key, domainOf: counted}
	t.view.RequireLabel(counted, key)
	numbers, domains := map[string]int32{}, int32(0)
	// Nodes of one domain mostly follow each other, which spares them the map.
	lastValue, lastNumber := "", int32(0)
	t.view.EachLabelled(key, func(node int32, value string) {
		switch {
		case counted[node] == 0:
			return
		case key == corev1.LabelHostname:
			domains++
			lastNumber = domains
		case lastNumber == 0 || value != lastValue:
			if numbers[value] == 0 {
				domains++
				numbers[value] = domains
			}
			lastValue, lastNumber = value, numbers[value]
		}
		counted[node] = lastNumber
	})
	for node := range counted {
		counted[node]--
	}
	l.base = make([]int32, domains)
	if selector != nil {
		t.countPods(l, selector)
	}
	return l
}

func (t *turnover) countPods(l *domainLimit, selector *podSelector) {
	count := func(node int32) {
		if domain := l.domainOf[node]; domain >= 0 {
			l.base[domain]++
		}
	}
	if selector.matches(t.Pod) {
		l.perNew = 1
		for _, pod := range t.New {
			count(t.nodeOf(pod))
		}
	}
	if slices.ContainsFunc(t.Old, selector.matches) {
		l.perOld = 1
	}
	t.view.EachPod(selector.expressions, func(p snapshot.Pod) {
		if (selector.exiting || !p.Exiting) && selector.inNamespace(p.Namespace) {
			count(p.Node)
		}
	})
}

func (t *turnover) add(l *domainLimit) {
	if len(l.base) > 0 {
		t.limits = append(t.limits, l)
	}
}
