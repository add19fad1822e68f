package backend

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// plain writes to a Deployment, a StatefulSet or a LeaderWorkerSet, in place.
type plain struct{ *observe.Component }

func (p plain) writes(step rollout.Step) []berth.Write {
	if step.StuckPod != "" {
		return []berth.Write{p.PodNamed(step.StuckPod).Deletion(metav1.DeletePropagationBackground)}
	}
	return p.Live.Patch(func(draft *object.Doc) {
		switch {
		case step.Action == rollout.ActionCreate && p.Policy.Aborts():
			p.turnBack(draft, step)
		case step.Action == rollout.ActionCreate:
			p.start(draft, step)
		case step.Action == rollout.ActionScale:
			p.In(draft).SetBounds(step.Pods, step.Pods)
		case step.Action == rollout.ActionShift:
			p.In(draft).Partition().Set(*step.Partition)
		case step.Action == rollout.ActionRelease:
			p.release(draft)
		}
	})
}

func (p plain) start(draft *object.Doc, step rollout.Step) {
	p.takeRest(draft)
	p.takeTemplates(draft, p.Desired.Doc)
	for _, part := range p.Parts() {
		part.In(draft).Annotation(record.Goal).SetText(p.Stamp)
	}
	if p.ByPartition() {
		draft.Annotations().Key(record.Previous).Set(record.Encode(p.ToRecord()))
	}
	p.hold(draft, step)
	keepApplied(p.Service, draft)
}

// turnBack undoes what start wrote. Labels and annotations that the manifest does not name are others', and stay.
func (p plain) turnBack(draft *object.Doc, step rollout.Step) {
	earlier, previous := p.Earlier(), p.Recorded()
	p.takeTemplates(draft, earlier)
	for _, name := range p.OtherFields() {
		draft.Field("spec", name).Set(earlier.Field("spec", name).Raw())
	}
	for _, entry := range observe.OwnEntries(p.Desired.Doc) {
		entry.In(draft).Set(entry.In(earlier).Raw())
	}
	previous.Back = true
	draft.Annotations().Key(record.Previous).Set(record.Encode(previous))
	p.hold(draft, step)
}

func (p plain) takeTemplates(draft, source *object.Doc) {
	for _, name := range p.Kind.Update.RevisedFields() {
		draft.Field("spec", name).Set(source.Field("spec", name).Raw())
	}
	if p.Group != nil {
		draft.Annotations().Key(p.Group.ExclusiveAnnotation).SetText(source.Annotations().Key(p.Group.ExclusiveAnnotation).Text())
	}
}

// takeRest writes what replaces no pod. What only the live object has stays, since others may have put it there.
func (p plain) takeRest(draft *object.Doc) {
	for _, name := range p.OtherFields() {
		own := p.Desired.Field("spec", name)
		if fields, isMapping := own.Raw().(map[string]any); isMapping {
			for key, value := range fields {
				own.Field(key).In(draft).Set(value)
			}
		} else {
			own.In(draft).Set(own.Raw())
		}
	}
	draft.Field("spec", "paused").Delete()
	for _, entry := range observe.OwnEntries(p.Desired.Doc) {
		entry.In(draft).Set(entry.Raw())
	}
}

// hold writes the count and the strategy for the time of the update.
func (p plain) hold(draft *object.Doc, step rollout.Step) {
	t, replicas := p.In(draft), step.Pods
	if !p.Policy.Aborts() {
		replicas = min(replicas, p.Replicas())
	}
	t.SetBounds(replicas, replicas)
	if !p.ByPartition() {
		if step.DeploymentStrategy != nil {
			t.Strategy().Set(step.DeploymentStrategy)
		}
		return
	}
	t.Strategy().Field("type").Set("RollingUpdate")
	if t.Partition().Set(0); step.Partition != nil {
		t.Partition().Set(*step.Partition)
	}
	if rolling := t.Strategy().Field(p.Kind.Update.Rolling); p.Kind.Update.Surges != nil {
		rolling.Field("maxSurge").Set(step.DeploymentStrategy.RollingUpdate.MaxSurge)
		rolling.Field("maxUnavailable").Set(step.DeploymentStrategy.RollingUpdate.MaxUnavailable)
	}
}

// release gives the service the desired count and strategy, or after an abort those that it had.
func (p plain) release(draft *object.Doc) {
	t, source, replicas := p.In(draft), p.Template, p.Replicas()
	if earlier := p.Earlier(); p.Policy.Aborts() && earlier != nil {
		if source = p.In(earlier); p.HasOwnCount() {
			replicas, _ = source.Bounds()
		}
	} else if p.takeRest(draft); earlier == nil {
		draft.Annotations().Key(record.Settled).Set(record.Encode(p.Settlement()))
	}
	t.SetBounds(replicas, replicas)
	t.Strategy().Set(source.Strategy().Raw())
	draft.Annotations().Key(record.Previous).Delete()
}
