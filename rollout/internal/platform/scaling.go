package platform

import (
	"maps"
	"strconv"

	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

func (p *revisions) writes(order Order, along []Order) []berth.Write {
	step := order.Step
	switch r := p.named(step.Revision); {
	case step.Action == rollout.ActionCreate:
		return append(p.holdNamesake(step), p.start(append(along, order))...)
	case step.Action == rollout.ActionScale:
		return p.scale(r, step, order.ForSibling)
	case step.Action == rollout.ActionShift:
		percents := map[string]int{step.Revision: step.Percent, step.FromRevision: 100 - step.Percent}
		return append(noteShift(r, step.Percent), p.front.setTraffic(percents)...)
	case step.Action == rollout.ActionRemove:
		return p.remove(r, step)
	case step.Action == rollout.ActionRelease:
		return p.release(r)
	case step.Nudge && step.Reason == rollout.ReasonPodsStarting:
		// The autoscaler raises no revision to its minimum until it has metrics, which takes a request or a pod.
		return setReplicas(r, r.MinReplicas)
	case step.Nudge && step.Reason == rollout.ReasonPodsExiting:
		return cut(r)
	case step.Nudge:
		return serverless{p.Component}.nudge() // Only KServe's route stalls.
	}
	return nil
}

// holdNamesake is for a template that is named after an earlier revision, and so wakes that one at its own bounds.
func (p *revisions) holdNamesake(step rollout.Step) []berth.Write {
	earlier := p.named(p.Meta.Field("name").Text())
	if !p.isNamed() || earlier == nil || earlier.Autoscaler == nil {
		return nil
	}
	return p.scale(earlier, step, false)
}

// setScaling makes the keys that a rollout changes hold exactly these values.
func setScaling(annotations object.Node, values map[string]string) {
	entries := annotations.Strings()
	maps.DeleteFunc(entries, func(key, _ string) bool { return isScaling(key) })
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
func rescale(r *Revision, scaling map[string]string, hold *rollout.Step, original Original) []berth.Write {
	return r.Autoscaler.PatchAnnotations(func(annotations object.Node) {
		setScaling(annotations, scaling)
		if hold != nil {
			holdAt(annotations, *hold)
		}
		if original.Class != "" {
			annotations.Key(workload.AutoscalerClass).Set(stoppedClass)
		} else if r.Stopped {
			annotations.Key(workload.AutoscalerClass).Set(r.Class)
		}
		annotations.Key(record.Unpinned).Set(record.Encode(original))
	})
}

// stoppedClass is that of no autoscaler, so a revision under it keeps the pods that its Deployment is given.
const stoppedClass = record.Prefix + "stopped"

func setRouting(r *Revision, state string) []berth.Write {
	return r.Doc.Patch(func(draft *object.Doc) { draft.Labels().Key(workload.RoutingStateLabel).Set(state) })
}

func setReplicas(r *Revision, pods int) []berth.Write {
	return r.Deployment.Patch(func(draft *object.Doc) { draft.Field("spec", "replicas").Set(pods) })
}

// cut takes a revision's Deployment down to its maximum, once the autoscaler knows of that and so will not undo it.
func cut(r *Revision) []berth.Write {
	if r.Deployment == nil || !r.InForce() {
		return nil
	}
	return setReplicas(r, r.MaxReplicas)
}

// hurry cuts short the time that a revision's exiting pods have to drain. Knative's queue-proxy waits half a minute even with no request.
func (p *revisions) hurry(r *Revision) (writes []berth.Write) {
	const grace = 1 // With none, a GPU would look free while it is in use.
	for _, pod := range p.podsOf[r.Name] {
		if ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > grace {
			write := object.Open(p.Desired.Report, pod, listed.Pod, nil).DeletionWithin(grace)
			write.Optional = true
			writes = append(writes, write)
		}
	}
	return writes
}

// noteShift writes to the revision that gains by a shift, so that a cut decided from an older read conflicts.
func noteShift(r *Revision, percent int) []berth.Write {
	if percent <= r.Percent {
		return nil
	}
	original := r.Original
	original.Replicas, original.Percent = max(original.Replicas, r.MinReplicas), percent
	return rescale(r, r.Scaling, nil, original)
}

func (p *revisions) scale(r *Revision, step rollout.Step, forSibling bool) []berth.Write {
	var cover []berth.Write
	// Out of the route, the new revision's minimum would not count.
	if percents := p.route.Serving(); r.Name == p.Goal.Revision && !p.route.Covers[r.Name] && len(percents) > 0 && p.front.namesRevisions() {
		percents[r.Name] += 0
		cover = p.front.setTraffic(percents)
	}
	original := r.Original
	original.Replicas, original.Drained, original.Capped, original.Class = max(original.Replicas, step.Pods), false, forSibling, ""
	original.Room = p.roomToRecord(r)
	if r.Earlier {
		original.Replicas = max(original.Replicas, r.PeakReplicas)
	}
	if r.Remade {
		return append(cover, remake(r, step, original)...)
	}
	writes := append(rescale(r, original.Annotations, &step, original), cover...)
	// Nor would that of an old one, which no route may reach before it has a pod.
	if len(writes) == 0 && r.Earlier && r.Routing == RoutingReserve {
		return setRouting(r, RoutingPending)
	}
	return writes
}

// remove takes a revision's pods away in up to three turns: out of the route, drained or stopped, and then by its Deployment.
func (p *revisions) remove(r *Revision, step rollout.Step) (writes []berth.Write) {
	if r.EndsService {
		return Delete(r.Owner)
	}
	if r.StillListed {
		percents := p.route.Serving()
		if target := p.named(p.Goal.Revision); target != nil && target != r && target.Doc != nil {
			percents[target.Name] += 0
		}
		writes = p.front.setTraffic(percents)
		if r.KeepsLastPod && len(writes) > 0 {
			return writes
		}
	}
	original := r.Original
	original.Drained, original.Room = true, 0
	if step.Outage || step.AtOnce || r.KeepsLastPod {
		original.Class = r.Class
	}
	writes = append(writes, rescale(r, draining, nil, original)...)
	switch {
	case len(writes) > 0 || r.Deployment == nil || !r.InForce():
		return writes
	case r.Rejected && r.Percent == 0:
		return park(r)
	case r.KeepsPods:
		return setReplicas(r, 0)
	case step.AtOnce:
		return p.hurry(r)
	}
	return nil
}

func (p *revisions) release(r *Revision) []berth.Write {
	// An abort that was given up has left it counting as reachable.
	if r.Routing == RoutingPending && !r.Routed && !r.IsDestination {
		return setRouting(r, RoutingReserve)
	}
	return r.Autoscaler.PatchAnnotations(func(annotations object.Node) {
		setScaling(annotations, r.Final)
		if r.Stopped {
			annotations.Key(workload.AutoscalerClass).Set(r.Class)
		}
		annotations.Key(record.Unpinned).Delete()
	})
}
