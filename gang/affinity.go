package gang

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
)

// Buffer is reusable memory for [Colocation.AffinityInto] and [Snapshot.FitInto].
// The zero value is ready. A Buffer serves one goroutine at a time, and must not
// be copied after use.
type Buffer struct {
	terms  terms
	answer answer
}

// terms is the memory of one affinity.
type terms struct {
	affinity corev1.Affinity
	attract  corev1.PodAffinity
	repel    corev1.PodAntiAffinity

	required    []corev1.PodAffinityTerm
	preferred   []corev1.WeightedPodAffinityTerm
	selectors   []metav1.LabelSelector
	expressions []metav1.LabelSelectorRequirement
	texts       []string

	// open is where the expressions of the selector being written begin.
	open      int
	usesKeys  bool
	keysExist bool
}

// Affinity returns the terms for the pods' template. The result shares no memory
// with anything. [Colocation.Apply] also merges them, and checks them against the
// template's own.
func (c Colocation) Affinity(pods Pods) (*corev1.Affinity, error) { return c.AffinityInto(nil, pods) }

// AffinityInto is Affinity without allocation. The result lives in the buffer,
// and is valid until that is used again. A nil buffer allocates.
func (c Colocation) AffinityInto(buffer *Buffer, pods Pods) (*corev1.Affinity, error) {
	switch {
	case !c.built():
		return nil, check.Unbuilt("colocation")
	case !pods.built():
		return nil, check.Unbuilt("pods")
	case c.rules.ByController && !pods.isPlacedByController():
		return nil, check.Error(field.Forbidden(field.NewPath("exclusiveByAnnotation"), "only these have that annotation: "+strings.Join(workload.PlacingControllers(), ", ")))
	case c.rules.OnePerNode && c.rules.RequiredKey() == corev1.LabelHostname && c.gangSize(&pods) > 1:
		return nil, check.Error(field.Forbidden(field.NewPath("onePodPerNode"), fmt.Sprintf("%d pods cannot all be on one node, and each on its own", c.gangSize(&pods))))
	}
	var t *terms
	if buffer == nil {
		t = new(terms)
	} else {
		t = &buffer.terms
	}
	t.reset(&c)
	c.write(t, &pods)
	if t.usesKeys && !t.keysExist {
		return nil, check.Error(field.Forbidden(field.NewPath("cluster", "kubernetes"), fmt.Sprintf(
			"Kubernetes %s silently drops matchLabelKeys, which these terms need; use one replica with the JobSet's name and namespace, or ExclusiveByAnnotation", c.kubernetes)))
	}
	return &t.affinity, nil
}

func (c *Colocation) gangSize(p *Pods) int {
	size := max(p.id.Size, p.id.Together)
	if c.rules.Whole {
		return p.id.Groups * size
	}
	return size
}

func (t *terms) reset(c *Colocation) {
	*t = terms{
		required: t.required[:0], preferred: t.preferred[:0], selectors: t.selectors[:0], expressions: t.expressions[:0], texts: t.texts[:0],
		keysExist: c.hasLabelKeys(),
	}
}

func (c *Colocation) write(t *terms, p *Pods) {
	if !c.rules.ByController && len(c.rules.Keys) > 0 {
		preferred := len(c.rules.Keys)
		if !c.rules.BestEffort {
			preferred--
			t.add(t.together(c.rules.Keys[preferred], p, c.rules.Whole), 0)
		}
		for i, key := range c.rules.Keys[:preferred] {
			t.add(t.together(key, p, c.rules.Whole), int32(100*(preferred-i)/preferred))
		}
		if c.rules.AllKey != "" {
			t.add(t.together(c.rules.AllKey, p, true), 100)
		}
		t.attract = corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution:  slab.Since(t.required, 0),
			PreferredDuringSchedulingIgnoredDuringExecution: slab.Since(t.preferred, 0),
		}
		t.affinity.PodAffinity = &t.attract
	}

	required, preferred := len(t.required), len(t.preferred)
	if c.rules.Exclusive && !c.rules.ByController {
		c.writeExclusion(t, p)
	}
	if c.rules.OnePerNode {
		t.add(t.sameSet(corev1.LabelHostname, p, ""), 0)
	}
	if len(t.required) > required || len(t.preferred) > preferred {
		t.repel = corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution:  slab.Since(t.required, required),
			PreferredDuringSchedulingIgnoredDuringExecution: slab.Since(t.preferred, preferred),
		}
		t.affinity.PodAntiAffinity = &t.repel
	}
}

// add appends a term, as required if it has no weight.
func (t *terms) add(term corev1.PodAffinityTerm, weight int32) {
	if weight == 0 {
		t.required = append(t.required, term)
	} else {
		t.preferred = append(t.preferred, corev1.WeightedPodAffinityTerm{Weight: weight, PodAffinityTerm: term})
	}
}

// together selects the pod's own gang.
func (t *terms) together(topologyKey string, p *Pods, whole bool) corev1.PodAffinityTerm {
	switch {
	case p.inGroups():
		// An update or an autoscaler may add a group at any time.
		t.wantRole(p)
		if !whole {
			return t.sameSet(topologyKey, p, p.id.Controller.GroupKey)
		}
		return t.sameSet(topologyKey, p, "")
	case !p.inJobSet():
		return t.sameSet(topologyKey, p, "")
	case whole && t.keysExist:
		// The last attempt's lingering pods must not anchor this one.
		return t.sameSet(topologyKey, p, workload.RestartAttemptLabel)
	case whole:
		return t.sameSet(topologyKey, p, "")
	}
	t.wantRole(p)
	if p.id.Groups > 1 {
		return t.sameSet(topologyKey, p, workload.JobKeyLabel)
	}
	return t.sameSet(topologyKey, p, "")
}

func (t *terms) wantRole(p *Pods) {
	if key := p.id.Controller.RoleKey; key != "" {
		t.want(key, metav1.LabelSelectorOpIn, p.id.Role)
	}
}

// sameSet selects the pods of the workload, and among them those with the pod's own value of a key.
func (t *terms) sameSet(topologyKey string, p *Pods, alsoKey string) corev1.PodAffinityTerm {
	if p.id.Named() {
		t.want(p.id.Key, metav1.LabelSelectorOpIn, p.id.Value)
	}
	term := corev1.PodAffinityTerm{TopologyKey: topologyKey, LabelSelector: t.selector()}
	start := len(t.texts)
	if !p.id.Named() {
		t.texts = append(t.texts, p.id.Key)
	}
	if alsoKey != "" {
		t.texts = append(t.texts, alsoKey)
	}
	term.MatchLabelKeys = slab.Since(t.texts, start)
	t.usesKeys = t.usesKeys || len(term.MatchLabelKeys) > 0
	return term
}

func (c *Colocation) writeExclusion(t *terms, p *Pods) {
	weight := int32(0)
	if c.rules.BestEffort {
		weight = 100
	}
	// The label that tells this gang from the others, and its value if that is known.
	key, value, known := p.id.Key, p.id.Value, p.id.Named()
	perJob := p.groupKey() != "" && !c.rules.Whole
	if perJob {
		key, value, known = p.groupKey(), p.jobKey, p.jobKey != ""
	}

	if c.rules.Against != nil {
		t.wantAll(c.rules.AgainstPods)
	} else {
		t.want(key, metav1.LabelSelectorOpExists)
	}
	others := t.except(c.rules.ExclusiveKey, key, value, known)
	if c.rules.Against == nil || c.rules.AgainstNamespaces != nil {
		others.NamespaceSelector = t.namespaces(c.rules.AgainstIn...)
	}
	t.add(others, weight)
	if c.rules.Against != nil || perJob {
		return
	}

	// A name is unique only in its namespace, so namesakes need a term of their own.
	switch {
	case p.id.Namespace != "":
		t.want(key, metav1.LabelSelectorOpExists)
		others = corev1.PodAffinityTerm{TopologyKey: c.rules.ExclusiveKey, LabelSelector: t.selector()}
		t.want(corev1.LabelMetadataName, metav1.LabelSelectorOpNotIn, p.id.Namespace)
	case p.inJobSet():
		t.want(workload.JobSetUIDLabel, metav1.LabelSelectorOpExists)
		others = t.except(c.rules.ExclusiveKey, workload.JobSetUIDLabel, "", false)
	default:
		return
	}
	others.NamespaceSelector = t.namespaces()
	t.add(others, weight)
}

// namespaces closes the open selector as one on namespaces. The 1.34 scheduler also
// tries it on an empty set of labels, where NotIn alone would match any namespace.
func (t *terms) namespaces(expressions ...metav1.LabelSelectorRequirement) *metav1.LabelSelector {
	t.wantAll(expressions)
	if open := t.expressions[t.open:]; len(open) > 0 && !slices.ContainsFunc(open, needsLabel) {
		t.want(corev1.LabelMetadataName, metav1.LabelSelectorOpExists)
	}
	return t.selector()
}

func needsLabel(e metav1.LabelSelectorRequirement) bool {
	return e.Operator == metav1.LabelSelectorOpIn || e.Operator == metav1.LabelSelectorOpExists
}

// except closes the open selector, less the pods that share the pod's value of a key.
func (t *terms) except(topologyKey, key, value string, known bool) corev1.PodAffinityTerm {
	if known {
		t.want(key, metav1.LabelSelectorOpNotIn, value)
		return corev1.PodAffinityTerm{TopologyKey: topologyKey, LabelSelector: t.selector()}
	}
	t.usesKeys = true
	return corev1.PodAffinityTerm{TopologyKey: topologyKey, LabelSelector: t.selector(), MismatchLabelKeys: slab.Add(&t.texts, key)}
}

func (t *terms) want(key string, operator metav1.LabelSelectorOperator, values ...string) {
	t.expressions = append(t.expressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: slab.Add(&t.texts, values...)})
}

func (t *terms) wantAll(expressions []metav1.LabelSelectorRequirement) {
	for _, expression := range expressions {
		t.want(expression.Key, expression.Operator, expression.Values...)
	}
}

// selector closes the expressions wanted since the last one. They need no map, and so no allocation.
func (t *terms) selector() *metav1.LabelSelector {
	t.selectors = append(t.selectors, metav1.LabelSelector{MatchExpressions: slab.Since(t.expressions, t.open)})
	t.open = len(t.expressions)
	return &t.selectors[len(t.selectors)-1]
}
