package snapshot

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// mostSlots bounds a node's count, so that a count times a request rarely overflows.
const mostSlots = 1 << 17

// ReasonHeld is why a node in an exclusive domain, or near a repelling pod, takes none.
const ReasonHeld = "in a domain that another Job has to itself"

// Count works out how many of a member's pods each node takes by itself. It heeds the rules' OnePerNode and Exclusive. Each
// filter is one pass over a column. why, unless nil, learns what emptied each node.
func (v *View) Count(counts []int32, rules *fit.Rules, m *fit.Member, requests []podcost.Amount, why *Tally) {
	spec := &m.Template.Spec
	most := int64(mostSlots)
	if rules.OnePerNode {
		most = 1
	}
	for node, slots := range v.Free[SlotsColumn] {
		counts[node] = int32(min(max(slots, 0), most))
	}
	why.note(counts, "no free pod slot", "")
	for _, node := range v.unready {
		counts[node] = 0
	}
	why.note(counts, "not ready", "")
	for _, domain := range v.avoided {
		v.avoid(counts, domain)
	}
	why.note(counts, "in a domain that failed before", "")
	if v.allowed != nil {
		v.requireAllowed(counts)
	}
	v.RequireTolerations(counts, spec.Tolerations, why)
	v.RequireSelectors(counts, spec, why)
	v.requireVolumes(counts, m, why)
	if !v.ignoresRepulsion {
		v.requireUnheld(counts, rules, m)
	}
	why.note(counts, ReasonHeld, "")

	// Backwards, devices come before CPU and memory, and leave those little to divide.
	for i := len(requests) - 1; i >= 0; i-- {
		var free []int64
		if column := slices.Index(v.resources, requests[i].Name); column >= 0 {
			free = v.Free[column]
			limitBy(counts, free, requests[i].Value)
		} else {
			clear(counts)
		}
		why.noteShortage(counts, requests[i].Name, free)
	}
}

// requireVolumes leaves out that a volume may attach to only one node, as the scheduler does.
func (v *View) requireVolumes(counts []int32, m *fit.Member, why *Tally) {
	namespace, volumes := m.Pods.NamespaceOrDefault(), m.Template.Spec.Volumes
	for i := range volumes {
		mount, reason := v.Storage.MountOf(namespace, &volumes[i]), "cannot be mounted there"
		for j := range mount.Nodes {
			v.requireAffinity(counts, &mount.Nodes[j])
		}
		switch {
		case mount.Never != "":
			reason = mount.Never
			clear(counts)
		case mount.Sharing == volume.OnePod && len(v.NodesUsing(namespace, mount.Claim)) > 0:
			reason = "is ReadWriteOncePod, and another workload has it"
			clear(counts)
		}
		if why != nil && mount.Limits() {
			why.note(counts, mount.Name()+" ", reason)
		}
	}
}

// RequireSelectors zeroes the counts of the nodes that a pod's node selector or required node affinity rule out.
func (v *View) RequireSelectors(counts []int32, spec *corev1.PodSpec, why *Tally) {
	for key, value := range spec.NodeSelector {
		v.labels.require(counts, key, corev1.NodeSelectorOpIn, value)
	}
	why.note(counts, "outside the nodeSelector", "")
	if affinity := spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		v.requireAffinity(counts, affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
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

func (v *View) avoid(counts []int32, domain map[string]string) {
	for node, count := range v.countsIn(counts, domain) {
		counts[node] -= count
	}
}

func (v *View) requireAllowed(counts []int32) {
	v.before = append(v.before[:0], counts...)
	clear(counts)
	for _, domain := range v.allowed {
		for node, count := range v.countsIn(v.before, domain) {
			counts[node] = max(counts[node], count)
		}
	}
}

// countsIn returns the counts with those outside a domain at zero. The result is valid until the next count.
func (v *View) countsIn(counts []int32, domain map[string]string) []int32 {
	v.matched = append(v.matched[:0], counts...)
	for key, value := range domain {
		v.labels.require(v.matched, key, corev1.NodeSelectorOpIn, value)
	}
	return v.matched
}

// RequireTolerations zeroes the counts of the nodes with a taint that is not tolerated.
func (v *View) RequireTolerations(counts []int32, tolerations []corev1.Toleration, why *Tally) {
	// For each set, 1 if it is tolerated, and otherwise 0.
	v.matched = slab.Sized(v.matched, len(v.taintSets))
	all := true
	for set, taints := range v.taintSets {
		v.matched[set] = 1
		if firstUntolerated(taints, tolerations) != nil {
			v.matched[set], all = 0, false
		}
	}
	if all {
		return
	}
	for node, set := range v.taintsOf {
		if why != nil && v.matched[set] == 0 {
			why.noteTaint(node, firstUntolerated(v.taintSets[set], tolerations))
		}
		counts[node] *= v.matched[set]
	}
}

// firstUntolerated restates Toleration.ToleratesTaint, whose signature differs between releases.
func firstUntolerated(taints []corev1.Taint, tolerations []corev1.Toleration) *corev1.Taint {
	for i := range taints {
		taint := &taints[i]
		if !slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool {
			return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) && toleratesValue(&t, taint.Value)
		}) {
			return taint
		}
	}
	return nil
}

func toleratesValue(t *corev1.Toleration, value string) bool {
	switch t.Operator {
	case "", corev1.TolerationOpEqual:
		return t.Value == value
	case "Gt", "Lt":
		return isBeyond(value, corev1.NodeSelectorOperator(t.Operator), t.Value)
	}
	return t.Operator == corev1.TolerationOpExists
}

func (v *View) requireAffinity(counts []int32, selector *corev1.NodeSelector) {
	if selector == nil {
		return
	}
	v.before = append(v.before[:0], counts...)
	clear(counts)
	for _, term := range selector.NodeSelectorTerms {
		if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
			continue // An empty term matches nothing.
		}
		v.matched = append(v.matched[:0], v.before...)
		for _, e := range term.MatchExpressions {
			v.labels.require(v.matched, e.Key, e.Operator, e.Values...)
		}
		for node, count := range v.matched {
			if count > 0 && !slices.ContainsFunc(term.MatchFields, func(e corev1.NodeSelectorRequirement) bool {
				return !meets(v.names[node], e.Operator, e.Values)
			}) {
				counts[node] = count
			}
		}
	}
}

// requireUnheld empties the domains that keep the member's pods out, and those
// that have pods which an exclusive member must stay away from.
func (v *View) requireUnheld(counts []int32, rules *fit.Rules, m *fit.Member) {
	clear(v.held)
	v.heldKeys = v.heldKeys[:0]
	for _, l := range v.layers {
		for i := range l.exclusions {
			if h := &l.exclusions[i]; !v.absent.Has(l.first+int(h.resident)) && v.isRepelled(m, h) {
				v.hold(h.key, l.residents[h.resident].nodeName)
			}
		}
	}
	if rules.Exclusive {
		v.holdOccupied(rules, &m.Pods)
	}
	for _, key := range v.heldKeys {
		for _, p := range v.labels.of(key) {
			if _, held := v.held[fit.Label{Key: key, Value: p.value}]; held {
				counts[p.owner] = 0
			}
		}
	}
}

// hold closes the domain of a node on the level of a key.
func (v *View) hold(key, nodeName string) {
	node, known := v.numbers[nodeName]
	if value, labelled := v.labels.value(node, key); known && labelled {
		slab.Put(&v.held, fit.Label{Key: key, Value: value}, struct{}{})
		if !slices.Contains(v.heldKeys, key) {
			v.heldKeys = append(v.heldKeys, key)
		}
	}
}

func (v *View) holdOccupied(c *fit.Rules, pods *fit.Pods) {
	v.selector = append(v.selector[:0], c.AgainstPods...)
	if c.Against == nil {
		v.selector = append(v.selector, metav1.LabelSelectorRequirement{Key: pods.Key, Operator: metav1.LabelSelectorOpExists})
	}
	byController := c.ByController && pods.Controller != nil && pods.Controller.ExcludesInNamespace
	ownNamespaceOnly := (byController || c.Against != nil && c.AgainstNamespaces == nil) && pods.Namespace != ""
	v.each(v.absent, v.selector, func(p placed) {
		meets, guessed := v.Namespaces.Meets(p.Namespace, c.AgainstIn)
		if meets && (!ownNamespaceOnly || pods.Namespace == p.Namespace) {
			v.GuessedNamespace = v.GuessedNamespace || guessed
			v.hold(c.ExclusiveKey, p.nodeName)
		}
	})
}

func (v *View) isRepelled(m *fit.Member, by *exclusion) bool {
	covered, guessed := true, false
	if m.Pods.Namespace != "" {
		covered, guessed = v.Namespaces.Covers(&by.scope, m.Pods.Namespace)
	}
	repelled := covered && m.Pods.MayMeet(m.Template.Labels, by.pods, true)
	v.GuessedNamespace = v.GuessedNamespace || repelled && guessed
	return repelled
}
