package flow

import (
	"slices"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/platform"
)

// findChore returns what comes before the chosen order, or after the last, and the service that it is for. That is nil if there is none.
func findChore(services []*platform.Service, chosen platform.Order) (engine.Chore, *platform.Service) {
	for _, s := range services {
		if obstacle, found := s.Obstacle(); found {
			return obstacle.Remove(), s
		}
		// The old pods may need the room of a component that the rollout has added.
		if s.Policy.Aborts() && s.HasRecord() && s.Surplus().Name != "" {
			return s.Surplus().Remove(), s
		}
	}
	// A failure that has no way back is left as a plain update would leave it.
	givesUp := chosen.Reason == rollout.ReasonNoWayBack && chosen.Unasked && chosen.HasRecord()
	if chosen.Action != rollout.ActionDone && !givesUp {
		return engine.Chore{}, nil
	}
	for _, s := range services {
		if chore := s.Ending().Next(); chore.Step.Action != "" {
			return chore, s
		}
	}
	return engine.Chore{}, nil
}

// take makes a chore the turn's step. Past the policy's deadline it is blocked like any other.
func (d *Decision) take(chore engine.Chore, s *platform.Service) {
	at := slices.IndexFunc(d.Orders, func(o platform.Order) bool { return o.Service == s })
	d.Chosen = platform.Order{Component: d.Orders[at].Component, Step: chore.Step}
	if d.Orders[at].Action == rollout.ActionDone && s.HasRecord() {
		d.Orders[at] = d.Chosen
	}
	d.Step, d.Component, d.Writes = engine.ByDeadline(chore.Step, s.Policy, s.Now), chore.Component, nil
	if d.Step.Action != rollout.ActionBlocked {
		d.Writes = s.WritesFor(chore)
	}
}
