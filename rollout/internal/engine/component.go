package engine

import (
	"github.com/berth/berth/rollout"
)

// Component is one template of a rollout, with the step that it would take by itself.
type Component struct {
	Goal  *Goal
	State *State
	Step  rollout.Step
	// Service tells which components are of one service.
	Service int

	// Written says that its template is, and Begun that anything has been written for it.
	Written, Begun bool
	// InPlace says that a controller replaces its pods.
	InPlace bool
	// StartsWithSiblings says that one write starts all components of its service.
	StartsWithSiblings bool
	// Capped says that it has a ceiling only because another is rolling.
	Capped bool
	// IsNew says that it has no counterpart behind the host's router.
	IsNew bool
	// Destination is its new revision, once that exists, unless the service is not to end on it.
	Destination string
	// EndService are the revisions that can go only with their service.
	EndService []string
}

// Choice is the step that a rollout of several components takes.
type Choice struct {
	// Component is the index of the one that the step is for.
	Component int
	Step      rollout.Step
	// ForSibling marks a ceiling for the sake of another component.
	ForSibling bool
}

func own(all []Component, index int) Choice { return Choice{Component: index, Step: all[index].Step} }

func takes(action rollout.Action) func(Component) bool {
	return func(c Component) bool { return c.Step.Action == action }
}

// sides returns the new revision, and the old one that has most traffic, or else most ready pods. Either may be zero.
func (c *Component) sides() (old, fresh Revision) {
	for _, r := range c.State.Revisions {
		if r.Name == c.Goal.Revision {
			fresh = r
		} else if r.Percent > old.Percent || r.Percent == old.Percent && r.Ready > old.Ready {
			old = r
		}
	}
	return old, fresh
}
