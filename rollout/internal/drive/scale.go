package drive

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/sidecar"
)

const (
	autoscalingPrefix = "autoscaling.knative.dev/"
	minScale          = autoscalingPrefix + "min-scale"
	maxScale          = autoscalingPrefix + "max-scale"
	initialScale      = autoscalingPrefix + "initial-scale"
	activationScale   = autoscalingPrefix + "activation-scale"

	// outageFinalizer keeps a deleted revision until its pods are gone. Without it
	// Knative would make the latest revision again at once.
	outageFinalizer = record.Prefix + "outage"
)

var (
	oldSpellings = map[string]string{
		minScale: autoscalingPrefix + "minScale", maxScale: autoscalingPrefix + "maxScale", initialScale: autoscalingPrefix + "initialScale",
	}
	boundKeys = []string{minScale, maxScale, initialScale, activationScale, oldSpellings[minScale], oldSpellings[maxScale], oldSpellings[initialScale]}
	// draining lets the last pod go as soon as Knative allows. With the activator
	// always in the path, a revision that has had no request would never be measured.
	draining = map[string]string{
		minScale: "0", maxScale: "1", initialScale: "1", autoscalingPrefix + "window": "6s", autoscalingPrefix + "scale-down-delay": "0s",
		autoscalingPrefix + "scale-to-zero-pod-retention-period": "0s", autoscalingPrefix + "target-burst-capacity": "0",
	}
)

// unpinned records a revision as it was before the rollout first scaled it.
type unpinned struct {
	Replicas   int  `json:"replicas"`
	Autoscaled bool `json:"autoscaled,omitempty"`
	Drained    bool `json:"drained,omitempty"`
	// Percent is the traffic that it was last given.
	Percent int `json:"percent,omitempty"`
	// Annotations has its own values of the keys that a rollout changes.
	Annotations map[string]string `json:"annotations,omitempty"`
}

func lookup(annotations map[string]string, key string) string {
	return cmp.Or(annotations[key], annotations[oldSpellings[key]])
}

func isChanged(key string) bool { return slices.Contains(boundKeys, key) || draining[key] != "" }

// setChanged makes the keys that a rollout changes hold exactly these values.
func setChanged(annotations object.Node, values map[string]string) {
	for key := range annotations.Strings() {
		if _, kept := values[key]; isChanged(key) && !kept {
			annotations.Key(key).Delete()
		}
	}
	for key, value := range values {
		if isChanged(key) {
			annotations.Key(key).Set(value)
		}
	}
}

func holdAt(annotations object.Node, pods int) {
	for _, key := range boundKeys {
		annotations.Key(key).Delete()
	}
	for key := range oldSpellings {
		annotations.Key(key).Set(strconv.Itoa(pods))
	}
}

// remember returns the revision's record, starting one if there is none.
func (r *revision) remember() unpinned {
	note := r.unpinned
	if !r.recorded {
		note.Autoscaled, note.Annotations = r.Ready+r.Starting > r.MinReplicas && r.Percent > 0, r.holder.Field("metadata", "annotations").Strings()
		maps.DeleteFunc(note.Annotations, func(key, _ string) bool { return !isChanged(key) })
		if r.Percent > 0 {
			note.Replicas = max(r.Ready+r.Starting, r.MinReplicas)
		}
	}
	return note
}

// promise notes a shift on the revision that gains by it, so that a cut decided from an older read conflicts.
func (r *revision) promise(percent int) []berth.Write {
	if percent <= r.Percent {
		return nil
	}
	note := r.remember()
	note.Replicas, note.Percent = max(note.Replicas, r.MinReplicas), percent
	return r.holder.Patch(func(draft *object.Doc) {
		draft.Field("metadata", "annotations").Key(record.Unpinned).Set(record.Encode(note))
	})
}

func (p *part) scale(r *revision, pods int) []berth.Write {
	if deleting(r.doc) {
		return r.setFinalizer(false) // Knative then makes it anew.
	}
	// A revision that ran out of time to start stays failed. Knative makes a deleted latest one anew, from the spec.
	if r.inactive() && !holds(r.doc, "Ready") && r.Name == p.goal.Revision && r.Percent == 0 {
		return append(p.coverTarget(), r.doc.Deletion(metav1.DeletePropagationBackground))
	}
	note := r.remember()
	note.Replicas, note.Drained = max(note.Replicas, pods), false
	writes := r.holder.Patch(func(draft *object.Doc) {
		annotations := draft.Field("metadata", "annotations")
		setChanged(annotations, note.Annotations)
		holdAt(annotations, pods)
		annotations.Key(record.Unpinned).Set(record.Encode(note))
	})
	if r.Name == p.goal.Revision {
		writes = append(writes, p.coverTarget()...)
	}
	return writes
}

func (r *revision) inactive() bool {
	active, _ := condition(r.doc, "Active")
	return active == "False" && r.Ready+r.Starting == 0
}

// wake starts the pods of a revision that has gone inactive. The autoscaler raises none to
// its minimum until it has metrics, which takes a request or a pod.
func (r *revision) wake() []berth.Write {
	if !r.inactive() || !holds(r.doc, "Ready") || r.deployment == nil || r.MinReplicas == 0 {
		return nil
	}
	return r.deployment.Patch(func(draft *object.Doc) { draft.Field("spec", "replicas").Set(r.MinReplicas) })
}

// keepsLastPod reports whether a revision has a pod for as long as it exists.
func (p *part) keepsLastPod(r *revision) bool {
	class := cmp.Or(r.doc.Field("metadata", "annotations").Key(autoscalingPrefix+"class").Text(), p.knative.Autoscaler["pod-autoscaler-class"], string(sidecar.ClassKPA))
	enabled, err := strconv.ParseBool(p.knative.Autoscaler["enable-scale-to-zero"])
	return class != string(sidecar.ClassKPA) || err == nil && !enabled
}

func (p *part) remove(r *revision, outage bool) []berth.Write {
	switch {
	case p.Replaces != "" && (r.replaced && (r.Routed && p.NewPercent == 100 || outage) || r.Name == p.goal.Revision):
		return p.deleteService(r)
	case r.doc == nil || r.holder == nil:
		return nil
	case outage || r.hasFinalizer() && r.Percent == 0:
		return p.stop(r)
	}
	writes := p.unroute(r)
	outlasts := p.outlastsAbort(r)
	if p.keepsLastPod(r) && !outlasts {
		return append(writes, p.deleteRevision(r, len(writes) == 0)...)
	}
	note := r.remember()
	note.Drained = true
	writes = append(writes, r.holder.Patch(func(draft *object.Doc) {
		annotations := draft.Field("metadata", "annotations")
		setChanged(annotations, draining)
		annotations.Key(record.Unpinned).Set(record.Encode(note))
	})...)
	// Knative keeps the pod of a revision that is still starting until its progress
	// deadline, and leaves its Deployment alone meanwhile.
	if len(writes) == 0 && r.Ready == 0 && r.deployment != nil && !outlasts {
		return r.deployment.Patch(func(draft *object.Doc) { draft.Field("spec", "replicas").Set(0) })
	}
	return writes
}

// deleteRevision deletes a revision that has left the route. The latest one would come back, so it goes as in an outage.
func (p *part) deleteRevision(r *revision, unrouted bool) []berth.Write {
	switch {
	case !unrouted || r.Percent > 0:
		return nil
	case r.Name == p.route.latestCreated:
		return p.stop(r)
	}
	return []berth.Write{r.doc.Deletion(metav1.DeletePropagationBackground)}
}

func (p *part) deleteService(r *revision) []berth.Write {
	front := p.live
	if r.replaced {
		front = p.replaced
	}
	if front == nil || deleting(front) {
		return nil
	}
	return []berth.Write{front.Deletion(metav1.DeletePropagationBackground)}
}

func (r *revision) hasFinalizer() bool {
	return slices.Contains(object.Get[[]string](r.doc.Field("metadata", "finalizers")), outageFinalizer)
}

// callsOffOutage reports whether the latest revision was stopped for an outage, and is now
// wanted after all. Once it is let go, Knative makes it anew.
func (p *part) callsOffOutage(r *revision) bool {
	return r != nil && r.doc != nil && deleting(r.doc) && r.hasFinalizer() && r.Percent == 100 && (p.policy.Aborts() || r.Name == p.goal.Revision)
}

// stop takes a revision's pods away whether or not it has traffic, in two turns.
func (p *part) stop(r *revision) []berth.Write {
	if writes := r.setFinalizer(true); len(writes) > 0 || deleting(r.doc) {
		return writes
	}
	return []berth.Write{r.doc.Deletion(metav1.DeletePropagationForeground)}
}

func (r *revision) setFinalizer(wanted bool) []berth.Write {
	return r.doc.Patch(func(draft *object.Doc) {
		node := draft.Field("metadata", "finalizers")
		finalizers := object.Get[[]string](node)
		if has := r.hasFinalizer(); wanted && !has {
			node.Set(append(finalizers, outageFinalizer))
		} else if has && !wanted {
			node.Set(slices.DeleteFunc(finalizers, func(name string) bool { return name == outageFinalizer }))
		}
	})
}

// release returns what it takes for nothing of the rollout to be left on a revision.
func (p *part) release(r *revision) []berth.Write {
	if r.Name == p.route.latestCreated && deleting(r.doc) {
		return nil // Letting it go would bring it back.
	}
	if writes := r.setFinalizer(false); len(writes) > 0 || r.holder == nil || deleting(r.doc) {
		return writes
	}
	// After an abort, Knative would take this revision for the latest ready one at the next update.
	if back := p.revision(p.route.latestCreated); r.unpinned.Drained && !r.replaced && back != nil && r.generation > back.generation {
		return []berth.Write{r.doc.Deletion(metav1.DeletePropagationBackground)}
	}
	target := r.Name == p.goal.Revision && !p.policy.Aborts()
	writes := r.holder.Patch(func(draft *object.Doc) {
		annotations := draft.Field("metadata", "annotations")
		if target {
			setChanged(annotations, p.trueBounds())
		} else if r.recorded {
			setChanged(annotations, r.unpinned.Annotations)
		}
		annotations.Key(record.Unpinned).Delete()
	})
	if p.Component == "" && r.Percent == 100 && !r.replaced && (target || p.policy.Aborts()) {
		writes = append(writes, p.settleSpec(r, target)...)
	} else if p.Component != "" && target {
		writes = append(writes, p.unnudge()...)
	}
	return writes
}

// trueBounds returns the annotations that the desired spec gives a revision.
func (p *part) trueBounds() map[string]string {
	annotations := p.Annotations()
	if p.Component == "" {
		return annotations
	}
	annotations[minScale] = strconv.Itoa(p.Spec.Field("minReplicas").Int(1))
	delete(annotations, maxScale)
	if most := p.Spec.Field("maxReplicas").Int(0); most > 0 {
		annotations[maxScale] = strconv.Itoa(most)
	}
	return annotations
}
