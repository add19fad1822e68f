package engine

import (
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

func refused(t *planner.Transition) rollout.Step { return blockedBy(t.Refusal()) }

func blockedBy(r planner.Refusal) rollout.Step {
	noFit := &rollout.NoFitError{From: r.From, To: r.To, MinReady: r.MinReady, WorkingMinReady: r.WorkingMinReady, DowntimeWorks: r.DowntimeWorks}
	for _, s := range r.Shortfalls {
		noFit.Shortfalls = append(noFit.Shortfalls, rollout.Shortfall{Resource: s.Resource, Source: rollout.Source(s.Source), Need: s.Need, Have: s.Have, OldPods: s.OldPods, Limit: s.Limit})
	}
	return rollout.Step{Action: rollout.ActionBlocked, Reason: rollout.ReasonNoRoom, NoFit: noFit}
}
