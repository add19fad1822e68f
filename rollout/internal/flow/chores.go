package flow

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/backend"
	"github.com/berth/berth/rollout/internal/observe"
)

// chore is a step for a whole service, which no component's plan has.
type chore struct {
	rollout.Step
	service   *observe.Service
	component berth.Component
	writes    []berth.Write
}

func release(s *observe.Service, name string, writes []berth.Write) *chore {
	return &chore{Step: rollout.Step{Action: rollout.ActionRelease, Revision: name}, service: s, writes: writes}
}

func wait(s *observe.Service, reason rollout.Reason, name string) *chore {
	return &chore{Step: rollout.Step{Action: rollout.ActionWait, Reason: reason, Revision: name}, service: s}
}

// findChore returns what comes before the chosen order, or after the last, or nil.
func findChore(services []*observe.Service, chosen backend.Order) *chore {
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
func clearWay(s *observe.Service) *chore {
	if revisions := s.Finalized(); len(revisions) > 0 {
		return release(s, revisions[0].Name(), backend.DropFinalizers(revisions))
	}
	for _, c := range s.Components {
		if strays := c.Strays(); len(strays) > 0 {
			return release(s, strays[0].Name(), backend.Delete(strays...))
		}
		if r := c.Rewound(); r != nil {
			next := wait(s, rollout.ReasonRoutePending, r.Name)
			next.Nudge, next.component, next.writes = true, c.Component(), backend.Rewind(c, r)
			return next
		}
		for _, r := range c.Revisions {
			if writes := backend.Wake(r); len(writes) > 0 {
				next := wait(s, rollout.ReasonStepPending, r.Name)
				next.Nudge, next.component, next.writes = true, c.Component(), writes
				return next
			}
		}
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
func dropComponents(s *observe.Service) (next *chore) {
	if len(s.Unwanted) > 0 {
		role := s.Unwanted[0]
		return &chore{rollout.Step{Action: rollout.ActionRemove, Revision: s.NameOf(role)}, s, role, backend.DropUnwanted(s)}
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
		next = &chore{Step: rollout.Step{Action: rollout.ActionRemove, Revision: s.NameOf(dropped.Role)}, service: s, writes: backend.Delete(dropped.Runners...)}
	}
	next.component = dropped.Role
	return next
}

// finish leaves the service as it is to end, once its components are done.
func finish(s *observe.Service) *chore {
	name, aborts := s.Desired.Name(), s.Policy.Aborts()
	untouched := aborts && (s.BehindRouter || s.Components[0].ByDeployment() && !s.HasRecord())
	if s.Live == nil || untouched {
		return nil
	}
	if slices.ContainsFunc(s.Components, func(c *observe.Component) bool { return !c.ServesLatest() }) {
		return wait(s, rollout.ReasonRoutePending, name)
	}
	if next := dropComponents(s); next != nil && !aborts {
		return next
	}
	if writes := backend.Settle(s); len(writes) > 0 {
		return release(s, name, writes)
	}
	if aborts || !s.AwaitsKServe() {
		return nil
	}
	next := wait(s, rollout.ReasonServicePending, name)
	if next.Cause = s.KServeCause(); next.Cause != nil && next.Cause.Final {
		next.Action, next.Reason = rollout.ActionBlocked, rollout.ReasonFailed
	}
	return next
}

// take makes the chore the turn's step. Past the policy's deadline it is blocked like any other.
func (d *Decision) take(next *chore) {
	s := next.service
	at := slices.IndexFunc(d.Orders, func(o backend.Order) bool { return o.Service == s })
	d.Chosen = backend.Order{Component: d.Orders[at].Component, Step: next.Step}
	if d.Orders[at].Action == rollout.ActionDone && s.HasRecord() {
		d.Orders[at] = d.Chosen
	}
	d.Step, d.Component, d.Writes = next.Step, next.component, next.writes
	if deadline := s.Policy.Deadline(); !deadline.IsZero() && s.Now.After(deadline) && !d.Step.Ends() {
		d.Step.Action, d.Step.Reason, d.Writes = rollout.ActionBlocked, cmp.Or(d.Step.Reason, rollout.ReasonStepPending), nil
	}
}
