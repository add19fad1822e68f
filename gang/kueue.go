package gang

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/record"
)

// podSetOf counts one group where each is a gang of its own, and otherwise all.
func podSetOf(template *corev1.PodTemplateSpec, pods *Pods) kueue.PodSet {
	count := pods.id.Groups * pods.id.Size
	if pods.areGangsByGroup() {
		count = pods.id.Size
	}
	return kueue.PodSet{Annotations: template.Annotations, Count: count, Paths: pods.paths}
}

func (g *marking) kueueMarkers(template *corev1.PodTemplateSpec, pods *Pods) (marked, field.ErrorList) {
	c := &g.colocation
	if !c.built() {
		return marked{}, nil
	}
	problems := removeColocation(template, pods.paths)
	if key := kueueTopologyOf(template); key != "" {
		problems = append(problems, field.Forbidden(pods.paths.Annotation(key), "the template asks Kueue for a topology already"))
	}
	if _, pinned := template.Annotations[record.Pin]; pinned {
		problems = append(problems, field.Forbidden(pods.paths.Annotation(record.Pin), "Kueue chooses the domain itself; start from the unpinned template"))
	}
	if hasOwnTerms(template, 0) || hasOwnTerms(template, 1) {
		problems = append(problems, field.Forbidden(pods.paths.Spec("affinity"), "Kueue pins pods without looking at their affinity, so its required pod terms can strand them"))
	}
	for i, constraint := range template.Spec.TopologySpreadConstraints {
		if pods.maySkew(template, &constraint) {
			problems = append(problems, field.Forbidden(spreadPath(pods.paths, i), "Kueue pins pods without looking at it, so it can strand them; make it ScheduleAnyway, or apply an empty Spread, mark, and then spread"))
		}
	}
	var ours marked
	switch sliced := pods.id.Groups > 1 && !c.rules.Whole && !g.byController(); {
	case sliced && c.rules.BestEffort:
		problems = append(problems, field.Forbidden(pods.paths.Input(check.InputReplicas), "Kueue has no best effort for each of several Jobs; make the colocation strict, or split the replicated job"))
	case sliced:
		ours.Annotations = map[string]string{kueue.Slice: c.rules.RequiredKey(), kueue.SliceSize: strconv.Itoa(pods.id.Size)}
		ours.Annotations = record.Put(ours.Annotations, kueue.Required, c.rules.AllKey)
	case c.rules.BestEffort:
		ours.Annotations = map[string]string{kueue.Preferred: c.rules.Keys[0]}
	default:
		ours.Annotations = map[string]string{kueue.Required: c.rules.RequiredKey()}
	}
	if (pods.inGroups() || c.rules.Whole) && len(g.members) > 1 && len(problems) == 0 {
		ours.Annotations[kueue.GroupName] = cmp.Or(g.members[0].Template.Annotations[kueue.GroupName], g.members[1].Template.Annotations[kueue.GroupName], "group")
	}
	return ours, problems
}

// isLeaderAndWorkers reports whether the members are all that Kueue can put into one domain: one pod, and one other template.
func (g *marking) isLeaderAndWorkers() bool {
	isOnePod := func(m Member) bool { return m.Pods.id.Groups*m.Pods.id.Size == 1 }
	return len(g.members) == 2 && slices.ContainsFunc(g.members, isOnePod)
}

func kueueTopologyOf(template *corev1.PodTemplateSpec) string {
	return kueue.PodSet{Annotations: template.Annotations}.Topology()
}
