package engine

import (
	"slices"

	"github.com/berth/berth/rollout"
)

// ChooseInTurn picks the next step for the components of one service. They go one after another, and none begins
// unless all can finish. Those that are only capped are released last.
func ChooseInTurn(all []Component) Choice {
	if at := slices.IndexFunc(all, cutsNewborn); at >= 0 {
		return own(all, at)
	}
	rest := slices.Clone(all)
	var uncappings []Choice
	for i, c := range all {
		if c.Step.Reason == rollout.ReasonNoWayBack && c.Capped {
			c.Step = rollout.Step{Action: rollout.ActionRelease, Revision: c.Goal.Revision}
		}
		if onlyUncaps(c) {
			uncappings = append(uncappings, Choice{Component: i, Step: c.Step})
			rest[i].Step = rollout.Step{Action: rollout.ActionDone, Revision: c.Step.Revision}
		}
	}
	chosen := own(rest, whoseTurn(rest))
	if chosen.Step.Action == rollout.ActionDone && len(uncappings) > 0 {
		return uncappings[0]
	}
	return capSibling(chosen, all)
}

func whoseTurn(all []Component) int {
	first := func(matches func(Component) bool) int { return slices.IndexFunc(all, matches) }
	blocked := first(func(c Component) bool {
		return c.Step.Action == rollout.ActionBlocked && c.Step.Reason != rollout.ReasonNoWayBack
	})
	active := first(func(c Component) bool { return !c.Step.Ends() })
	paused := first(takes(rollout.ActionPaused))
	// A Deployment shrinks before its template changes, even if another's write is to change it.
	shrinking := first(func(c Component) bool { return c.InPlace && !c.Written && c.Step.Action != rollout.ActionCreate })

	startsAll := active >= 0 && all[active].Step.Action == rollout.ActionCreate && all[active].StartsWithSiblings
	isUnderWay := active >= 0 && all[active].Begun
	// A paused component keeps both its revisions, so a later one may have to wait for its room.
	awaitsPaused := paused >= 0 && paused < blocked && all[blocked].Step.Reason == rollout.ReasonNoRoom && !all[blocked].Begun
	switch {
	case awaitsPaused:
		return paused
	case blocked >= 0 && lostRoom(all[blocked]) && isUnderWay:
		return active // Finishing it may free the room.
	case blocked >= 0 && (!isUnderWay || blocked < active || startsAll):
		return blocked
	case startsAll && shrinking >= 0:
		return shrinking
	case active >= 0:
		return active
	case paused >= 0:
		return paused
	}
	return max(first(takes(rollout.ActionDone)), 0)
}

func lostRoom(c Component) bool { return c.Step.NoFit != nil && (c.Step.NoFit.Midway || c.Written) }

// cutsNewborn reports whether a component's step takes back what its new revision has asked for beyond the plan.
func cutsNewborn(c Component) bool {
	_, fresh := c.sides()
	isNewborn := c.Destination != "" && c.Step.Revision == c.Destination && fresh.Percent == 0
	return c.Step.Action == rollout.ActionScale && isNewborn && c.Step.Pods < fresh.MinReplicas
}

// onlyUncaps reports whether all that is left to do for a component is to lift its ceiling.
func onlyUncaps(c Component) bool {
	if c.Step.Action != rollout.ActionRelease {
		return false
	}
	if c.InPlace {
		return c.State.Revisions[0].MinReplicas >= c.Goal.MinReplicas
	}
	return c.Step.Revision == c.Goal.Revision && c.Capped
}

// capSibling returns the step that keeps another component from growing into the room of the chosen one, or else the chosen step.
func capSibling(chosen Choice, all []Component) Choice {
	needsRoom := slices.Contains([]rollout.Action{rollout.ActionScale, rollout.ActionCreate, rollout.ActionShift}, chosen.Step.Action)
	for i, c := range all {
		at := slices.IndexFunc(c.State.Revisions, func(r Revision) bool { return r.Percent == 100 && !r.Unmade && !r.Leaving })
		isRolling := c.Begun && c.Step.Action != rollout.ActionDone && !onlyUncaps(c)
		if i == chosen.Component || at < 0 || c.State.ScaledByOthers || isRolling {
			continue
		}
		r := c.State.Revisions[at]
		pods := max(r.live(), r.MinReplicas, 1)
		if r.MaxReplicas > 0 {
			pods = min(pods, r.MaxReplicas)
		}
		ceiling := ceilingOf(pods, r.OwnMaxReplicas)
		most := min(pods+c.State.Headroom, ceiling)
		mayOutgrow := r.MaxReplicas == 0 || r.MaxReplicas > most
		mustLower := needsRoom && mayOutgrow && (most < ceiling || c.Capped)
		mayRaise := c.Capped && chosen.Step.Action == rollout.ActionWait && pods == r.MaxReplicas && most > pods
		if mustLower || mayRaise {
			step := rollout.Step{Action: rollout.ActionScale, Revision: r.Name, Pods: r.MinReplicas, MaxPods: most}
			return Choice{Component: i, Step: step, ForSibling: true}
		}
	}
	return chosen
}
