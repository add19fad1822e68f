package drive

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
)

// review reports what would fight a staged rollout on Knative, and what that will cost.
func (p *part) review() {
	p.checkRolloutDuration()
	p.checkRevisionName()
	scaledUp := false
	for _, r := range p.revisions {
		scaledUp = scaledUp || r.Percent > 0 && r.Ready+r.Starting > 1
		if r.Percent > 0 && r.Name != p.goal.Revision && r.doc != nil && !r.replaced && !p.policy.Aborts() && p.keepsLastPod(r) {
			p.note(rollout.CodeOldRevisionDeleted, p.Spec, r.Name+" cannot scale to zero, so it is deleted once its traffic has moved", "enable scale-to-zero, under the KPA class, to keep it")
		}
	}
	switch several := p.goal.MinReplicas > 1; {
	case p.written || !p.keepsFirstBounds():
	case p.TrueBounds && several:
		p.note(rollout.CodeBornAtFullSize, p.Spec, "the new revision asks for all its pods until the next step cuts it, and may take room that others need", "leave TrueBounds off to stay within the capacity")
	case !p.TrueBounds && (several || scaledUp):
		p.note(rollout.CodeSpecBoundsDiffer, p.Spec,
			"if the new revision starts with another number of pods than its minimum, the spec keeps that count: the true bounds are in force on the revision, but one made outside a rollout would get the spec's",
			"keep the true bounds in the host, or set TrueBounds; a Knative template without a name needs neither")
	}
}

func (p *part) checkRolloutDuration() {
	const key = "serving.knative.dev/rollout-duration"
	path, duration := field.NewPath("config-network").Key("rollout-duration"), p.knative.Network["rollout-duration"]
	for _, node := range []object.Node{p.desired.Field("metadata", "annotations").Key(key), p.Annotation(key)} {
		if strings.Trim(node.Text(), "0s") != "" {
			path, duration = node.Path(), node.Text()
		}
	}
	if strings.Trim(duration, "0s") != "" && p.Replaces == "" {
		p.desired.Fail(field.Invalid(path, duration, "Knative would move traffic by the clock, to pods that may not be there; turn rollout-duration off"))
	}
}

// checkRevisionName refuses a template named after a revision that was made from another one.
func (p *part) checkRevisionName() {
	if p.Component != "" || p.written || p.policy.Aborts() {
		return
	}
	name := p.Meta.Field("name")
	if r := p.revision(name.Text()); r != nil && r.doc != nil && r.doc.Field("metadata", "annotations").Key(record.Goal).Text() != p.digest {
		p.desired.Fail(field.Invalid(name.Path(), name.Text(), "a revision has this name already; choose another, or none"))
	}
}
