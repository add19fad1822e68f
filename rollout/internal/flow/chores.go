package flow

import (
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/platform"
)

type chore = platform.Chore

func release(s *platform.Service, name string, writes []berth.Write) *chore {
	return &chore{Step: rollout.Step{Action: rollout.ActionRelease, Revision: name}, Service: s, Writes: writes}
}

func wait(s *platform.Service, reason rollout.Reason, name string) *chore {
	return &chore{Step: rollout.Step{Action: rollout.ActionWait, Reason: reason, Revision: name}, Service: s}
}

// findChore returns what comes before the chosen order, or after the last, or nil.
func findChore(services []*platform.Service, chosen platform.Order) *chore {
	for _, s := range services {
		if next := clearWay(s); next != nil {
			return next
		}
	}
	// A failure that has no way back is left as a plain update would leave it.
	givesUp := chosen.Reason == rollout.ReasonNoWayBack && chosen.Unasked && chosen.HasRecord()
	if chosen.Action != rollout.ActionDone && !givesUp {
		return nil
	}
	for _, s := range services {
		if next := finish(s); next != nil {
			return next
		}
	}
	return nil
}

// clearWay removes what would keep the components from their steps.
func clearWay(s *platform.Service) *chore {
	if next := s.Chore(); next != nil {
		return next
	}
	// The old pods may need the room of a component that the rollout has added.
	if s.Policy.Aborts() && s.HasRecord() {
		return dropComponents(s)
	}
	return nil
}

// ingressDelay is the time that KServe's ingress gets to leave a component that is no longer in the spec.
const ingressDelay = 5 * time.Second

// dropComponents takes a component that is not wanted out of the spec, and then deletes it, which KServe does not.
func dropComponents(s *platform.Service) (next *chore) {
	if len(s.Unwanted) > 0 {
		role := s.Unwanted[0]
		return &chore{Step: rollout.Step{Action: rollout.ActionRemove, Revision: s.NameOf(role)}, Service: s, Component: role, Writes: s.DropUnwanted()}
	}
	dropped, found := s.Dropped()
	if !found {
		return nil
	}
	switch age, known := s.SinceWrite(); {
	case len(dropped.Runners) == 0:
		next = wait(s, rollout.ReasonPodsExiting, s.NameOf(dropped.Role))
	case known && age < ingressDelay:
		next = wait(s, rollout.ReasonRoutePending, s.NameOf(dropped.Role))
	default:
		next = &chore{Step: rollout.Step{Action: rollout.ActionRemove, Revision: s.NameOf(dropped.Role)}, Service: s, Writes: platform.Delete(dropped.Runners...)}
	}
	next.Component = dropped.Role
	return next
}

// finish leaves the service as it is to end, once its components are done.
func finish(s *platform.Service) *chore {
	name, aborts := s.Desired.Name(), s.Policy.Aborts()
	untouched := aborts && (s.BehindRouter || s.Components[0].InPlace && !s.HasRecord())
	if s.Live == nil || untouched {
		return nil
	}
	if slices.ContainsFunc(s.Components, func(c *platform.Component) bool { return c.Steered }) {
		return wait(s, rollout.ReasonRoutePending, name)
	}
	if next := dropComponents(s); next != nil && !aborts {
		return next
	}
	if writes := s.Finish(); len(writes) > 0 {
		return release(s, name, writes)
	}
	if aborts || !s.AwaitsKServe() {
		return nil
	}
	next := wait(s, rollout.ReasonServicePending, name)
	next.Cause = s.KServeCause()
	if next.Cause != nil && next.Cause.Final {
		next.Action, next.Reason = rollout.ActionBlocked, rollout.ReasonFailed
	}
	return next
}

// take makes the chore the turn's step. Past the policy's deadline it is blocked like any other.
func (d *Decision) take(next *chore) {
	s := next.Service
	at := slices.IndexFunc(d.Orders, func(o platform.Order) bool { return o.Service == s })
	d.Chosen = platform.Order{Component: d.Orders[at].Component, Step: next.Step}
	if d.Orders[at].Action == rollout.ActionDone && s.HasRecord() {
		d.Orders[at] = d.Chosen
	}
	d.Step, d.Component, d.Writes = engine.ByDeadline(next.Step, s.Policy, s.Now), next.Component, next.Writes
	if d.Step.Action == rollout.ActionBlocked {
		d.Writes = nil
	}
}
