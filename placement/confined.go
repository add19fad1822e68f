package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/spelling"
)

// confinement is what else decides where a template's pods go. The scheduler holds a hard spread against all the domains
// that it counts, so a pod that something keeps out of the emptiest one waits for good. The zero value confines nothing.
type confinement struct {
	nodeSelector map[string]string
	affinity     *corev1.Affinity
	// chooser names what chooses the nodes without reading spread constraints, or is empty.
	chooser   string
	namespace string
	pods      *Pods
}

func confinementOf(template *corev1.PodTemplateSpec, pods *Pods) confinement {
	c := confinement{nodeSelector: template.Spec.NodeSelector, affinity: template.Spec.Affinity, namespace: template.Namespace, pods: pods}
	switch {
	case hasKey(template.Annotations, record.Pin):
		c.chooser = "their pin"
	case kueue.PodSet{Annotations: template.Annotations}.Topology() != "":
		c.chooser = "Kueue"
	}
	return c
}

// confinement is that of the pods as the controllers will make them.
func (j job) confinement(pods *Pods) confinement {
	var template corev1.PodTemplateSpec
	template.Namespace = j.Doc().Namespace()
	template.Spec.NodeSelector, template.Spec.Affinity = j.Scheduled(
		object.Get[map[string]string](j.Spec.Field("nodeSelector")), object.Get[*corev1.Affinity](j.Spec.Field("affinity")))
	if j.Group == nil {
		return confinementOf(&template, pods)
	}
	template.Annotations = j.Draft().Annotations
	if j.WorksInGroups() {
		// A hard spread that stands beside the pin already is kept, since a change would restart the pods.
		stored := object.Get[[]corev1.TopologySpreadConstraint](j.stored.Spec.Field("topologySpreadConstraints"))
		wasHard := j.stored.Annotation(j.RecordKey(record.Spread)).Exists() && slices.ContainsFunc(stored, isHard)
		samePin := j.stored.Annotation(j.RecordKey(record.Pin)).Text() == template.Annotations[record.Pin]
		oneLeader := j.Groups+j.Group.Surge+j.Group.Growth <= 1
		if wasHard && samePin || oneLeader {
			delete(template.Annotations, record.Pin)
		}
	} else if j.Size <= 1 {
		return confinement{} // A single pod makes no skew.
	}
	return confinementOf(&template, pods)
}

func isHard(c corev1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == corev1.DoNotSchedule
}

// within returns the Spread with a preference in place of each hard constraint that could leave pods Pending for good.
func (s Spread) within(c confinement, report *check.Report) Spread {
	if c.nodeSelector == nil && c.affinity == nil && c.chooser == "" {
		return s
	}
	softened := Spread{by: s.by, selecting: s.selecting, kubernetes: s.kubernetes}
	for i, constraint := range s.constraints {
		if why := c.defeats(&constraint); why != "" {
			report.Note(CodeSpreadOnlyPreferred, constraintsPath().Index(i).String(),
				fmt.Sprintf("%s, so a hard spread over %s could leave pods Pending for good; it is only preferred here", why, constraint.TopologyKey),
				"if the spread matters more, remove what confines the pods")
			constraint.WhenUnsatisfiable, constraint.MinDomains = corev1.ScheduleAnyway, nil
			if slices.ContainsFunc(s.constraints, func(other corev1.TopologySpreadConstraint) bool { return slotOf(&other) == slotOf(&constraint) }) {
				continue
			}
		}
		softened.add(constraint)
	}
	return softened
}

// defeats says why the pods may be unable to meet a constraint, or returns "".
func (c *confinement) defeats(constraint *corev1.TopologySpreadConstraint) string {
	if !isHard(*constraint) {
		return ""
	}
	key := constraint.TopologyKey
	allowed, limited := check.DomainsAllowed(c.nodeSelector, check.NodeTerms(c.affinity), key)
	countsAllNodes := ptr.Deref(constraint.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore
	switch {
	case c.chooser != "":
		return c.chooser + " chooses the pods' nodes"
	case limited && allowed < int(ptr.Deref(constraint.MinDomains, 0)):
		return fmt.Sprintf("the pods may use only %d of the %d domains that minDomains asks for", allowed, *constraint.MinDomains)
	case limited && countsAllNodes:
		return "the pods may use only " + spelling.Count(allowed, "domain") + ", and nodeAffinityPolicy counts the others too"
	case c.gathers(key):
		return "the pods' required affinity keeps them together"
	}
	return ""
}

// gathers reports whether a required term draws the counted pods into one domain that may be no wider than those of the key.
func (c *confinement) gathers(key string) bool {
	countsLeaders := c.pods.given != nil && len(c.pods.given.counted) > c.pods.given.stable
	if c.affinity == nil || c.affinity.PodAffinity == nil || countsLeaders {
		return false
	}
	return slices.ContainsFunc(c.affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		spansNodes := key == corev1.LabelHostname && term.TopologyKey != key
		return !spansNodes && c.isInScope(&term) && c.pods.meet(check.Expressions(term.LabelSelector))
	})
}

// meet reports whether the pods are known to meet a selector that asks for something.
func (p *Pods) meet(selector []metav1.LabelSelectorRequirement) bool {
	return len(selector) > 0 && !slices.ContainsFunc(selector, func(e metav1.LabelSelectorRequirement) bool {
		value, present, known := p.label(e.Key)
		return !known || !check.Satisfies(&e, value, present)
	})
}

// isInScope reports whether a term is known to look at the pods' own namespace.
func (c *confinement) isInScope(term *corev1.PodAffinityTerm) bool {
	if slices.Contains(term.Namespaces, c.namespace) {
		return true
	}
	if term.NamespaceSelector == nil {
		return len(term.Namespaces) == 0
	}
	return !slices.ContainsFunc(check.Expressions(term.NamespaceSelector), func(e metav1.LabelSelectorRequirement) bool {
		return e.Key != corev1.LabelMetadataName || !check.Satisfies(&e, c.namespace, true)
	})
}
