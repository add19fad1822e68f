package flow

import (
	"slices"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/platform"
)

// percentOf returns the traffic that a shift gives the new services.
func percentOf(o platform.Order) int {
	if o.Revision == o.Goal.Revision && o.Revision != "" {
		return o.Percent
	}
	return 100 - o.Percent
}

// chooseTogether picks the next order behind a router. Each component moves its pods by itself, and the percent moves as far as all can take it.
func chooseTogether(orders []platform.Order) platform.Order {
	if orders[0].Policy.Aborts() {
		withdrawNew(orders)
	} else {
		followRetreat(orders)
	}
	if order, found := reclaimRoom(orders); found {
		return order
	}
	// The most urgent comes first.
	for _, matches := range []func(platform.Order) bool{
		func(o platform.Order) bool {
			return o.Action == rollout.ActionBlocked && (o.NoFit == nil || !o.NoFit.Midway)
		},
		func(o platform.Order) bool { return o.Action == rollout.ActionScale || o.Nudge },
		func(o platform.Order) bool { return o.Action == rollout.ActionCreate && canCreate(o, orders) },
		func(o platform.Order) bool { return o.Action == rollout.ActionRemove && canRemove(o, orders) },
		is(rollout.ActionRelease),
		is(rollout.ActionBlocked),
		func(o platform.Order) bool { return o.Action == rollout.ActionWait && o.Cause != nil },
		is(rollout.ActionWait),
		is(rollout.ActionPaused),
	} {
		if at := slices.IndexFunc(orders, matches); at >= 0 {
			return orders[at]
		}
	}
	shifts := slices.DeleteFunc(slices.Clone(orders), func(o platform.Order) bool { return o.Action != rollout.ActionShift })
	if len(shifts) == 0 {
		return orders[0]
	}
	distance := func(o platform.Order) int { return max(percentOf(o)-o.NewPercent, o.NewPercent-percentOf(o)) }
	return slices.MinFunc(shifts, func(a, b platform.Order) int { return distance(a) - distance(b) })
}

// canCreate reports whether all components of the order's service are ready to start, since one write creates them.
func canCreate(o platform.Order, orders []platform.Order) bool {
	return !slices.ContainsFunc(orders, func(other platform.Order) bool {
		return other.Service == o.Service && !other.Written && other.Action != rollout.ActionCreate
	})
}

// canRemove holds back the removal of a whole service until its other components are ready for that.
// It also goes after the services before it, whose last requests may still call it.
func canRemove(o platform.Order, orders []platform.Order) bool {
	if o.Outage || !slices.Contains(o.EndService, o.Revision) {
		return true
	}
	isEarlier := true
	for _, other := range orders {
		isSibling := other.Service == o.Service
		isEarlier = isEarlier && !isSibling
		isOfSideThatStays := other.Policy.Aborts() == (other.Revision != other.Goal.Revision)
		isUnready := other.Reason == rollout.ReasonRoutePending || other.Reason == rollout.ReasonPodsStarting && isOfSideThatStays
		if isSibling && isUnready || isEarlier && other.Reason == rollout.ReasonPodsExiting {
			return false
		}
	}
	return true
}

// reclaimRoom keeps each new revision at one pod while another lacks the room to begin. One that was born too large may have taken that room.
func reclaimRoom(orders []platform.Order) (_ platform.Order, found bool) {
	short := slices.IndexFunc(orders, func(o platform.Order) bool { return o.Reason == rollout.ReasonNoRoom })
	if short < 0 || orders[0].NewPercent > 0 || orders[0].Policy.Aborts() {
		return platform.Order{}, false
	}
	for i, o := range orders {
		switch _, fresh := o.Sides(); {
		case i == short || fresh.Name == "" || fresh.Unmade:
		case fresh.MinReplicas > 1:
			o.Step = rollout.Step{Action: rollout.ActionScale, Revision: fresh.Name, Pods: 1}
			return o, true
		case fresh.MaxReplicas == 1 && fresh.Ready+fresh.Starting+fresh.Terminating > 1:
			o.Step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsExiting, Revision: fresh.Name}
			return o, true
		case o.Action == rollout.ActionScale && o.Revision == fresh.Name && o.Pods > 1:
			return orders[short], true
		}
	}
	return platform.Order{}, false
}

// allBack is the step of a component that has nothing against any shift back.
var allBack = rollout.Step{Action: rollout.ActionShift, FromRevision: "the new services", Revision: "the old services", Percent: 100}

// withdrawNew aborts the components that have nothing to go back to: they serve until the traffic has left, and then go.
func withdrawNew(orders []platform.Order) {
	for i, o := range orders {
		if !o.IsNew() || o.Reason != rollout.ReasonNoWayBack {
			continue
		}
		step := rollout.Step{Action: rollout.ActionDone}
		for _, r := range o.State.Revisions {
			if !r.Leaving && !r.Unmade && o.State.RouteReady {
				step = rollout.Step{Action: rollout.ActionRemove, Revision: r.Name}
			} else if !r.Leaving || r.Ready+r.Starting+r.Terminating > 0 {
				step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsExiting, Revision: r.Name}
			}
		}
		orders[i].Step = step
		if o.NewPercent > 0 {
			orders[i].Step = allBack
		}
	}
}

// followRetreat has the others regrow their old pods while one component's traffic must go back, since theirs goes with it.
func followRetreat(orders []platform.Order) {
	retreats := func(o platform.Order) bool {
		old, fresh := o.Sides()
		return o.Action == rollout.ActionShift && percentOf(o) < o.NewPercent || fresh.Percent > 0 && fresh.Ready == 0 && old.Ready > 0
	}
	if !slices.ContainsFunc(orders, retreats) {
		return
	}
	for i, o := range orders {
		if retreats(o) {
			continue
		}
		goal := o.Goal
		goal.Policy = goal.Policy.Reversed()
		back, _ := engine.Next(goal, o.State) // The way forward has checked them.
		orders[i].Step = back
		if back.Reason == rollout.ReasonNoWayBack && o.IsNew() {
			orders[i].Step = allBack
		}
	}
}
