package driver

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// progress keeps a run's deadline, and tells the host how far it is.
type progress struct {
	timeout  time.Duration
	deadline time.Time
	// reached has a digest of each step so far. Only a new one moves the deadline, so a rollout that goes in circles ends too.
	reached map[string]bool
	// recent has the last of those.
	recent []string
	plans  map[string]rollout.Plan

	onEvent func(Event)
	last    Event
	told    map[berth.Finding]bool
}

func newProgress(timeout time.Duration, onEvent func(Event), now time.Time) progress {
	return progress{timeout: timeout, deadline: now.Add(timeout), reached: map[string]bool{}, onEvent: onEvent, told: map[berth.Finding]bool{}}
}

// allow makes a step's time this long, if it is shorter.
func (p *progress) allow(timeout time.Duration) {
	if timeout > p.timeout {
		p.deadline, p.timeout = p.deadline.Add(timeout-p.timeout), timeout
	}
}

// extend gives the run a step's time from a moment on.
func (p *progress) extend(from time.Time) {
	if deadline := from.Add(p.timeout); deadline.After(p.deadline) {
		p.deadline = deadline
	}
}

func (p *progress) isLate(now time.Time) bool { return now.After(p.deadline) }

// hasTold reports whether there has been an event.
func (p *progress) hasTold() bool { return p.last.Step.Action != "" }

// enforce blocks a step that is past the deadline. Until then, those who took the room midway may give it back.
func (p *progress) enforce(v *view, now time.Time) {
	step := v.Step
	makesWay := step.Nudge && step.DeploymentStrategy != nil
	current := record.Digest(fmt.Sprintln(nameOf(v.Chosen), step.Revision, step.Action, step.Pods, v.Chosen.Stage().NewPercent, v.backward, makesWay))
	if !p.reached[current] {
		p.reached[current], p.recent = true, remember(p.recent, current)
		p.extend(now)
	}
	if !p.isLate(now) {
		v.patient = step.Action == rollout.ActionBlocked && step.NoFit != nil && step.NoFit.Midway
	} else if !step.Ends() && !v.checkDue {
		step.Action, step.Reason = rollout.ActionBlocked, cmp.Or(step.Reason, rollout.ReasonStepPending)
		v.withhold(step)
	}
}

func (p *progress) eventOf(v *view) Event {
	now := v.Chosen.Stage()
	event := Event{Step: v.Step, Service: v.Service, Component: v.Component, OldPods: now.Old, NewPods: now.New, NewPercent: now.NewPercent, GoingBack: v.backward}
	event.InPlace = v.Chosen.InPlace
	for _, o := range v.Orders {
		// Once it has begun the count of stages stays, unless load adds old pods.
		known, isKnown := p.plans[nameOf(o)]
		if plan, err := engine.Preview(o.Goal, o.State); err == nil && (!isKnown || !o.Begun() || plan.Stage(0).Old > known.Stage(0).Old) {
			slab.Put(&p.plans, nameOf(o), plan)
		}
		stages := p.plans[nameOf(o)].Stages()
		event.Stage, event.Stages = event.Stage+stagesReached(o, stages), event.Stages+len(stages)
	}
	return event
}

func stagesReached(o order, stages []rollout.Stage) int {
	now, reached := o.Stage(), len(stages)
	for ; reached > 0 && (o.Action != rollout.ActionDone || o.Policy.Aborts()); reached-- {
		if s := stages[reached-1]; o.Begun() && now.New >= s.New && now.Old <= s.Old && (now.NewPercent >= s.NewPercent || o.InPlace) {
			break
		}
	}
	return reached
}

// kindOf returns a finding without the numbers that change from look to look.
func kindOf(f berth.Finding) berth.Finding {
	if f.Code == rollout.CodeRoomUncertain {
		f.Message = ""
	}
	return f
}

func (p *progress) hasNews(findings berth.Findings) bool {
	return slices.ContainsFunc(findings, func(f berth.Finding) bool { return !p.told[kindOf(f)] })
}

// tell passes an event on if it differs from the last, with the findings that are new.
func (p *progress) tell(event Event, findings berth.Findings) {
	changed := event.String() != p.last.String()
	p.last = event
	for _, f := range findings {
		if !p.told[kindOf(f)] {
			p.told[kindOf(f)], event.Findings = true, append(event.Findings, f)
		}
	}
	if p.onEvent != nil && (changed || event.Findings != nil) {
		p.onEvent(event)
	}
}
