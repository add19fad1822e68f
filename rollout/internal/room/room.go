// Package room works out what the quotas, the nodes and other rollouts leave a component. It knows no platform.
package room

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
)

// Facts is what the room of one component follows from.
type Facts struct {
	Seen *listed.Objects
	// Snapshot is nil if the nodes are not known.
	Snapshot        *snapshot.Snapshot
	NodesCanBeAdded bool
	// Capacity is the host's limit, and SkipsNodes says that the host has chosen not to read them.
	Capacity   corev1.ResourceList
	SkipsNodes bool

	// Parts make one group, or one pod that works alone. Group is nil for that.
	Parts []Part
	Group *workload.Group
	// ExclusiveKey is that of the domain which each group has to itself, or "".
	ExclusiveKey string
	// GroupsOf sorts pods into their groups, the one that is replaced last first.
	GroupsOf func([]*corev1.Pod) [][]*corev1.Pod

	// Runs reports whether a pod is the component's, and InRollout whether it is of any service in the rollout.
	Runs, InRollout func(*corev1.Pod) bool
	// Selectors and Own tell the component's pods, and those that they replace, to a list and to a snapshot.
	Selectors []map[string]string
	Own       []fit.Pods
	// PodsOf has them by revision, but for the Outgoing ones, which a controller is replacing in place.
	PodsOf   map[string][]*corev1.Pod
	Outgoing []*corev1.Pod
	// Deployments has that of each revision that has one.
	Deployments map[string]*object.Doc
	// InPlace says that a controller replaces the pods, and Written that it has the new template.
	InPlace, Written bool
	// OwnVolumes has those of each pod that gets claims of its own.
	OwnVolumes []PodVolumes
}

// Part is so many new pods of each group.
type Part struct {
	*newpod.Pod
	Size int
	// Labels returns those of a new pod.
	Labels func() map[string]string
}

// Room keeps the limits in one component's State: Capacity, Quota, Scoped, Nodes, RoomUnknown and Headroom.
type Room struct {
	Facts
	goal  *engine.Goal
	state *engine.State
	// rivals are the pods that others will add, and movers those that they will replace with another shape.
	rivals, movers []turnover.Rival
}

// New sets a state's limits to all that the cluster and the host leave the component. Other methods take away from that.
func New(facts Facts, goal *engine.Goal, state *engine.State) *Room {
	r := &Room{Facts: facts, goal: goal, state: state}
	r.readQuotas()
	state.Capacity = facts.Capacity
	for _, pod := range r.Seen.PodsWith(nil) {
		if r.InRollout(pod) && !r.Runs(pod) {
			reserve(&state.Capacity, r.Seen.CostOf(pod), 1)
		}
	}
	r.addRival(turnover.Rival{})
	// A caller who skips the nodes has said that the quotas tell the room.
	hasQuota := len(state.Quota.Allowed) > 0 || len(state.Scoped) > 0
	isTold := len(facts.Capacity) > 0 || facts.SkipsNodes && hasQuota
	state.RoomUnknown = facts.Snapshot == nil && !isTold
	return r
}

// Reserve takes away the room of so many new pods of another component.
func (r *Room) Reserve(other *Room, pods int) {
	r.ReserveQuota(other, pods)
	if pods > 0 {
		r.addRival(turnover.Rival{Shape: turnover.ShapeOf(other.Parts[0].ForNodes()), Pods: pods})
	}
}

// ReserveQuota is Reserve for all but the nodes.
func (r *Room) ReserveQuota(other *Room, pods int) {
	reserve(&r.state.Capacity, other.goal.Cost, pods)
	r.takeFromQuotas(other.goal.Cost, pods)
}

func (r *Room) takeFromQuotas(cost corev1.ResourceList, pods int) {
	reserve(&r.state.Quota.Allowed, cost, pods)
	for i := range r.state.Scoped {
		reserve(&r.state.Scoped[i].Allowed, cost, pods)
	}
}

// Follow says that another component will replace its pods first.
func (r *Room) Follow(other *Room) {
	if pod := other.Parts[0]; pod.ChangesShape() {
		r.movers = append(r.movers, turnover.Rival{Shape: turnover.ShapeOf(pod.FullSpec()), Pods: other.goal.MinReplicas})
	}
}

// Crowded returns the state if the pods of those that it follows land at their worst, and whether any could land otherwise.
func (r *Room) Crowded() (engine.State, bool) {
	if r.Snapshot == nil || r.movers == nil {
		return engine.State{}, false
	}
	state := *r.state
	state.Nodes = r.asker(r.movers)
	return state, true
}

func (r *Room) addRival(rival turnover.Rival) {
	if rival.Pods > 0 {
		r.rivals = append(r.rivals, rival)
	}
	if r.Snapshot != nil {
		r.state.Nodes = r.asker(nil) // The answers so far are without it.
	}
}

// reserve takes the room of so many pods from a list of limits.
func reserve(room *corev1.ResourceList, cost corev1.ResourceList, pods int) {
	*room = maps.Clone(*room)
	for name, amount := range *room {
		if taken := podcost.Times(pods, podcost.ValueOf(name, cost[podcost.PlainName(name)])); taken != 0 && amount.Sign() >= 0 {
			(*room)[name] = podcost.QuantityOf(name, max(0, podcost.ValueOf(name, amount)-taken))
		}
	}
}
