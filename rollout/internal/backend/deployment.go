package backend

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// deployment writes to a RawDeployment component. Its bounds and strategy restart no pod.
type deployment struct{ *observe.Component }

func (d deployment) writes(step rollout.Step) (writes []berth.Write) {
	switch step.Action {
	case rollout.ActionScale:
		if !d.Written && d.Deployment != nil {
			writes = d.Deployment.Patch(func(draft *object.Doc) { draft.Annotations().Key(record.Cut).Set(record.Encode(d.CutTo(step.Pods))) })
		}
		return append(writes, d.Live.Patch(func(draft *object.Doc) { holdDeployment(d.In(draft), step.Pods) })...)
	case rollout.ActionRelease:
		return d.Live.Patch(func(draft *object.Doc) {
			for _, name := range workload.BoundFields {
				d.In(draft).Spec.Field(name).Set(d.Spec.Field(name).Raw())
			}
		})
	}
	return nil
}

func holdDeployment(t workload.Template, replicas int) {
	t.Spec.Field("minReplicas").Set(replicas)
	t.Spec.Field("maxReplicas").Set(replicas)
}
