package room

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// Sharing is how the components of a rollout move.
type Sharing struct {
	// Together says that they move at the same time, as behind a router.
	Together bool
	// Shifting says that some traffic has yet to move.
	Shifting bool
}

// Share divides the room among the components of a rollout. If they move together, each leaves the later
// ones what they need at least, and the earlier ones all that they will use. What none wants is headroom for all.
func Share(all []*Room, how Sharing) {
	if len(all) == 1 {
		return
	}
	claims := make([]Claim, len(all))
	if how.Together {
		for i, r := range all {
			claims[i], _ = r.Claims()
		}
	}
	unshared := make([]*Room, len(all))
	for i, r := range all {
		unshared[i] = r.clone()
		for j := range claims {
			if how.Together && j != i {
				r.yieldWithin(&claims[j])
			}
		}
		if how.Together && how.Shifting {
			r.spareForDryRuns(all)
		}
		_, claims[i] = r.Claims()
	}
	for i, r := range all {
		for j := range claims {
			unshared[i].yieldWithin(&claims[j])
		}
		r.state.Headroom = min(r.state.Headroom, unshared[i].freePods()/len(all))
	}
}

// clone returns a room with a state of its own.
func (r *Room) clone() *Room {
	other, state := *r, *r.state
	state.Scoped = slices.Clone(state.Scoped)
	other.state, other.rivals = &state, slices.Clone(r.rivals)
	return &other
}

// spareForDryRuns keeps quota for the largest pod that KServe dry-runs for any component. The plan keeps that for its own.
func (r *Room) spareForDryRuns(all []*Room) {
	more := corev1.ResourceList{}
	for _, other := range all {
		for name, amount := range other.goal.Cost {
			value := podcost.ValueOf(name, amount)
			if r.state.ShiftsByCanary {
				value -= podcost.ValueOf(name, r.goal.Cost[name])
			}
			if other.state.ShiftsByCanary && !podcost.IsOfClaims(name) && value > podcost.ValueOf(name, more[name]) {
				more[name] = podcost.QuantityOf(name, value)
			}
		}
	}
	reserve(&r.state.Quota.Allowed, more, 1)
}

// freePods returns how many more new pods fit now.
func (r *Room) freePods() int {
	limits, _ := engine.Survey(*r.goal, *r.state) // Next reports what is wrong.
	fitting := check.MaxReplicas
	for _, limit := range limits {
		canGrow := limit.Source == rollout.SourceNodes && r.CanGrow()
		if !canGrow {
			fitting = min(fitting, limit.Now)
		}
	}
	return max(0, fitting-len(r.PodsOf[r.goal.Revision]))
}
