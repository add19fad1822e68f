package fit

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// mostSlots bounds a node's count, so that a count times a request rarely overflows.
const mostSlots = 1 << 17

const reasonHeld = "in a domain that another Job holds"

// count works out how many of a member's pods each node takes by itself. Each
// filter is one pass over a column. why, unless nil, learns what emptied each node.
func (f *Solver) count(counts []int32, m *Member, requests []podcost.Amount, why *tally) {
	s, spec := &f.snapshot, &m.Template.Spec
	most := int64(mostSlots)
	if f.rules.OnePerNode {
		most = 1
	}
	for node, slots := range f.free[slotsColumn] {
		counts[node] = int32(min(max(slots, 0), most))
	}
	why.note(counts, "no free pod slot", "")
	for _, node := range s.unready {
		counts[node] = 0
	}
	why.note(counts, "not ready", "")
	for _, domain := range s.avoided {
		f.avoid(counts, domain)
	}
	why.note(counts, "in a domain that failed before", "")
	f.requireTolerations(counts, spec.Tolerations, why)
	f.requireSelectors(counts, spec, why)
	f.requireUnheld(counts, m)
	why.note(counts, reasonHeld, "")

	// Backwards, devices come before CPU and memory, and leave those little to divide.
	for i := len(requests) - 1; i >= 0; i-- {
		if column := slices.Index(s.resources, requests[i].Name); column >= 0 {
			limitBy(counts, f.free[column], requests[i].Value)
		} else {
			clear(counts)
		}
		why.note(counts, "too little ", string(requests[i].Name))
	}
}

func (f *Solver) requireSelectors(counts []int32, spec *corev1.PodSpec, why *tally) {
	for key, value := range spec.NodeSelector {
		f.snapshot.labels.require(counts, key, corev1.NodeSelectorOpIn, value)
	}
	why.note(counts, "outside the nodeSelector", "")
	if affinity := spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		f.requireAffinity(counts, affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
		why.note(counts, "outside the required node affinity", "")
	}
}

func limitBy(counts []int32, free []int64, request int64) {
	free = free[:len(counts)]
	switch {
	case request == 1:
		for i, count := range counts {
			counts[i] = int32(max(min(free[i], int64(count)), 0))
		}
	case request < math.MaxInt64/mostSlots:
		for i, count := range counts {
			if free[i] < int64(count)*request {
				counts[i] = int32(max(free[i], 0) / request)
			}
		}
	default:
		for i, count := range counts {
			counts[i] = int32(min(max(free[i], 0)/request, int64(count)))
		}
	}
}

func (f *Solver) avoid(counts []int32, domain map[string]string) {
	f.matched = append(f.matched[:0], counts...)
	for key, value := range domain {
		f.snapshot.labels.require(f.matched, key, corev1.NodeSelectorOpIn, value)
	}
	for node, count := range f.matched {
		counts[node] -= count
	}
}

func (f *Solver) requireTolerations(counts []int32, tolerations []corev1.Toleration, why *tally) {
	s := &f.snapshot
	// For each set, 1 if it is tolerated, and otherwise 0.
	f.matched = slab.Sized(f.matched, len(s.taintSets))
	all := true
	for set, taints := range s.taintSets {
		if f.matched[set] = 1; firstUntolerated(taints, tolerations) != nil {
			f.matched[set], all = 0, false
		}
	}
	if all {
		return
	}
	for node, set := range s.taintsOf {
		if why != nil && f.matched[set] == 0 {
			why.noteTaint(node, firstUntolerated(s.taintSets[set], tolerations))
		}
		counts[node] *= f.matched[set]
	}
}

// firstUntolerated restates Toleration.ToleratesTaint, whose signature differs between releases.
func firstUntolerated(taints []corev1.Taint, tolerations []corev1.Toleration) *corev1.Taint {
	for i := range taints {
		taint := &taints[i]
		if !slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool {
			equal := t.Operator == "" || t.Operator == corev1.TolerationOpEqual
			return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
				(t.Operator == corev1.TolerationOpExists || equal && t.Value == taint.Value)
		}) {
			return taint
		}
	}
	return nil
}

func (f *Solver) requireAffinity(counts []int32, selector *corev1.NodeSelector) {
	if selector == nil {
		return
	}
	f.before = append(f.before[:0], counts...)
	clear(counts)
	for _, term := range selector.NodeSelectorTerms {
		if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
			continue // An empty term matches nothing.
		}
		f.matched = append(f.matched[:0], f.before...)
		for _, e := range term.MatchExpressions {
			f.snapshot.labels.require(f.matched, e.Key, e.Operator, e.Values...)
		}
		for node, count := range f.matched {
			if count > 0 && !slices.ContainsFunc(term.MatchFields, func(e corev1.NodeSelectorRequirement) bool {
				return !meets(f.snapshot.names[node], e.Operator, e.Values)
			}) {
				counts[node] = count
			}
		}
	}
}

// requireUnheld empties the domains that keep the member's pods out, and those
// that have pods which an exclusive member must stay away from.
func (f *Solver) requireUnheld(counts []int32, m *Member) {
	s := &f.snapshot
	clear(f.held)
	f.heldKeys = f.heldKeys[:0]
	for _, l := range s.layers {
		for i := range l.exclusions {
			if h := &l.exclusions[i]; !f.absent.Has(l.first+int(h.resident)) && h.repels(m) {
				f.hold(h.key, l.residents[h.resident].nodeName)
			}
		}
	}
	if f.exclusive {
		f.holdOccupied(&m.Pods)
	}
	for _, key := range f.heldKeys {
		for _, p := range s.labels.of(key) {
			if _, held := f.held[Label{key, p.value}]; held {
				counts[p.owner] = 0
			}
		}
	}
}

// hold closes the domain of a node on the level of a key.
func (f *Solver) hold(key, nodeName string) {
	node, known := f.snapshot.numbers[nodeName]
	if value, labelled := f.snapshot.labels.value(node, key); known && labelled {
		if slab.Put(&f.held, Label{key, value}, struct{}{}); !slices.Contains(f.heldKeys, key) {
			f.heldKeys = append(f.heldKeys, key)
		}
	}
}

func (f *Solver) holdOccupied(pods *Pods) {
	c := &f.rules
	if f.selector = append(f.selector[:0], c.AgainstPods...); c.Against == nil {
		f.selector = append(f.selector, metav1.LabelSelectorRequirement{Key: pods.Key, Operator: metav1.LabelSelectorOpExists})
	}
	byController := c.ByController && pods.Controller != nil && pods.Controller.ExcludesInNamespace
	ownNamespaceOnly := (byController || c.Against != nil && c.AgainstNamespaces == nil) && pods.Namespace != ""
	f.snapshot.each(f.absent, f.selector, func(p placed) {
		if namespaceMayMeet(p.Namespace, c.AgainstIn) && (!ownNamespaceOnly || pods.Namespace == p.Namespace) {
			f.hold(c.ExclusiveKey, p.nodeName)
		}
	})
}

func (h *exclusion) repels(m *Member) bool {
	namespace := m.Pods.Namespace
	if namespace != "" && !slices.Contains(h.namespaces, namespace) && (!h.inSelected || !namespaceMayMeet(namespace, h.selected)) {
		return false
	}
	return m.Pods.MayMeet(m.Template.Labels, h.pods, true)
}

// namespaceMayMeet knows only a namespace's name, and takes any other label to match.
func namespaceMayMeet(namespace string, expressions []metav1.LabelSelectorRequirement) bool {
	for i := range expressions {
		if e := &expressions[i]; e.Key == corev1.LabelMetadataName && !check.Satisfies(e, namespace, true) {
			return false
		}
	}
	return true
}
