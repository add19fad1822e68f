package backend

import (
	"maps"
	"slices"
	"strconv"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// router is the service in front of Knative's revisions.
type router interface {
	// route gives the revisions these percents.
	route(percents map[string]int) []berth.Write
}

// revisions is what Knative and Serverless KServe share: pods are held by writing to their revisions.
type revisions struct {
	*observe.Component
	router
	aside bool
}

func (b revisions) writes(step rollout.Step) []berth.Write {
	switch r := b.Revision(step.Revision); {
	case step.Action == rollout.ActionCreate:
		return b.create(step)
	case step.Action == rollout.ActionScale:
		return b.scale(r, step)
	case step.Action == rollout.ActionShift && !b.BehindRouter:
		return append(noteShift(r, step.Percent), b.route(map[string]int{step.Revision: step.Percent, step.FromRevision: 100 - step.Percent})...)
	case step.Action == rollout.ActionRemove:
		return b.remove(r, step.Outage)
	case step.Action == rollout.ActionRelease:
		return b.release(r)
	case step.Nudge && step.Reason == rollout.ReasonPodsStarting:
		// The autoscaler raises no revision to its minimum until it has metrics, which takes a request or a pod.
		return setReplicas(r, r.MinReplicas)
	case step.Nudge && step.Reason == rollout.ReasonPodsExiting:
		return cut(r)
	case step.Nudge:
		return kserve{b.Component}.nudge()
	}
	return nil
}

func (b revisions) create(step rollout.Step) (writes []berth.Write) {
	// A template named after an earlier revision wakes that one, at its own bounds.
	if earlier := b.Revision(b.Meta.Field("name").Text()); earlier != nil && earlier.Autoscaler != nil {
		writes = b.scale(earlier, step)
	}
	return append(writes, knative{b.Component}.create(step)...)
}

// setScaling makes the keys that a rollout changes hold exactly these values.
func setScaling(annotations object.Node, values map[string]string) {
	entries := annotations.Strings()
	maps.DeleteFunc(entries, func(key, _ string) bool { return observe.IsScaling(key) })
	for key, value := range values {
		entries = record.Put(entries, key, value)
	}
	annotations.SetStrings(entries)
}

func holdAt(annotations object.Node, step rollout.Step) {
	for _, key := range workload.BoundKeys {
		annotations.Key(key).Delete()
	}
	for key, pods := range map[string]int{workload.MinScale: step.Pods, workload.MaxScale: max(step.Pods, step.MaxPods), workload.InitialScale: max(step.Pods, 1)} {
		annotations.Key(key).Set(strconv.Itoa(pods))
	}
}

// rescale writes a revision's scaling annotations and its record, and holds it as a step says, if there is one.
func rescale(r *observe.Revision, scaling map[string]string, hold *rollout.Step, original observe.Original) []berth.Write {
	return r.Autoscaler.PatchAnnotations(func(annotations object.Node) {
		if setScaling(annotations, scaling); hold != nil {
			holdAt(annotations, *hold)
		}
		if original.Class != "" {
			annotations.Key(workload.AutoscalerClass).Set(stoppedClass)
		} else if r.IsStopped() {
			annotations.Key(workload.AutoscalerClass).Set(r.Class)
		}
		annotations.Key(record.Unpinned).Set(record.Encode(original))
	})
}

// stoppedClass is that of no autoscaler, so a revision under it keeps the pods that its Deployment is given.
const stoppedClass = record.Prefix + "stopped"

func setRouting(r *observe.Revision, state string) []berth.Write {
	return r.Doc.Patch(func(draft *object.Doc) { draft.Labels().Key(workload.RoutingStateLabel).Set(state) })
}

func setReplicas(r *observe.Revision, pods int) []berth.Write {
	return r.Deployment.Patch(func(draft *object.Doc) { draft.Field("spec", "replicas").Set(pods) })
}

// cut takes a revision's Deployment down to its maximum, once the autoscaler knows of that and so will not undo it.
func cut(r *observe.Revision) []berth.Write {
	if r.Deployment == nil || !r.InForce() {
		return nil
	}
	return setReplicas(r, r.MaxReplicas)
}

// noteShift writes to the revision that gains by a shift, so that a cut decided from an older read conflicts.
func noteShift(r *observe.Revision, percent int) []berth.Write {
	if percent <= r.Percent {
		return nil
	}
	original := r.Original
	original.Replicas, original.Percent = max(original.Replicas, r.MinReplicas), percent
	return rescale(r, r.Scaling, nil, original)
}

func (b revisions) scale(r *observe.Revision, step rollout.Step) []berth.Write {
	var cover []berth.Write
	// Out of the route, the new revision's minimum would not count.
	if percents := b.Route.Serving(); r.Name == b.Goal.Revision && !b.Route.Covers[r.Name] && len(percents) > 0 && !b.OnKServe() {
		percents[r.Name] += 0
		cover = b.route(percents)
	}
	original := r.Original
	original.Replicas, original.Drained, original.Aside, original.Class = max(original.Replicas, step.Pods), false, b.aside, ""
	if r.Earlier {
		original.Replicas = max(original.Replicas, r.PeakReplicas)
	}
	if r.Remade {
		return append(cover, remake(r, step, original)...)
	}
	writes := append(rescale(r, original.Annotations, &step, original), cover...)
	// Nor would that of an old one, which no route may reach before it has a pod.
	if len(writes) == 0 && r.Earlier && r.Routing == observe.RoutingReserve {
		return setRouting(r, observe.RoutingPending)
	}
	return writes
}

// remove takes a revision's pods away in up to three turns: out of the route, drained or stopped, and then by its Deployment.
func (b revisions) remove(r *observe.Revision, outage bool) (writes []berth.Write) {
	if r.EndsService {
		return Delete(r.Owner)
	}
	if r.StillListed {
		percents := b.Route.Serving()
		if target := b.Revision(b.Goal.Revision); target != nil && target != r && target.Doc != nil {
			percents[target.Name] += 0
		}
		if writes = b.route(percents); r.KeepsLastPod && len(writes) > 0 {
			return writes
		}
	}
	original := r.Original
	if original.Drained = true; outage || r.KeepsLastPod {
		original.Class = r.Class
	}
	switch writes = append(writes, rescale(r, observe.Draining, nil, original)...); {
	case len(writes) > 0 || r.Deployment == nil || !r.InForce():
		return writes
	case r.Rejected && r.Percent == 0:
		return park(r)
	case r.Lingers:
		return setReplicas(r, 0)
	}
	return nil
}

// DropFinalizers takes the finalizer of an earlier release off revisions.
func DropFinalizers(revisions []*object.Doc) (writes []berth.Write) {
	for _, revision := range revisions {
		writes = append(writes, revision.Patch(func(draft *object.Doc) {
			finalizers := draft.Field("metadata", "finalizers")
			finalizers.Set(slices.DeleteFunc(object.Get[[]string](finalizers), func(name string) bool { return name == record.Outage }))
		})...)
	}
	return writes
}

func (b revisions) release(r *observe.Revision) []berth.Write {
	// An abort that was given up has left it counting as reachable.
	if r.Routing == observe.RoutingPending && !r.Routed && !r.Prevails {
		return setRouting(r, observe.RoutingReserve)
	}
	return r.Autoscaler.PatchAnnotations(func(annotations object.Node) {
		if setScaling(annotations, r.Final); r.IsStopped() {
			annotations.Key(workload.AutoscalerClass).Set(r.Class)
		}
		annotations.Key(record.Unpinned).Delete()
	})
}
