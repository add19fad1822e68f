package backend

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// plain writes to a Deployment, a StatefulSet or a LeaderWorkerSet, in place.
type plain struct{ *observe.Component }

func (p plain) writes(step rollout.Step) []berth.Write {
	if step.StuckPod != "" {
		return Delete(p.PodNamed(step.StuckPod))
	}
	return edit(p.Service, func(draft *object.Doc) {
		switch step.Action {
		case rollout.ActionCreate:
			apply(p.Service, draft, p.Component)
			step.Pods = min(step.Pods, p.Replicas())
			p.hold(draft, step)
		case rollout.ActionScale:
			p.scale(draft, step.Pods)
		case rollout.ActionShift:
			p.In(draft).Partition().Set(*step.Partition)
		case rollout.ActionRelease:
			p.scale(draft, p.ReplicasIn(p.Final))
		}
	})
}

func (p plain) scale(draft *object.Doc, replicas int) {
	apply(p.Service, draft)
	p.In(draft).SetBounds(replicas, replicas)
}

// hold writes the count and the strategy for the time of the update.
func (p plain) hold(draft *object.Doc, step rollout.Step) {
	t := p.In(draft)
	t.SetBounds(step.Pods, step.Pods)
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
	} else if unavailable := rolling.Field("maxUnavailable"); unavailable.Exists() {
		unavailable.Set(1) // Where its feature gate is on, several pods would go at once.
	}
}
