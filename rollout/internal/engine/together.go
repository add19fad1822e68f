package engine

import (
	"math"
	"slices"

	"github.com/berth/berth/rollout"
)

// NewPercentOf returns the traffic that a shift gives the new services.
func NewPercentOf(shift rollout.Step, goal *Goal) int {
	if shift.Revision == goal.Revision && shift.Revision != "" {
		return shift.Percent
	}
	return 100 - shift.Percent
}

// ChooseTogether picks the next step behind a router that sends newPercent to the new services. Each component moves its pods by itself,
// and the percent moves as far as all can take it. Where one component's step depends on the others', it is changed in the list.
func ChooseTogether(all []Component, newPercent int) Choice {
	aborts := all[0].Goal.Policy.Aborts()
	if aborts {
		withdrawNew(all, newPercent)
	} else {
		followRetreat(all, newPercent)
	}
	if chosen, found := reclaimRoom(all); found && !aborts && newPercent == 0 {
		return chosen
	}
	// The most urgent comes first.
	for _, matches := range []func(Component) bool{
		func(c Component) bool {
			return c.Step.Action == rollout.ActionBlocked && (c.Step.NoFit == nil || !c.Step.NoFit.Midway)
		},
		func(c Component) bool { return evacuates(c, all) },
		func(c Component) bool { return c.Step.Action == rollout.ActionScale || c.Step.Nudge },
		func(c Component) bool { return c.Step.Action == rollout.ActionCreate && canCreate(c, all) },
		func(c Component) bool { return c.Step.Action == rollout.ActionRemove && canRemove(c, all) },
		takes(rollout.ActionRelease),
		takes(rollout.ActionBlocked),
		func(c Component) bool { return c.Step.Action == rollout.ActionWait && c.Step.Cause != nil },
		takes(rollout.ActionWait),
		takes(rollout.ActionPaused),
	} {
		if at := slices.IndexFunc(all, matches); at >= 0 {
			return own(all, at)
		}
	}
	return own(all, shortestShift(all, newPercent))
}

// evacuates reports whether a component's step takes all traffic off pods that serve nothing, and every component has a ready pod to take it.
func evacuates(c Component, all []Component) bool {
	toNew := c.Step.Revision == c.Goal.Revision
	return c.Step.Evacuates && !slices.ContainsFunc(all, func(other Component) bool {
		old, fresh := other.sides()
		return toNew && fresh.Ready == 0 || !toNew && old.Ready == 0 && !other.IsNew
	})
}

// shortestShift returns the component whose shift moves least, or else the first.
func shortestShift(all []Component, newPercent int) (shortest int) {
	least := math.MaxInt
	for i, c := range all {
		change := NewPercentOf(c.Step, c.Goal) - newPercent
		if distance := max(change, -change); c.Step.Action == rollout.ActionShift && distance < least {
			shortest, least = i, distance
		}
	}
	return shortest
}

// canCreate reports whether all components of a service are ready to start, since one write creates them.
func canCreate(c Component, all []Component) bool {
	return !slices.ContainsFunc(all, func(other Component) bool {
		return other.Service == c.Service && !other.Written && other.Step.Action != rollout.ActionCreate
	})
}

// canRemove holds back the removal of a whole service until its other components are ready for that.
// It also goes after the services before it, whose last requests may still call it.
func canRemove(c Component, all []Component) bool {
	if c.Step.Outage || !slices.Contains(c.EndService, c.Step.Revision) {
		return true
	}
	return !slices.ContainsFunc(all, func(other Component) bool {
		reason := other.Step.Reason
		isOfSideThatStays := other.Goal.Policy.Aborts() == (other.Step.Revision != other.Goal.Revision)
		isUnready := reason == rollout.ReasonRoutePending || reason == rollout.ReasonPodsStarting && isOfSideThatStays
		return other.Service == c.Service && isUnready || other.Service < c.Service && reason == rollout.ReasonPodsExiting
	})
}

// reclaimRoom keeps each new revision at one pod while another lacks the room to begin. One that was born too large may have taken that room.
func reclaimRoom(all []Component) (_ Choice, found bool) {
	short := slices.IndexFunc(all, func(c Component) bool { return c.Step.Reason == rollout.ReasonNoRoom })
	if short < 0 {
		return Choice{}, false
	}
	for i, c := range all {
		switch _, fresh := c.sides(); {
		case i == short || fresh.Name == "" || fresh.Unmade:
		case fresh.MinReplicas > 1:
			return Choice{Component: i, Step: scale(&fresh, 1)}, true
		case fresh.MaxReplicas == 1 && fresh.live()+fresh.Terminating > 1:
			return Choice{Component: i, Step: rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsExiting, Revision: fresh.Name}}, true
		case c.Step.Action == rollout.ActionScale && c.Step.Revision == fresh.Name && c.Step.Pods > 1:
			return own(all, short), true
		}
	}
	return Choice{}, false
}

// allBack is the step of a component that has nothing against any shift back.
var allBack = rollout.Step{Action: rollout.ActionShift, FromRevision: "the new services", Revision: "the old services", Percent: 100}

// withdrawNew aborts the components that have nothing to go back to: they serve until the traffic has left, and then go.
func withdrawNew(all []Component, newPercent int) {
	for i, c := range all {
		if !c.IsNew || c.Step.Reason != rollout.ReasonNoWayBack {
			continue
		}
		step := rollout.Step{Action: rollout.ActionDone}
		for _, r := range c.State.Revisions {
			if !r.Leaving && !r.Unmade && c.State.RouteReady {
				step = rollout.Step{Action: rollout.ActionRemove, Revision: r.Name}
			} else if !r.Leaving || r.live()+r.Terminating > 0 {
				step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsExiting, Revision: r.Name}
			}
		}
		if newPercent > 0 {
			step = allBack
		}
		all[i].Step = step
	}
}

// followRetreat has the others regrow their old pods while one component's traffic must go back, since theirs goes with it.
func followRetreat(all []Component, newPercent int) {
	retreats := func(c Component) bool {
		old, fresh := c.sides()
		shiftsBack := c.Step.Action == rollout.ActionShift && NewPercentOf(c.Step, c.Goal) < newPercent
		return shiftsBack || fresh.Percent > 0 && fresh.Ready == 0 && old.Ready > 0
	}
	if !slices.ContainsFunc(all, retreats) {
		return
	}
	for i, c := range all {
		if retreats(c) {
			continue
		}
		goal := *c.Goal
		goal.Policy = goal.Policy.Reversed()
		back, _ := Next(goal, *c.State) // The way forward has checked them.
		if back.Reason == rollout.ReasonNoWayBack && c.IsNew {
			back = allBack
		}
		all[i].Step = back
	}
}
