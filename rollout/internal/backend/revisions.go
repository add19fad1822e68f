package backend

import (
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	// settle takes out of the service's spec what the rollout has left there.
	settle(r *observe.Revision) []berth.Write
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
		annotations.Key(record.Unpinned).Set(record.Encode(original))
	})
}

func setReplicas(r *observe.Revision, pods int) []berth.Write {
	return r.Deployment.Patch(func(draft *object.Doc) { draft.Field("spec", "replicas").Set(pods) })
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
	// Knative makes a deleted latest revision anew, from the spec.
	switch {
	case r.Finalizer && r.Leaving:
		return SetFinalizer(r.Doc, false)
	case r.Failed && r.Name == b.Goal.Revision && r.Percent == 0:
		return append(cover, r.Doc.Deletion(metav1.DeletePropagationBackground))
	}
	original := r.Original
	original.Replicas, original.Drained, original.Aside = max(original.Replicas, step.Pods), false, b.aside
	return append(rescale(r, original.Annotations, &step, original), cover...)
}

func (b revisions) remove(r *observe.Revision, outage bool) (writes []berth.Write) {
	deleted := r.KeepsLastPod && !r.Indispensable
	switch {
	case r.EndsService || r.Replaced && outage:
		return []berth.Write{r.Owner.Deletion(metav1.DeletePropagationBackground)}
	case outage || r.Finalizer && r.Percent == 0 || deleted && !r.StillListed && r.Name == b.Route.LatestCreated:
		return stop(r)
	case deleted && !r.StillListed:
		return []berth.Write{r.Doc.Deletion(metav1.DeletePropagationBackground)}
	case r.StillListed:
		percents := b.Route.Serving()
		if target := b.Revision(b.Goal.Revision); target != nil && target != r && target.Doc != nil {
			percents[target.Name] += 0
		}
		if writes = b.route(percents); deleted {
			return writes
		}
	}
	original := r.Original
	original.Drained = true
	if writes = append(writes, rescale(r, observe.Draining, nil, original)...); len(writes) == 0 && r.Lingers && r.Deployment != nil {
		return setReplicas(r, 0)
	}
	return writes
}

// stop takes a revision's pods away whether or not it has traffic, in two turns.
// Without the finalizer Knative would make the latest revision again at once.
func stop(r *observe.Revision) []berth.Write {
	if !r.Finalizer {
		return SetFinalizer(r.Doc, true)
	}
	return []berth.Write{r.Doc.Deletion(metav1.DeletePropagationForeground)}
}

// SetFinalizer puts the outage's finalizer on a revision, or takes it off.
func SetFinalizer(revision *object.Doc, wanted bool) []berth.Write {
	return revision.Patch(func(draft *object.Doc) {
		node := draft.Field("metadata", "finalizers")
		finalizers := slices.DeleteFunc(object.Get[[]string](node), func(name string) bool { return name == record.Outage })
		if wanted {
			finalizers = append(finalizers, record.Outage)
		}
		node.Set(finalizers)
	})
}

func (b revisions) release(r *observe.Revision) []berth.Write {
	if r.Finalizer {
		return SetFinalizer(r.Doc, false)
	} else if r.Obsolete {
		return []berth.Write{r.Doc.Deletion(metav1.DeletePropagationBackground)}
	}
	return append(r.Autoscaler.PatchAnnotations(func(annotations object.Node) {
		setScaling(annotations, r.Final)
		annotations.Key(record.Unpinned).Delete()
	}), b.settle(r)...)
}
