package gang

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// Some controllers have an annotation by which they give every group a domain to itself.
// They place a group's first pod, and create the others only once that is bound.

// ownAnnotations returns where a team's annotation is written.
func (v *view) ownAnnotations(t *team) object.Node {
	if t.OwnMetadata != nil {
		return t.OwnMetadata.Field("annotations")
	}
	return v.Annotations()
}

// exclusiveAnnotation returns the annotation that governs a team. It does not exist for a kind that has none.
func (v *view) exclusiveAnnotation(t *team) object.Node {
	if own := v.ownAnnotations(t).Key(t.ExclusiveAnnotation); own.Exists() {
		return own
	}
	return v.Annotations().Key(t.ExclusiveAnnotation)
}

func (v *view) exclusiveKey(t *team) string { return v.exclusiveAnnotation(t).Text() }

// hasUsersAnnotation reports whether one governs the team that no colocation has written.
func (v *view) hasUsersAnnotation(t *team) bool {
	annotation := v.exclusiveAnnotation(t)
	return annotation.Exists() && record.At[string](v.ownAnnotations(t).Key(record.Colocation)) != annotation.Text()
}

// selectsNodes reports whether JobSet sends each Job to the nodes that someone has labelled for it, and so holds no pod back.
func (v *view) selectsNodes(t *team) bool {
	hasStrategy := func(annotations object.Node) bool {
		return annotations.Key(workload.ExclusiveAnnotation).Exists() && annotations.Key(workload.NodeSelectorAnnotation).Exists()
	}
	return hasStrategy(v.Annotations()) || hasStrategy(v.ownAnnotations(t))
}

func (v *view) leaderGoesFirst(t *team) bool {
	return v.exclusiveAnnotation(t).Exists() && !v.selectsNodes(t)
}

// inForce returns the colocation that will hold. For pods that serve, the user's own annotation is stricter than any on its key.
func (v *view) inForce(wish Colocation) Colocation {
	t, rules := v.teams[0], &wish.rules
	if v.runsToCompletion() || !v.hasUsersAnnotation(t) || len(rules.Keys) == 0 {
		return wish
	}
	key := v.exclusiveKey(t)
	exclusiveElsewhere := rules.Exclusive && rules.ExclusiveKey != key
	if key != rules.Keys[0] || rules.Whole || rules.Against != nil || exclusiveElsewhere {
		v.exclusiveAnnotation(t).Reject("gives each group a domain of its own on this key, which the colocation must start from; use that key, or remove the annotation")
		return wish
	}
	builder := Colocate(key).ExclusiveByAnnotation()
	if rules.OnePerNode {
		builder = builder.OnePodPerNode()
	}
	colocation, _ := builder.Build() // The wish has this key.
	return colocation
}

// annotate writes the annotation, or removes the one that an earlier call wrote.
func (v *view) annotate(t *team, wish *fit.Rules) {
	if t.ExclusiveAnnotation == "" {
		return
	}
	own, note := v.ownAnnotations(t).Key(t.ExclusiveAnnotation), v.ownAnnotations(t).Key(record.Colocation)
	switch key, isUsers := wish.RequiredKey(), v.hasUsersAnnotation(t); {
	case !wish.ByController:
		if !isUsers {
			own.Delete()
		}
		note.Delete()
	case isUsers && v.exclusiveKey(t) != key:
		v.exclusiveAnnotation(t).Reject("is already exclusive on another key than " + key)
	case isUsers:
	case t.OwnMetadata == nil && !v.allChosen():
		v.Forbid(field.NewPath("options", "Roles"), "the annotation applies to all roles, so it cannot be written for some")
	default:
		own.Set(key)
		note.Set(record.Encode(key))
	}
}

func (v *view) subgroupAnnotation() object.Node {
	return v.Annotations().Key(v.teams[0].SubgroupAnnotation)
}

// rulesOutPin returns the field under which a pin would do harm, and how.
func (v *view) rulesOutPin() (_ object.Node, why string) {
	const contradicts = "under it the controller chooses the nodes, and a pin could contradict that"
	for _, t := range v.active() {
		if v.selectsNodes(t) {
			return v.exclusiveAnnotation(t), contradicts
		}
		if t.IsElastic {
			return v.Field("spec", "elasticPolicy"), "the job runs with any of several sizes, and a pin is for one"
		}
	}
	if v.subgroupAnnotation().Exists() {
		return v.subgroupAnnotation(), contradicts
	}
	return object.Node{}, ""
}

// checkAnnotation refuses what cannot run beside the controller's own exclusive placement.
func (v *view) checkAnnotation(t *team, wish *fit.Rules) {
	if subgroups := v.subgroupAnnotation(); subgroups.Exists() && wish.RequiredKey() != "" && !wish.ByController {
		subgroups.Forbid(t.first().pods.controller().Name + " adds a required term for each subgroup, which narrows the colocation's to that subgroup; use ExclusiveByAnnotation, or its exclusive-topology annotation")
	}
	if t.job() == nil || !v.leaderGoesFirst(t) {
		return
	}
	annotation := v.exclusiveAnnotation(t)
	if !t.job().Indexed {
		annotation.Forbid("it admits no pod of the NonIndexed " + t.Name + ", which has no first pod to follow")
	}
	if annotation.Text() == corev1.LabelHostname && wish.OnePerNode && t.Size > 1 {
		annotation.Forbid(fmt.Sprintf("it keeps the %d pods of each Job of %s on one node, so they cannot each have their own", t.Size, t.Name))
	}
	if wish.Whole && wish.RequiredKey() != "" && (t.groups() > 1 || len(v.active()) > 1) {
		annotation.Forbid("it narrows every required term to one Job, so it cannot be combined with keeping the whole JobSet together; use a nodeSelector")
	}
}

// checkAnnotationIsCounted refuses a fit that the controller's own exclusive placement would undo.
func (v *view) checkAnnotationIsCounted(t *team, wish *fit.Rules) {
	if v.hasUsersAnnotation(t) && v.exclusiveKey(t) != wish.SoleKey() {
		v.exclusiveAnnotation(t).Reject("makes each group exclusive, which the fit must count too; use a colocation that is exclusive on this key")
	}
}

// checkGangsAgainstAnnotation refuses a gang scheduler beside the controller's own exclusive placement.
func (v *view) checkGangsAgainstAnnotation() {
	for _, t := range v.active() {
		if t.Size > 1 && v.leaderGoesFirst(t) && slices.ContainsFunc(t.parts, (*part).isInGang) {
			v.exclusiveAnnotation(t).Forbid("it deadlocks with a gang scheduler: no other pod of a group is created until its first is bound, which waits for the others; use an Exclusive colocation instead")
		}
	}
}

func (p *part) isInGang() bool {
	_, native := p.NativeGang()
	return native || workload.InGang(&p.draft)
}
