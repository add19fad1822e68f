package room

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/rollout/internal/engine"
)

// Claim is the room that one component's pods will take in all. Those that are there count towards it,
// so it stays true as they come and go.
type Claim struct {
	Total     corev1.ResourceList
	namespace string
	selectors []map[string]string
	// cost and shape are those of a new pod.
	cost  corev1.ResourceList
	shape turnover.Shape
	// size is the pods that the cost is for.
	size int
	// dryRuns says that KServe still needs quota for one more.
	dryRuns bool
}

// Claims returns the least room with which the component can finish, and the most that it will use.
func (r *Room) Claims() (least, most Claim) {
	shape := turnover.ShapeOf(r.Parts[len(r.Parts)-1].ForNodes())
	least = Claim{namespace: r.Seen.Namespace, selectors: r.Selectors, cost: r.goal.Cost, shape: shape, size: 1}
	if r.Group != nil {
		least.size = r.Group.Size
	}
	hasAllTraffic := func(revision engine.Revision) bool {
		return revision.Name == r.goal.Revision && revision.Percent == 100
	}
	least.dryRuns = r.state.ShiftsByCanary && !slices.ContainsFunc(r.state.Revisions, hasAllTraffic)
	most = least
	least.Total, most.Total, _ = engine.Need(*r.goal, *r.state) // Next reports what is wrong.
	if r.mustSurge() {
		least.Total = podcost.Plus(least.Total, r.goal.Cost, 1)
		most.Total = podcost.Plus(most.Total, r.goal.Cost, 1)
	}
	return least, most
}

// ClaimAtEnd returns the room that the component keeps once it has finished.
func (r *Room) ClaimAtEnd() Claim {
	claim, _ := r.Claims()
	claim.Total, claim.dryRuns = podcost.Plus(nil, r.goal.Cost, r.goal.MinReplicas), false
	return claim
}

// mustSurge reports whether a controller is replacing the pods while it keeps all of them ready.
func (r *Room) mustSurge() bool {
	isUnderWay := r.InPlace && r.Written && !r.state.RouteReady && len(r.state.Revisions) > 0
	return isUnderWay && r.state.KeptReady >= r.state.Revisions[0].MinReplicas
}

// unused returns what the claim has of a resource beyond what so many pods take of it.
func (claim *Claim) unused(name corev1.ResourceName, pods, taken int64) int64 {
	if podcost.IsOfClaims(name) {
		taken = podcost.Times(int(pods)/max(claim.size, 1), podcost.ValueOf(name, claim.cost[name]))
	}
	return max(0, podcost.ValueOf(name, claim.Total[name])-taken)
}

// Yield takes away the room that another rollout has claimed and not yet taken.
func (r *Room) Yield(claim *Claim) {
	if claim.namespace == r.Seen.Namespace && len(r.Seen.Rules.Quotas) > 0 {
		r.takeFromQuotas(r.unusedQuota(claim), 1)
		if claim.dryRuns {
			reserve(&r.state.Quota.Allowed, claim.cost, 1)
		}
	}
	r.yieldNodes(claim)
}

// yieldWithin is Yield for a component of the same rollout, which shares the Capacity too.
func (r *Room) yieldWithin(claim *Claim) {
	if claim.namespace == r.Seen.Namespace {
		unused := r.unusedQuota(claim)
		reserve(&r.state.Capacity, unused, 1)
		r.takeFromQuotas(unused, 1)
	}
	r.yieldNodes(claim)
}

func (r *Room) unusedQuota(claim *Claim) corev1.ResourceList {
	var taken corev1.ResourceList
	for _, selector := range claim.selectors {
		for _, pod := range r.Seen.PodsWith(selector) {
			taken = podcost.Plus(taken, r.Seen.CostOf(pod), 1)
		}
	}
	rest := corev1.ResourceList{}
	for name := range claim.Total {
		rest[name] = podcost.QuantityOf(name, claim.unused(name, taken.Pods().Value(), podcost.ValueOf(name, taken[name])))
	}
	return rest
}

func (r *Room) yieldNodes(claim *Claim) {
	if r.Snapshot == nil {
		return
	}
	taken, groups := r.Snapshot.Requests(claim.namespace, claim.selectors), int64(0)
	for name := range claim.Total {
		if strings.HasPrefix(string(name), "limits.") {
			continue
		}
		if cost := podcost.ValueOf(name, claim.cost[name]); cost > 0 {
			rest := claim.unused(name, podcost.Find(taken, corev1.ResourcePods), podcost.Find(taken, name))
			groups = max(groups, (rest+cost-1)/cost)
		}
	}
	r.addRival(turnover.Rival{Shape: claim.shape, Pods: int(min(groups*int64(claim.size), check.MaxReplicas))})
}
