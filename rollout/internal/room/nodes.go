package room

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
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
	pod, guess := r.podOf(q.To)
	if pod.Pod == nil {
		return planner.NodeRoom{}
	}
	frontier := turnover.OfPods(r.Snapshot, turnover.Question{
		Pod: pod, Own: r.Own, Old: r.Seen.AllFull(r.oldPods(q)), New: r.Seen.AllFull(listed.Staying(r.PodsOf[q.To])),
		Stuck: r.Seen.AllFull(r.Seen.Stuck(r.Runs)), Keep: q.MinReady, Want: q.Replicas, Rivals: rivals,
	})
	answer := planner.NodeRoom{Pods: frontier.Pods, Placed: frontier.Placed, Displaced: frontier.Displaced, Limit: frontier.Limit}
	answer.MayBeMore = cmp.Or(r.mayBeMore(pod.FullSpec(), &frontier, len(r.PodsOf[q.To]) > 0), guess)
	answer.MayBeLess = guess
	if frontier.Unmodelled != "" {
		answer.MayBeLess = "the room is counted without " + frontier.Unmodelled
	}
	return answer
}

func (r *Room) oldPods(q engine.NodeQuestion) []*corev1.Pod {
	if q.From == "" {
		return r.Outgoing
	}
	return r.PodsOf[q.From]
}

// podOf returns a pod of a revision, which is zero if nothing shows one, and what makes its size a guess.
func (r *Room) podOf(revision string) (_ podcost.Pod, guess string) {
	if pods := r.PodsOf[revision]; len(pods) > 0 {
		pod := *pods[0]
		pod.Spec.NodeName = ""
		return r.Seen.Full(&pod), ""
	}
	if revision == "" || revision == r.goal.Revision {
		return r.newPodOf(r.Parts[0])
	}
	deployment := r.Deployments[revision]
	if deployment == nil {
		return podcost.Pod{}, ""
	}
	made := workload.TemplateOf(deployment)
	pod := &corev1.Pod{Spec: object.PodSpec(made.Spec)}
	pod.Namespace, pod.Labels = r.Seen.Namespace, made.Labels()
	r.Parts[0].AddAdmitted(&pod.Spec)
	return podcost.Pod{Pod: pod, PodLevel: made.PodLevel()}, ""
}

func (r *Room) newPodOf(part Part) (_ podcost.Pod, guess string) {
	spec, guess := part.ForNodes()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.Seen.Namespace, Labels: part.Labels()}, Spec: *spec.PodSpec}
	return podcost.Pod{Pod: pod, PodLevel: spec.PodLevel}, guess
}

// mayBeMore says why the nodes may hold more than the frontier, or returns "". A pod that exists has shown what admission adds.
func (r *Room) mayBeMore(pod podcost.Spec, frontier *turnover.Frontier, exists bool) string {
	switch {
	case r.NodesCanBeAdded:
		return "nodes can be added"
	case r.Snapshot.Scaler() != "":
		return r.Snapshot.Scaler() + " may add nodes"
	case r.Snapshot.Len() == 0:
		return "the cluster has no node yet"
	case frontier.Preempts:
		return "the new pods may preempt others"
	case frontier.Exiting:
		return "other pods are terminating"
	case frontier.Inexact:
		return "there are too many ways to place the pods to try them all"
	case cmp.Or(pod.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName:
		return "the scheduler " + pod.SchedulerName + " has rules of its own"
	case exists:
		return ""
	case r.Parts[0].ConfinedUnseen:
		return "the API server may not heed the namespace's node selector"
	case !r.Parts[0].KnowsPriority(pod.PodSpec):
		return "the pods' priority is not known, and they may preempt others"
	}
	// Some clusters give a pod that asks for a device a toleration of the taint of that name.
	for _, name := range sorted.Keys(podcost.List(pod, podcost.Requests)) {
		tolerated := slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" || t.Key == string(name) })
		if !tolerated && r.Snapshot.HasTaint(string(name)) && !r.Parts[0].ShowsTolerationsFor(name) {
			return "the API server may add a toleration of " + string(name)
		}
	}
	return ""
}
