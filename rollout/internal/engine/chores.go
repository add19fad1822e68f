package engine

import (
	"github.com/berth/berth"
	"github.com/berth/berth/rollout"
)

// Task is work on a whole service, which no component's plan has.
type Task string

// The tasks. A chore that only waits has none.
const (
	TaskDropFinalizers Task = "drop-finalizers"
	TaskDeleteStrays   Task = "delete-strays"
	TaskRewind         Task = "rewind"
	TaskDelist         Task = "delist"
	TaskWake           Task = "wake"
	TaskDropComponents Task = "drop-components"
	TaskDeleteDropped  Task = "delete-dropped"
	TaskSettle         Task = "settle"
)

// Chore is a step for a whole service. The zero value is none.
type Chore struct {
	Step      rollout.Step
	Task      Task
	Component berth.Component
}

// Obstacle is something that keeps a component from its steps.
type Obstacle struct {
	// Task removes it from the named object.
	Task      Task
	Name      string
	Component berth.Component
}

// Surplus is a component that the service is not to end with. The zero value is none.
type Surplus struct {
	Name      string
	Component berth.Component
	// InSpec says that the live service still has it, and Running that its Knative Service or its Deployment is not deleted.
	InSpec, Running bool
	// MayBeRouted says that it has left the spec only just now.
	MayBeRouted bool
}

// Ending is what is left to do for a service whose components are done.
type Ending struct {
	Name   string
	Aborts bool
	// Steered says that some traffic is not yet where the platform would send it by itself.
	Steered bool
	Surplus Surplus
	// Unsettled says that the object is not yet as it is to end, or that its way back is still kept.
	Unsettled bool
	// Unready says that its controller has yet to call it ready, for the Cause if it gives one.
	Unready bool
	Cause   *rollout.Cause
}

// Remove returns the chore that takes an obstacle away.
func (o Obstacle) Remove() Chore {
	step := Release(o.Name)
	switch o.Task {
	case TaskRewind, TaskDelist:
		step.Action, step.Reason, step.Nudge = rollout.ActionWait, rollout.ReasonRoutePending, true
	case TaskWake:
		step.Action, step.Reason, step.Nudge = rollout.ActionWait, rollout.ReasonStepPending, true
	}
	return Chore{step, o.Task, o.Component}
}

// Remove takes a component out of the spec, and then deletes it, which KServe does not.
func (s Surplus) Remove() Chore {
	removal := rollout.Step{Action: rollout.ActionRemove, Revision: s.Name}
	switch {
	case s.Name == "":
		return Chore{}
	case s.InSpec:
		return Chore{removal, TaskDropComponents, s.Component}
	case !s.Running:
		return Chore{Step: waitFor(rollout.ReasonPodsExiting, s.Name), Component: s.Component}
	case s.MayBeRouted:
		return Chore{Step: waitFor(rollout.ReasonRoutePending, s.Name), Component: s.Component}
	}
	return Chore{removal, TaskDeleteDropped, s.Component}
}

// Next returns the next chore that leaves the service as it is to end.
func (e Ending) Next() Chore {
	switch {
	case e.Steered:
		return Chore{Step: waitFor(rollout.ReasonRoutePending, e.Name)}
	case e.Surplus.Name != "" && !e.Aborts:
		return e.Surplus.Remove()
	case e.Unsettled:
		return Chore{Step: Release(e.Name), Task: TaskSettle}
	case e.Unready && !e.Aborts:
		waiting := waitFor(rollout.ReasonServicePending, e.Name)
		waiting.Cause = e.Cause
		return Chore{Step: unlessFailed(waiting, e.Name)}
	}
	return Chore{}
}

// Release returns the step that undoes what a rollout has left on an object.
func Release(name string) rollout.Step {
	return rollout.Step{Action: rollout.ActionRelease, Revision: name}
}

func waitFor(reason rollout.Reason, name string) rollout.Step {
	return rollout.Step{Action: rollout.ActionWait, Reason: reason, Revision: name}
}
