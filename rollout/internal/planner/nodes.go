package planner

import (
	"sort"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/podcost"
)

// NodeRoom is how many pods of one revision, To, the nodes hold while those of another, From, leave.
type NodeRoom struct {
	_ [0]func()
	// Pods[k] is how many pods of To fit, whichever k of From's bound pods stay and wherever
	// the scheduler puts them. It never rises with k. Nil means that nothing is known.
	Pods []int
	// Placed is those of them that have a node already.
	Placed int
	// Displaced is the most pods of To that one more pod of From can cost, wherever it lands. It is 0 if that is not known.
	Displaced int
	// Doubts say why the true room may differ. Unless it may be larger, a lack is certain all the same.
	Doubts doubt.List
	// Contradicted says that running pods have what the count does not find, so that it is no upper bound.
	Contradicted bool
	// ByVerdict says that the numbers come from the cluster's refusal of a pod.
	ByVerdict bool
	// Limit says what keeps further pods off the nodes.
	Limit string
}

// NodeLimit is the nodes as a limit. Unlike the others it is not linear.
type NodeLimit struct {
	NodeRoom
	// MinReady and Replicas are what to try for where the room is in doubt. They are 0 until the transition is known.
	MinReady, Replicas int
	// Watched says that the cluster's refusal of a try would be noticed.
	Watched bool
}

// MayBeLarger reports whether a lack of room is in doubt.
func (n *NodeRoom) MayBeLarger() bool { return n.Doubts.MayBe(doubt.Larger) }

// Known returns how many new pods are known to fit beside so many old ones.
func (n *NodeLimit) Known(oldPods int) int { return n.Pods[min(max(oldPods, 0), len(n.Pods)-1)] }

// MostNew returns how many new pods to have at most beside so many old ones. A nil limit has room for any.
func (n *NodeLimit) MostNew(oldPods int) int {
	if n == nil {
		return check.MaxReplicas
	}
	known := min(n.Known(oldPods), check.MaxReplicas)
	if n.Replicas == 0 || len(n.Doubts) == 0 {
		return known
	}
	sure, tried := known, n.tried(oldPods)
	if n.Doubts.MayBe(doubt.Smaller) {
		sure = n.Placed
	}
	if !n.MayBeLarger() {
		tried = min(tried, known)
	}
	return max(sure, tried)
}

// tried returns how many new pods to ask for beside so many old ones, where the room is in doubt.
//
// Watched, that is all, as in a plain update. Otherwise it is the least that gets on: one pod more than minReady.
func (n *NodeLimit) tried(oldPods int) int {
	if oldPods == 0 || n.Watched {
		return n.Replicas
	}
	return n.MinReady + 1 - oldPods
}

// MostOld returns how many old pods may stay beside the new ones. It says nothing of room for more of them.
func (n *NodeLimit) MostOld(newPods int) int {
	if n == nil {
		return check.MaxReplicas
	}
	return sort.Search(check.MaxReplicas, func(oldPods int) bool { return n.MostNew(oldPods+1) < newPods })
}

// MostOldAnywhere returns how many old pods leave room for the new ones, wherever those that are not yet bound land.
func (n *NodeLimit) MostOldAnywhere(newPods int) int {
	bound := len(n.Pods) - 1
	if n.Displaced <= 0 || len(n.Doubts) > 0 {
		return bound
	}
	return bound + max(n.Known(bound)-newPods, 0)/n.Displaced
}

// lacksOnLine returns the most old pods, from first down to last, beside which fewer than total pods fit in all.
func (n *NodeLimit) lacksOnLine(first, last, total int) (oldPods int, lacks bool) {
	for oldPods = first; n != nil && oldPods >= last; oldPods-- {
		if oldPods+n.MostNew(oldPods) < total {
			return oldPods, true
		}
	}
	return 0, false
}

// Shortfall returns the first stage of a plan for which the nodes lack room, if there is one.
func (n *NodeLimit) Shortfall(minReady, replicas int) (Shortfall, bool) {
	oldPods, lacks := n.lacksOnLine(minReady, 1, minReady+1)
	need := minReady + 1 - oldPods
	if n.MostNew(0) < replicas {
		oldPods, need = 0, replicas
	} else if !lacks {
		return Shortfall{}, false
	}
	limit, source := n.Limit, SourceNodes
	if n.ByVerdict {
		source = SourceScheduler
	}
	if oldPods < len(n.Pods)-1 && limit != "" {
		limit = "at present, " + limit // It is of the present, not of that stage.
	}
	return Shortfall{
		Resource: corev1.ResourcePods, Source: source, OldPods: oldPods, Limit: limit,
		Need: podcost.QuantityOf(corev1.ResourcePods, int64(need)), Have: podcost.QuantityOf(corev1.ResourcePods, int64(n.Known(oldPods))),
	}, true
}
