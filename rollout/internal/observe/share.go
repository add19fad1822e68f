package observe

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// Claim is the room that one component's pods will take in all. Those that are there count towards it,
// so it stays true as they come and go.
type Claim struct {
	Total     corev1.ResourceList
	namespace string
	selectors []map[string]string
	// cost and pod are those of a new pod.
	cost corev1.ResourceList
	pod  *corev1.PodSpec
	// size is the pods that the cost is for.
	size int
	// dryRuns says that KServe still needs quota for one more.
	dryRuns bool
}

// Claims returns the least room with which the component can finish, and the most that it will use.
func (c *Component) Claims() (least, most Claim) {
	pod, _ := cmp.Or(c.workers, c).podFor("")
	least = Claim{namespace: c.seen.namespace, selectors: c.selectors(), cost: c.Goal.Cost, pod: &pod.Spec, size: 1}
	if c.Group != nil {
		least.size = c.Group.Size
	}
	least.dryRuns = c.State.KServe && c.Stage().NewPercent < 100
	most = least
	least.Total, most.Total, _ = engine.Need(c.Goal, c.State) // Next reports what is wrong.
	// A Deployment that keeps all its pods ready surges by one at least.
	if c.ByDeployment() && c.Written && !c.State.RouteReady && len(c.State.Revisions) > 0 && c.State.KeptReady >= c.State.Revisions[0].MinReplicas {
		least.Total, most.Total = podcost.Plus(least.Total, c.Goal.Cost, 1), podcost.Plus(most.Total, c.Goal.Cost, 1)
	}
	return least, most
}

// selectors returns the labels of the component's pods, and of those that they replace.
func (c *Component) selectors() (all []map[string]string) {
	if c.Kind.OwnerLabel != "" {
		for _, name := range namesOf(c.Desired, c.Replaces) {
			all = append(all, c.Selector(name))
		}
		return all
	}
	if all = append(all, c.Identity); c.Replaced != nil {
		if replaced := c.Replaced.Field("spec", "selector", "matchLabels").Strings(); len(replaced) > 0 {
			all = append(all, replaced)
		}
	}
	return all
}

// beyond returns what the claim has more than is taken.
func (claim *Claim) beyond(taken corev1.ResourceList) corev1.ResourceList {
	rest := corev1.ResourceList{}
	for name, total := range claim.Total {
		used := podcost.ValueOf(name, taken[name])
		if podcost.IsOfClaims(name) {
			used = podcost.Times(int(taken.Pods().Value())/max(claim.size, 1), podcost.ValueOf(name, claim.cost[name]))
		}
		rest[name] = podcost.QuantityOf(name, max(0, podcost.ValueOf(name, total)-used))
	}
	return rest
}

// yield takes from the component the room that another has claimed and not yet taken. Only one of the same rollout shares its Capacity.
func (c *Component) yield(claim *Claim, sameRollout bool) {
	if claim.namespace == c.seen.namespace {
		var taken corev1.ResourceList
		for _, selector := range claim.selectors {
			for _, pod := range c.seen.podsWith(selector) {
				taken = podcost.Plus(taken, rollout.PodCost(pod.Spec), 1)
			}
		}
		capacity := c.State.Capacity
		if c.reserve(claim.beyond(taken), 1); !sameRollout {
			if c.State.Capacity = capacity; claim.dryRuns {
				reserve(&c.State.Quota.Allowed, claim.cost, 1)
			}
		}
	}
	if c.snapshot == nil {
		return
	}
	pods := int64(0)
	for name, rest := range claim.beyond(c.snapshot.Requests(claim.namespace, claim.selectors)) {
		if cost := podcost.ValueOf(name, claim.cost[name]); cost > 0 && !strings.HasPrefix(string(name), "limits.") {
			pods = max(pods, (podcost.ValueOf(name, rest)+cost-1)/cost)
		}
	}
	c.addRival(turnover.Rival{Spec: claim.pod, Pods: int(min(pods*int64(claim.size), check.MaxReplicas))})
}

// shareRoom divides the room among the components of a rollout. Behind a router they move at the same time, so each leaves
// the later ones what they need at least, and the earlier ones all that they will use. What none wants is headroom for all.
func shareRoom(all []*Component) {
	if len(all) == 1 {
		return
	}
	claims, crowded := make([]Claim, len(all)), make([]Component, len(all))
	for i, c := range all {
		if c.BehindRouter {
			claims[i], _ = c.Claims()
		}
	}
	for i, c := range all {
		crowded[i] = *c
		crowded[i].State.Scoped, crowded[i].rivals = slices.Clone(c.State.Scoped), slices.Clone(c.rivals)
		for j := range claims {
			if c.BehindRouter && j != i {
				c.yield(&claims[j], true)
			}
		}
		c.spareFor(all)
		_, claims[i] = c.Claims()
	}
	for i, c := range all {
		for j := range claims {
			crowded[i].yield(&claims[j], true)
		}
		c.State.Headroom = min(c.State.Headroom, crowded[i].freePods()/len(all))
	}
}

// spareFor keeps quota for the largest pod that KServe dry-runs for any of the others. The plan keeps that for its own.
func (c *Component) spareFor(all []*Component) {
	more := corev1.ResourceList{}
	for _, other := range all {
		for name, quantity := range other.Goal.Cost {
			value := podcost.ValueOf(name, quantity)
			if c.State.KServe {
				value -= podcost.ValueOf(name, c.Goal.Cost[name])
			}
			if c.BehindRouter && c.NewPercent < 100 && other.State.KServe && !podcost.IsOfClaims(name) && value > podcost.ValueOf(name, more[name]) {
				more[name] = podcost.QuantityOf(name, value)
			}
		}
	}
	reserve(&c.State.Quota.Allowed, more, 1)
}

// freePods returns how many more new pods fit now.
func (c *Component) freePods() int {
	rooms, _ := engine.Survey(c.Goal, c.State) // Next reports what is wrong.
	fitting := check.MaxReplicas
	for _, room := range rooms {
		if room.Source != rollout.SourceNodes || !c.Cluster.NodesCanBeAdded && c.snapshot.Scaler() == "" {
			fitting = min(fitting, room.Now)
		}
	}
	return max(0, fitting-len(c.podsOf[c.Goal.Revision]))
}

// ofFellow reports whether a pod is of any service in the rollout.
func (s *Service) ofFellow(pod *corev1.Pod) bool {
	return slices.ContainsFunc(s.fellows, func(fellow *Service) bool { return fellow.owns(pod) })
}
