package rollout

import (
	"cmp"
	"sort"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// NodeQuestion asks how many pods of one revision the nodes hold while another's leave.
type NodeQuestion struct {
	_ [0]func()
	// From is empty if no revision leaves, or for the old pods of a Deployment that has its new template. To is empty until the goal's revision exists.
	From, To string
	// Replicas is the pods that To is to end with, and MinReady the fewest of both on the way.
	MinReady, Replicas int
}

// NodeRoom answers a [NodeQuestion].
type NodeRoom struct {
	_ [0]func()
	// Pods[k] is how many pods of To fit, whichever k of From's bound pods stay and wherever
	// the scheduler puts them. It never rises with k. Nil means that nothing is known.
	Pods []int
	// Placed is those of them that have a node already.
	Placed int
	// Displaced is the most pods of To that one more pod of From can cost, wherever it lands. It is 0 if that is not known.
	Displaced int
	// MayBeMore and MayBeLess say why the true room may differ. With either, lack of room refuses
	// nothing: the rollout tries one pod at a time. With MayBeLess it does so from the start.
	MayBeMore, MayBeLess string
	// Limit says what keeps further pods off the nodes.
	Limit string
}

// nodeLimit is the nodes as a limit. Unlike the others it is not linear.
type nodeLimit struct {
	NodeRoom
	// minReady and replicas are what to try for where the room is in doubt. They are 0 until the transition is known.
	minReady, replicas int
	// withinKnown keeps the tries to the known room, so that a certain lack leads to the allowed outage.
	withinKnown bool
}

// nodes returns the limit for pods going from one revision to another, or nil.
func (m *move) nodes(from, to *Revision, minReady, replicas int) *nodeLimit {
	if m.state.RoomUnknown {
		return &nodeLimit{NodeRoom: NodeRoom{Pods: []int{0}, MayBeMore: "the room is not known"}}
	} else if m.state.Nodes == nil {
		return nil
	}
	answer := m.state.Nodes(NodeQuestion{From: from.Name, To: to.Name, MinReady: minReady, Replicas: replicas})
	if len(answer.Pods) == 0 {
		return nil
	}
	return &nodeLimit{NodeRoom: answer, withinKnown: m.goal.Policy.allowDowntime && answer.MayBeMore == ""}
}

func (n *nodeLimit) known(oldPods int) int { return n.Pods[min(max(oldPods, 0), len(n.Pods)-1)] }

func (n *nodeLimit) doubt() string { return cmp.Or(n.MayBeMore, n.MayBeLess) }

// mostNew returns how many new pods to have at most beside so many old ones. A nil limit has room for any.
func (n *nodeLimit) mostNew(oldPods int) int {
	if n == nil {
		return check.MaxReplicas
	}
	known := min(n.known(oldPods), check.MaxReplicas)
	if n.replicas == 0 || n.doubt() == "" {
		return known
	}
	// The least that gets on: one pod more than minReady, and at the end all.
	sure, tried := known, n.minReady+1-oldPods
	if oldPods == 0 {
		tried = n.replicas
	}
	if n.MayBeLess != "" {
		sure = n.Placed
	}
	if n.withinKnown {
		tried = min(tried, known)
	}
	return max(sure, tried)
}

// mostOld returns how many old pods may stay beside the new ones. It says nothing of room for more of them.
func (n *nodeLimit) mostOld(newPods int) int {
	if n == nil {
		return check.MaxReplicas
	}
	return sort.Search(check.MaxReplicas, func(oldPods int) bool { return n.mostNew(oldPods+1) < newPods })
}

// mostOldAnywhere returns how many old pods leave room for the new ones, wherever those that are not yet bound land.
func (n *nodeLimit) mostOldAnywhere(newPods int) int {
	bound := len(n.Pods) - 1
	if n.Displaced <= 0 || n.doubt() != "" {
		return bound
	}
	return bound + max(n.known(bound)-newPods, 0)/n.Displaced
}

// lacksOnLine returns the most old pods, from first down to last, beside which fewer than total pods fit in all.
func (n *nodeLimit) lacksOnLine(first, last, total int) (oldPods int, lacks bool) {
	for oldPods = first; n != nil && oldPods >= last; oldPods-- {
		if oldPods+n.mostNew(oldPods) < total {
			return oldPods, true
		}
	}
	return 0, false
}

// shortfall returns the first stage of a plan for which the nodes lack room, if there is one.
func (n *nodeLimit) shortfall(minReady, replicas int) (Shortfall, bool) {
	oldPods, lacks := n.lacksOnLine(minReady, 1, minReady+1)
	need := minReady + 1 - oldPods
	if n.mostNew(0) < replicas {
		oldPods, need = 0, replicas
	} else if !lacks {
		return Shortfall{}, false
	}
	limit := n.Limit
	if oldPods < len(n.Pods)-1 && limit != "" {
		limit += " while all old pods run" // It is of the present, not of that stage.
	}
	return Shortfall{
		Resource: corev1.ResourcePods, Source: SourceNodes, OldPods: oldPods, Limit: limit,
		Need: podcost.QuantityOf(corev1.ResourcePods, int64(need)), Have: podcost.QuantityOf(corev1.ResourcePods, int64(n.known(oldPods))),
	}, true
}
