package room

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
	"github.com/berth/berth/rollout/internal/planner"
)

// asker returns a function that works each answer out once.
func (r *Room) asker(movers []turnover.Rival) func(engine.NodeQuestion) planner.NodeRoom {
	type question struct {
		from, to   string
		keep, want int
	}
	answers := map[question]planner.NodeRoom{}
	return func(q engine.NodeQuestion) planner.NodeRoom {
		key := question{q.From, q.To, q.MinReady, q.Replicas}
		if _, known := answers[key]; !known {
			answers[key] = r.askNodes(q, slices.Concat(r.rivals, movers))
		}
		return answers[key]
	}
}

func (r *Room) askNodes(q engine.NodeQuestion, rivals []turnover.Rival) planner.NodeRoom {
	if r.Group != nil {
		return r.askNodesForGroups(q, rivals)
	}
	pod, isPredicted := r.podOf(q.To)
	if pod.Pod == nil {
		return planner.NodeRoom{}
	}
	own := r.goal.DeploymentStrategy
	question := turnover.Question{
		Pod: pod, Own: r.Own, Old: r.Seen.AllFull(r.oldPods(q)), New: r.Seen.AllFull(listed.Staying(r.PodsOf[q.To])),
		Stuck: r.Seen.AllFull(r.Seen.Stuck(r.Runs)), Keep: q.MinReady, Want: q.Replicas, Rivals: rivals,
		Recreates: own != nil && own.Type == appsv1.RecreateDeploymentStrategyType,
	}
	frontier := turnover.OfPods(r.Snapshot, question)
	r.countOwnVolumes(&frontier, question)
	return r.answerOf(&frontier, q, counted{[]podcost.Pod{pod}, isPredicted})
}

func (r *Room) oldPods(q engine.NodeQuestion) []*corev1.Pod {
	if q.From == "" {
		return r.Outgoing
	}
	return r.PodsOf[q.From]
}

func (r *Room) isGoal(revision string) bool { return revision == "" || revision == r.goal.Revision }

// podOf returns a pod of a revision, which is zero if nothing shows one. It has no claim of its very own.
func (r *Room) podOf(revision string) (_ podcost.Pod, isPredicted bool) {
	pods := r.PodsOf[revision]
	// Kueue gives each pod a selector of its own.
	showsOthers := len(pods) > 0 && (!r.isGoal(revision) || !newpod.IsQueued(pods[0].Labels))
	if showsOthers {
		pod := *pods[0]
		pod.Spec.NodeName = ""
		pod.Spec.Volumes = slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), r.isOwnVolume)
		return r.Seen.Full(&pod), false
	}
	if r.isGoal(revision) {
		return r.newPodOf(r.Parts[0]), true
	}
	deployment := r.Deployments[revision]
	if deployment == nil {
		return podcost.Pod{}, false
	}
	made := workload.TemplateOf(deployment)
	pod := &corev1.Pod{Spec: object.PodSpec(made.Spec)}
	pod.Namespace, pod.Labels = r.Seen.Namespace, made.Labels()
	r.Parts[0].AddAdmitted(&pod.Spec)
	return podcost.Pod{Pod: pod, PodLevel: made.PodLevel()}, false
}

func (r *Room) newPodOf(part Part) podcost.Pod {
	spec := part.ForNodes()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.Seen.Namespace, Labels: part.Labels()}, Spec: *spec.PodSpec}
	return podcost.Pod{Pod: pod, PodLevel: spec.PodLevel}
}
