package room

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/planner"
)

// counted is the pods that the nodes were asked about: one, or the kinds in a group.
type counted struct {
	pods []podcost.Pod
	// isPredicted says that none has been made yet to show what admission adds.
	isPredicted bool
}

// answerOf adds to a count all that may make it wrong.
func (r *Room) answerOf(frontier *turnover.Frontier, q engine.NodeQuestion, asked counted) planner.NodeRoom {
	answer := planner.NodeRoom{Pods: frontier.Pods, Placed: frontier.Placed, Displaced: frontier.Displaced, Limit: frontier.Limit}
	doubts := r.doubtsOfCluster(frontier)
	for _, pod := range asked.pods {
		doubts.Add(fit.DoubtsOf(&pod.Spec)...)
		unlisted := r.doubtsOfDevices(pod)
		answer.Contradicted = answer.Contradicted || len(unlisted) > 0
		doubts.Add(unlisted...)
	}
	if r.isGoal(q.To) {
		// Kueue's own gates are the queue's doubt.
		doubts = slices.DeleteFunc(doubts, func(d doubt.Doubt) bool { return d.Field == "schedulingGates" })
		for _, part := range r.Parts {
			doubts.Add(part.Doubts()...)
		}
	}
	if asked.isPredicted {
		doubts.Add(r.doubtsOfAdmission(asked.pods[0])...)
		for _, part := range r.Parts {
			doubts.Add(part.Guesses()...)
		}
	}
	doubts.Add(frontier.Doubts...)
	// No other node helps against a volume, unless the count misses the devices on the one that it is on.
	if frontier.Confined && !answer.Contradicted {
		doubts = doubts.Without(doubt.Larger)
	}
	// Held pods that find no place cost a wait. Where there is a plan without them, only more nodes are worth that.
	if frontier.Suffices && !r.InPlace && !r.CanGrow() {
		doubts = slices.DeleteFunc(doubts, func(d doubt.Doubt) bool { return d.Direction == doubt.Larger })
	}
	answer.Doubts = doubts
	return answer
}

func larger(cause, cure string) doubt.Doubt {
	return doubt.Doubt{Direction: doubt.Larger, Cause: cause, Cure: cure}
}

// CanGrow reports whether something is known to add nodes for a Pending pod.
func (r *Room) CanGrow() bool {
	return r.NodesCanBeAdded || r.Snapshot != nil && r.Snapshot.Scaler() != ""
}

func (r *Room) doubtsOfCluster(frontier *turnover.Frontier) (doubts doubt.List) {
	const freeRoom = "free room on the nodes if a pod stays Pending"
	isFirstDeployment := len(r.Outgoing) == 0 && !slices.ContainsFunc(r.state.Revisions, func(revision engine.Revision) bool {
		return revision.Name != r.goal.Revision
	})
	switch {
	case r.NodesCanBeAdded:
		doubts.Add(larger("nodes can be added", "make sure that the pool may grow"))
	case r.Snapshot.Scaler() != "":
		doubts.Add(larger(r.Snapshot.Scaler()+" may add nodes", "make sure that it may add one for these pods"))
	case r.Snapshot.Len() == 0:
		doubts.Add(larger("the cluster has no node yet", "add a node"))
	case frontier.NoPool && isFirstDeployment:
		doubts.Add(larger("no node has the pods' labels and devices, so their node pool may be scaled to zero", "check the selectors and the device's name, or set cluster.nodesCanBeAdded"))
	}
	if frontier.Preempts && !frontier.Suffices {
		doubts.Add(larger("the new pods may preempt others", freeRoom))
	}
	if frontier.Exiting {
		doubts.Add(larger("other pods are terminating", "wait until they have gone"))
	}
	if frontier.Inexact && !frontier.Suffices {
		doubts.Add(larger("there are too many ways to place the pods to try them all", "free room on the nodes, or keep to one hard spread constraint"))
	}
	return doubts
}

// doubtsOfDevices returns one for each of a pod's devices that nodes hand out without listing it.
func (r *Room) doubtsOfDevices(pod podcost.Pod) (doubts doubt.List) {
	const cure = "make sure that its driver has some free"
	for _, name := range sorted.Keys(podcost.List(pod.FullSpec(), podcost.Requests)) {
		mapsName := func(class *object.Doc) bool {
			return class.Field("spec", "extendedResourceName").Text() == string(name)
		}
		switch {
		case !admit.IsExtended(name):
		case slices.ContainsFunc(r.Seen.Labelled(listed.DeviceClass, nil), mapsName):
			doubts.Add(larger("a DeviceClass provides "+string(name), cure))
		case r.Snapshot.RunsUnlisted(name):
			doubts.Add(larger("pods run with "+string(name)+" on nodes that do not list it", cure))
		}
	}
	return doubts
}

// doubtsOfAdmission is for what the API server, or Kueue, may add to a pod.
func (r *Room) doubtsOfAdmission(pod podcost.Pod) (doubts doubt.List) {
	first := r.Parts[0]
	if first.ConfinedUnseen {
		doubts.Add(larger("the API server may not heed the namespace's node selector", "give the pods that selector themselves"))
	}
	if !first.KnowsPriority(&pod.Spec) {
		doubts.Add(larger("the pods' priority is not known, and they may preempt others", "allow listing priorityclasses"))
	}
	if _, queued := first.Queue(); queued && first.IsFirst() && r.Snapshot.HasTaints() {
		doubts.Add(larger("Kueue may add the tolerations of a flavor", "give the pods those tolerations themselves"))
	}
	// Some clusters give a pod that asks for a device a toleration of the taint of that name.
	for _, name := range sorted.Keys(podcost.List(pod.FullSpec(), podcost.Requests)) {
		tolerated := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" || t.Key == string(name) })
		if !tolerated && r.Snapshot.HasTaint(string(name)) && !first.ShowsTolerationsFor(name) {
			doubts.Add(larger("the API server may add a toleration of "+string(name), "give the pods that toleration themselves"))
		}
	}
	return doubts
}
