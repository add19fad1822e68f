package driver

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/backend"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/observe"
)

type order = backend.Order

// lastCheckOnKServe is where it comes, since KServe takes the old revision out of the route at 100%.
const lastCheckOnKServe = 99

var checkTooLate = berth.Finding{
	Code: rollout.CodeCheckTooLate, Field: "Check", Message: "the outage deletes the old services, so the check comes when there is no way back",
	Cure: "give the rollout room for another pod, or update the service in place",
}

// gate keeps a rollout at each percent until the hold and the check have passed.
type gate struct {
	// moving has the components that this run has seen unfinished.
	moving map[string]bool
	// position is their traffic, and since is when that came into force.
	position        string
	since           time.Time
	passed, checked bool
}

func nameOf(o order) string { return o.Desired.Name() + "/" + o.Role }

// observe notes where the traffic is. It reports whether that is in force.
func (g *gate) observe(orders []order) (inForce bool) {
	position, inForce := "", true
	for _, o := range orders {
		if o.Action != rollout.ActionDone && o.Begun() && !o.IsAside() {
			slab.Put(&g.moving, nameOf(o), true)
		}
		// A Deployment's traffic has no stop on the way.
		if stage := o.Stage(); g.moving[nameOf(o)] && stage.NewPercent > 0 && (!o.ByDeployment() || o.State.RouteReady) {
			position, inForce = fmt.Sprint(position, nameOf(o), " ", stage.NewPercent, " "), inForce && (o.State.RouteReady || stage.Old == 0)
		}
	}
	if position != g.position {
		g.position, g.since, g.passed = position, time.Time{}, false
	}
	if inForce && g.since.IsZero() {
		g.since = time.Now()
	}
	return inForce
}

// decide returns the decision under a policy that stops for the last check, where one must, and the room allows it.
func (r *run) decide(v *view, call observe.Call, lists []runtime.Object) (err error) {
	if v.Decision, err = flow.Decide(call, lists); err != nil || v.backward {
		return err
	}
	r.gate.observe(v.Orders)
	v.outage = plansOutage(v.Orders)
	if v.outage && call.BehindRouter && v.Chosen.IsRaw() && r.Check != nil {
		v.Findings = append(v.Findings, checkTooLate)
	}
	state := &v.Chosen.State
	followsBySelf := state.FollowsLatest && v.Chosen.Written
	canStop := state.KServe && !call.BehindRouter && !v.outage && !followsBySelf && v.Chosen.Stage().Old > 0
	if !canStop || v.Step.Action == rollout.ActionDone || v.Step.Action == rollout.ActionBlocked || r.Check == nil && r.begun {
		return nil
	}
	call.Policy = call.Policy.PausedBy(lastCheckOnKServe)
	paused, err := flow.Decide(call, lists)
	if err != nil {
		return err
	}
	v.unheld = paused.Step.Action == rollout.ActionBlocked
	if !v.unheld && r.Check != nil && (paused.Step.Action != rollout.ActionPaused || !r.gate.passed) {
		v.Decision = paused
	}
	return nil
}

// plansOutage reports whether old pods that still serve are to be stopped first.
func plansOutage(orders []order) bool {
	return slices.ContainsFunc(orders, func(o order) bool {
		plan, _ := engine.Preview(o.Goal, o.State) // A block has the reason.
		return plan.Outage() && o.Stage().Old > 0
	})
}

// restrain withholds a step forward while the rollout is paused, holds, or has yet to be checked. A step that keeps it safe is always taken.
func (r *run) restrain(v *view) {
	if v.backward {
		return
	}
	g, wait := &r.gate, rollout.Step{Action: rollout.ActionWait, Revision: v.Chosen.Goal.Revision, Percent: v.Chosen.Stage().NewPercent}
	inForce, until := g.observe(v.Orders), g.since.Add(r.Hold)
	switch open := g.passed || g.position == "" || r.Hold == 0 && r.Check == nil; {
	case v.paused && v.Step.Action != rollout.ActionDone && (!r.begun || hasWayBack(v)):
		if r.progress.extend(time.Now()); advances(v) || !r.begun {
			wait.Action, v.halted = rollout.ActionPaused, true
			v.withhold(wait)
		}
		return
	case open:
		return
	case !inForce:
		wait.Reason = rollout.ReasonRoutePending
	case time.Now().Before(until):
		wait.Reason = rollout.ReasonHolding
		r.progress.extend(until)
		r.wakeBy(until)
	default:
		v.checkDue = r.Check != nil && (!g.checked || hasWayBack(v))
		if g.passed = !v.checkDue; g.passed && v.Step.Action == rollout.ActionPaused {
			// The pause may have been for the check alone.
			wait.Reason = rollout.ReasonStepPending
			r.sources.soon.send()
			break
		}
		return
	}
	if advances(v) {
		v.withhold(wait)
	}
}

func advances(v *view) bool {
	isNew := v.Step.Revision == v.Chosen.Goal.Revision
	switch v.Step.Action {
	case rollout.ActionWait, rollout.ActionBlocked:
		return false
	case rollout.ActionShift:
		return isNew
	case rollout.ActionScale:
		return !v.Chosen.Aside && slices.ContainsFunc(v.Chosen.State.Revisions, func(r engine.Revision) bool {
			return r.Name == v.Step.Revision && (isNew && v.Step.Pods > r.MinReplicas || !isNew && v.Step.Pods < r.MinReplicas)
		})
	}
	return true
}

func hasWayBack(v *view) bool {
	return slices.ContainsFunc(v.Orders, func(o order) bool {
		if o.ByPartition() {
			return o.State.WayBack
		}
		goal := o.Goal
		goal.Policy = goal.Policy.Reversed()
		step, err := engine.Next(goal, o.State)
		return err == nil && !o.ByDeployment() && o.Begun() && step.Reason != rollout.ReasonNoWayBack
	})
}
