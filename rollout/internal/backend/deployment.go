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
			writes = d.Deployment.PatchAnnotations(func(annotations object.Node) { annotations.Key(record.Cut).Set(record.Encode(d.CutTo(step.Pods))) })
		}
		return append(writes, edit(d.Service, func(draft *object.Doc) { holdDeployment(d.In(draft), step) })...)
	case rollout.ActionRelease:
		return edit(d.Service, d.release)
	case rollout.ActionRemove:
		// KServe makes them anew from the live spec. The strategy Recreate would do the same, but taking it out would replace the pods once more.
		return Delete(d.Deployments()...)
	}
	return nil
}

// routedWrites is for either side behind the host's router. What it was like before is recorded first, and forgotten last.
func (d deployment) routedWrites(r *observe.Revision, step rollout.Step) []berth.Write {
	switch step.Action {
	case rollout.ActionRemove:
		return Delete(r.Owner)
	case rollout.ActionScale:
		original := r.Original
		original.Replicas = max(original.Replicas, step.Pods)
		return patchBoth(r.Deployment, func(draft *object.Doc) { draft.Annotations().Key(record.Unpinned).Set(record.Encode(original)) },
			r.Owner, func(draft *object.Doc) {
				if holdDeployment(d.In(draft), step); !r.Replaced {
					listSteering(d.Service, draft, nil)
				}
			})
	case rollout.ActionRelease:
		restore := d.release
		if !r.Prevails {
			restore = func(draft *object.Doc) {
				d.In(draft).SetBounds(workload.Bound(r.Original.Annotations, nil, workload.MinScale), workload.Bound(r.Original.Annotations, nil, workload.MaxScale))
			}
		}
		return patchBoth(r.Owner, restore, r.Deployment, func(draft *object.Doc) { draft.Annotations().Key(record.Unpinned).Delete() })
	}
	return nil
}

// patchBoth makes one write of two, if they are to the same object.
func patchBoth(first *object.Doc, editFirst func(*object.Doc), second *object.Doc, editSecond func(*object.Doc)) []berth.Write {
	if first != second {
		return append(first.Patch(editFirst), second.Patch(editSecond)...)
	}
	return first.Patch(func(draft *object.Doc) {
		editFirst(draft)
		editSecond(draft)
	})
}

// release gives the component its final count or bounds. The strategy stays until the service is settled, since going back needs it.
func (d deployment) release(draft *object.Doc) {
	if d.IsPlain() {
		plain(d).scale(draft, d.ReplicasIn(d.Final))
		return
	}
	d.In(draft).Spec.Field("minReplicas").Take(d.Final)
	d.In(draft).Spec.Field("maxReplicas").Take(d.Final)
}

func holdDeployment(t workload.Template, step rollout.Step) {
	t.SetBounds(step.Pods, max(step.Pods, step.MaxPods))
}
