package platform

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// plain is the deployer of a kind with spec.replicas, and a controller of its own that replaces its pods.
type plain struct{ *Component }

// check refuses what the kind's controller, or the API server, would not go along with.
func (w plain) check() {
	replicas, kind := w.Desired.Field("spec", "replicas"), w.Strategy().Field("type")
	paused := w.Desired.Field("spec", "paused")
	pausedMidway := w.Stored != nil && w.hasOurStamp() && !paused.In(w.Manifest).Exists()
	if object.Get[bool](paused) && !pausedMidway && !w.Policy.Aborts() {
		paused.Forbid("a paused Deployment replaces no pod; resume it first")
	}
	if refuse := w.Kind.Update.Refused; refuse != nil {
		refuse(w.Desired.Doc)
	}
	if w.Live != nil {
		w.RefuseFixed(w.Live)
	}
	switch autoscaler := cmp.Or(w.autoscalerOf(w.Desired.Name()), w.autoscalerOf(w.Replaces)); {
	case w.BehindRouter && w.HasPartition():
		w.Desired.Forbid(w.Desired.PathOf("options", "Replaces"), "a "+w.Kind.Name+" is updated only in place")
	case w.BehindRouter && autoscaler != "":
		replicas.Forbid("the HorizontalPodAutoscaler " + autoscaler + " has the count, so the pods cannot be staged behind a router; update in place, or remove it for the rollout")
	case w.BehindRouter && replicas.In(w.Manifest).Int(0) == 0:
		replicas.Forbid("give the count to end with, above 0, since all traffic will go there")
	case !w.HasPartition():
	case kind.Text() == "OnDelete":
		kind.Forbid("it leaves replacing the pods to someone else; use RollingUpdate")
	case w.Partition().Int(0) > 0 && w.Partition().Int(0) < w.replicas():
		w.Partition().Forbid("the rollout sets this itself; use the policy's PauseAt to stop part of the way")
	}
	if w.Live != nil && !w.seen.Has(listed.Autoscaler) && w.replicas() != replicas.In(w.Live).Int(1) && !w.BehindRouter {
		replicas.Note(rollout.CodeNotRead, "the horizontalpodautoscalers were not read, so the count is written even if one of them has it", "allow listing them, or leave replicas out")
	}
}

// autoscalerOf returns the name of the autoscaler that has a service's replicas, or "".
func (w plain) autoscalerOf(service string) string {
	for _, doc := range w.seen.Labelled(listed.Autoscaler, nil) {
		if target := doc.Field("spec", "scaleTargetRef"); target.Field("kind").Text() == w.Desired.Kind.Name && target.Field("name").Text() == service {
			return doc.Name()
		}
	}
	return ""
}

// replicasIn returns the count that a form of the service asks for. If an autoscaler has the count, the live one stays.
func (w plain) replicasIn(service *object.Doc) int {
	if w.isAutoscaled() {
		service = w.Live
	}
	return service.Field("spec", "replicas").Int(1)
}

func (w plain) replicas() int { return w.replicasIn(w.Desired.Doc) }

func (w plain) boundsField() object.Node { return w.Desired.Field("spec", "replicas") }

func (w plain) bounds(_, _ int) (fewest, most int) { return w.neededOf(w.replicas()), w.replicas() }

// isAutoscaled reports whether the live count is an autoscaler's.
func (w plain) isAutoscaled() bool { return w.Live != nil && w.autoscalerOf(w.Desired.Name()) != "" }

// neededOf returns how many of so many replicas must run. A Deployment needs only its autoscaler's minimum: the rest may never find room.
func (w plain) neededOf(replicas int) int {
	if !w.isAutoscaled() || w.HasPartition() {
		return replicas
	}
	autoscaler := w.seen.Named(listed.Autoscaler, w.autoscalerOf(w.Desired.Name()))
	return min(replicas, max(autoscaler.Field("spec", "minReplicas").Int(1), 1))
}

func (plain) passedOnTo(string) *object.Doc { return nil }

func (plain) dryRun() *object.Doc { return nil }

func (w plain) addLabels(all map[string]string) { all[w.Kind.Update.RevisionLabel] = unique }

func (w plain) objects() []string {
	if w.Kind.Update.MakesReplicaSets {
		return []string{"replicasets.apps"}
	}
	return nil
}

func (w plain) steer(draft *object.Doc, step rollout.Step) {
	t, pods := w.In(draft), step.Pods
	if !w.Policy.Aborts() {
		pods = min(pods, w.replicas())
	}
	if !w.isAutoscaled() {
		t.SetBounds(pods, pods)
	}
	if w.HasPartition() {
		steerPartition(t, step)
	} else if step.DeploymentStrategy != nil {
		t.Strategy().Set(step.DeploymentStrategy)
	}
}

func (w plain) deploymentsOf(service string) []*object.Doc {
	if own := w.seen.Named(w.Kind.Kind, service); own != nil && !w.HasPartition() {
		return []*object.Doc{own}
	}
	return nil
}

func (w plain) boundsIn(stored workload.Template) (fewest, most int) {
	replicas, _ := stored.Bounds()
	return w.neededOf(replicas), replicas
}

func (w plain) hasFinalBounds() bool {
	if w.Stored == nil {
		return false
	}
	count, _ := w.Stored.Bounds()
	return count == w.replicasIn(w.Final)
}

func (w plain) describeScaling() {
	w.Goal.DeploymentStrategy = w.OwnStrategy()
	w.State.HasCount, w.State.ScalesWithTemplate = true, w.Stored != nil
	if w.isAutoscaled() && !w.HasPartition() {
		w.State.Demand = w.replicas()
	}
}

// Such an update may be stuck, or unsafe.
func (w plain) takeOver() {
	pods, status := listed.Staying(w.pods()), w.Live.Field("status")
	updated := status.Field("updatedReplicas").Int(0)
	isBehind := updated < status.Field("replicas").Int(0)
	switch {
	case w.Kind.Update.NewestRevision != "":
		// The pods tell their revision, so the template can stay as it is. Our own partition needs no taking over.
		isOurs := w.hasOurStamp() && !w.KeepsRecord()
		hasOldPod := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !w.isCurrent(pod) })
		if !isOurs && listed.CaughtUp(w.Live) && hasOldPod {
			w.Written, w.Stamp = false, w.Stored.Stamp()
		}
	case w.hasOurStamp():
		restart := w.Stored.Annotation(workload.RestartedAt).Text()
		predatesRestart := func(pod *corev1.Pod) bool { return pod.Annotations[workload.RestartedAt] != restart }
		if restart != "" && slices.ContainsFunc(pods, predatesRestart) {
			w.Written, w.Stamp = false, w.freshStamp()
		}
	case w.Group == nil:
		w.Written = !isBehind
	case isBehind:
		// A group whose workers are yet to be made is not counted as updated either.
		label := w.Kind.Update.RevisionLabel
		whole := slices.DeleteFunc(w.groupsOf(pods), func(group []*corev1.Pod) bool { return !w.isWhole(group) })
		isMixed := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[label] != pods[0].Labels[label] })
		w.Written = len(whole) <= updated && !isMixed
	}
}

func (w plain) scale(step rollout.Step, _ *object.Doc) []berth.Write {
	return w.edit(func(draft *object.Doc) { w.setReplicas(draft, step.Pods) })
}

func (w plain) release(draft *object.Doc) { w.setReplicas(draft, w.replicasIn(w.Final)) }

func (w plain) setReplicas(draft *object.Doc, replicas int) {
	w.takeTemplates(draft)
	w.In(draft).SetBounds(replicas, replicas)
}

func (w plain) strategyOf(own *object.Doc) object.Node { return w.In(own).Strategy() }
