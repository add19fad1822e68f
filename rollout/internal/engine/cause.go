package engine

import (
	"cmp"
	"slices"

	"github.com/berth/berth/rollout"
)

// explained adds to a wait or a block what the cluster says of it.
func (m *move) explained(step rollout.Step) rollout.Step {
	switch step.Reason {
	case rollout.ReasonPodsStarting, rollout.ReasonStepPending:
		step.Cause = m.dest.Cause
	case rollout.ReasonQuotaPending:
		step.Cause = cmp.Or(m.dest.Cause, m.state.Stuck)
	case rollout.ReasonRoutePending:
		// Either revision can freeze the route.
		step.Cause = cmp.Or(m.dest.Cause, m.source.Cause)
	case rollout.ReasonNoRoom:
		step.Cause = cmp.Or(m.state.Stuck, m.dest.Cause)
		step.NoFit.Midway = step.NoFit.Midway || (m.destExists() || m.source.Staged || m.source.PeakReplicas > 0) &&
			slices.ContainsFunc(step.NoFit.Shortfalls, func(s rollout.Shortfall) bool { return s.Source == rollout.SourceNodes })
	}
	if step.Cause == m.dest.Cause && m.dest.Name != "" {
		return unlessFailed(step, m.dest.Name)
	}
	return step
}

// unlessFailed blocks a wait for a revision on which the cluster has given up.
func unlessFailed(step rollout.Step, revision string) rollout.Step {
	if step.Action == rollout.ActionWait && step.Cause != nil && step.Cause.Final {
		return rollout.Step{Action: rollout.ActionBlocked, Reason: rollout.ReasonFailed, Revision: revision, Cause: step.Cause}
	}
	return step
}

// withAwaitedPod names in a wait one of the pods that it is for.
func (m *move) withAwaitedPod(step rollout.Step) rollout.Step {
	at := slices.IndexFunc(m.state.Revisions, func(r Revision) bool { return r.Name == step.Revision })
	if step.Action != rollout.ActionWait || at < 0 {
		return step
	}
	var awaited Pod
	switch r := &m.state.Revisions[at]; step.Reason {
	case rollout.ReasonPodsStarting:
		awaited = r.StartingPod
	case rollout.ReasonPodsExiting:
		awaited = r.ExitingPod
	}
	step.AwaitedPod, step.AwaitedNode = awaited.Name, awaited.Node
	return step
}
