package driver

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/flow"
)

// lastCheckOnKServe is where it comes, since KServe takes the old revision out of the route at 100%.
const lastCheckOnKServe = 99

var checkTooLate = berth.Finding{
	Code: rollout.CodeCheckTooLate, Field: "Check", Message: "the outage deletes the old services, so the check comes when there is no way back",
	Cure: "give the rollout room for another pod, or update the service in place",
}

// gate keeps a rollout at each percent until the hold and the check have passed.
type gate struct {
	hold   time.Duration
	checks bool

	// moving has the components that this run has seen unfinished.
	moving map[string]bool
	// position is their traffic, and since is when that came into force.
	position string
	since    time.Time
	// passed is for this position, and checked for any.
	passed, checked bool
}

func nameOf(o order) string { return o.Desired.Name() + "/" + o.Role }

// observe notes where the traffic is. It reports whether that is in force.
func (g *gate) observe(orders []order, now time.Time) (inForce bool) {
	position, inForce := "", true
	for _, o := range orders {
		if o.Action != rollout.ActionDone && o.Begun() && !o.Capped {
			slab.Put(&g.moving, nameOf(o), true)
		}
		stage := o.Stage()
		if g.moving[nameOf(o)] && stage.NewPercent > 0 && !o.InTransit {
			position = fmt.Sprint(position, nameOf(o), " ", stage.NewPercent, " ")
			inForce = inForce && (o.State.RouteReady || stage.Old == 0)
		}
	}
	if position != g.position {
		g.position, g.since, g.passed = position, time.Time{}, false
	}
	if inForce && g.since.IsZero() {
		g.since = now
	}
	return inForce
}

// decide gives the view the engine's decision, under a policy that stops for the last check, where one must and the room allows it.
func (g *gate) decide(v *view, seen observation, begun bool, now time.Time) (err error) {
	v.Decision, err = flow.Decide(seen.call, seen.lists)
	if err != nil || v.backward {
		return err
	}
	g.observe(v.Orders, now)
	v.outage = plansOutage(v.Orders)
	if v.outage && v.Chosen.OutageDeletes && g.checks {
		v.Findings = append(v.Findings, checkTooLate)
	}
	// Without a check, it matters only before the start whether there would be room to stop.
	if seen.call.BehindRouter || !needsLastStop(v) || !g.checks && begun {
		return nil
	}
	seen.call.Policy = seen.call.Policy.PausedBy(lastCheckOnKServe)
	stopping, err := flow.Decide(seen.call, seen.lists)
	if err != nil {
		return err
	}
	v.unchecked = stopping.Step.Action == rollout.ActionBlocked
	isPastStop := stopping.Step.Action == rollout.ActionPaused && g.passed
	if g.checks && !v.unchecked && !isPastStop {
		v.Decision = stopping
	}
	return nil
}

// needsLastStop reports whether the way back would end with the last shift, and the rollout can stop before that.
func needsLastStop(v *view) bool {
	state := &v.Chosen.State
	followsBySelf := state.FollowsLatest && v.Chosen.Written
	isOver := v.Step.Action == rollout.ActionDone || v.Step.Action == rollout.ActionBlocked
	return state.ShiftsByCanary && !v.outage && !followsBySelf && !isOver && v.Chosen.Stage().Old > 0
}

// plansOutage reports whether old pods that still serve are to be stopped first.
func plansOutage(orders []order) bool {
	return slices.ContainsFunc(orders, func(o order) bool {
		plan, _ := engine.Preview(o.Goal, o.State) // A block has the reason.
		return plan.Outage() && o.Stage().Old > 0
	})
}

// delay is time that a rollout spends at the gate. Either moment may be zero.
type delay struct {
	// until is the moment up to which the step's time does not run.
	until time.Time
	// lookAt is when the gate may open.
	lookAt time.Time
}

// restrain withholds a step forward while the rollout is paused, holds, or has yet to be checked. A step that keeps it safe is always taken.
func (g *gate) restrain(v *view, begun bool, now time.Time) (spent delay) {
	if v.backward {
		return delay{}
	}
	wait := rollout.Step{Action: rollout.ActionWait, Revision: v.Chosen.Goal.Revision, Percent: v.Chosen.Stage().NewPercent}
	inForce := g.observe(v.Orders, now)
	holdEnds := g.since.Add(g.hold)
	isOpen := g.passed || g.position == "" || g.hold == 0 && !g.checks
	switch {
	case v.paused && v.Step.Action != rollout.ActionDone && (!begun || hasWayBack(v)):
		if advances(v) || !begun {
			wait.Action, v.halted = rollout.ActionPaused, true
			v.withhold(wait)
		}
		return delay{until: now}
	case isOpen:
		return delay{}
	case !inForce:
		wait.Reason = rollout.ReasonRoutePending
	case now.Before(holdEnds):
		wait.Reason = rollout.ReasonHolding
		spent = delay{until: holdEnds, lookAt: holdEnds}
	default:
		v.checkDue = g.checks && (!g.checked || hasWayBack(v))
		g.passed = !v.checkDue
		if v.checkDue || v.Step.Action != rollout.ActionPaused {
			return delay{}
		}
		// The pause may have been for the check alone.
		wait.Reason = rollout.ReasonStepPending
		spent = delay{lookAt: now}
	}
	if advances(v) {
		v.withhold(wait)
	}
	return spent
}

func advances(v *view) bool {
	isNew := v.Step.Revision == v.Chosen.Goal.Revision
	switch v.Step.Action {
	case rollout.ActionWait, rollout.ActionBlocked:
		return false
	case rollout.ActionShift:
		return isNew && !v.Step.Evacuates
	case rollout.ActionScale:
		return !v.Chosen.ForSibling && slices.ContainsFunc(v.Chosen.State.Revisions, func(r engine.Revision) bool {
			return r.Name == v.Step.Revision && (isNew && v.Step.Pods > r.MinReplicas || !isNew && v.Step.Pods < r.MinReplicas)
		})
	}
	return true
}

func hasWayBack(v *view) bool {
	return slices.ContainsFunc(v.Orders, order.HasWayBack)
}
