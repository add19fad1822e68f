package engine

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// move is a rollout seen as traffic going from one revision to another. Going
// forward, aborting, and backing out of a second revision to make way for a third
// differ only in which revision is the source and which the destination. A role that
// nobody has is the zero Revision.
type move struct {
	goal         Goal
	state        State
	source, dest Revision
	forward      bool
}

// assignRoles chooses the source and the destination. It returns a step only if there is no move to make.
func (m *move) assignRoles() rollout.Step {
	// Beside the goal's own, oldest and newest have traffic, standby has the most ready pods without any, and earlier is the way back.
	var target, oldest, newest, standby, earlier Revision
	serving := 0
	for _, r := range m.state.Revisions {
		switch {
		case r.Name == m.goal.Revision:
			target = r
		case r.Percent > 0:
			newest = r
			if oldest.Name == "" {
				oldest = r
			}
		case r.Ready > standby.Ready:
			standby = r
		}
		if r.Earlier {
			earlier = r
		}
		serving += min(r.Percent, 1)
	}
	abort := m.goal.Policy.Aborts()
	switch {
	case serving > 2:
		return rollout.Step{Action: rollout.ActionBlocked, Reason: rollout.ReasonTrafficSplit}
	// An unfinished rollout goes back before the next begins.
	case oldest.Name != newest.Name:
		m.source, m.dest = newest, oldest
	case !abort && target.Percent == 100:
		m.source, m.dest, m.forward = standby, target, true
	case !abort:
		m.source, m.dest, m.forward = oldest, target, true
	// A deleted revision may still have the route.
	case oldest.Name != "" && (!oldest.Leaving || target.Name == ""):
		m.source, m.dest = target, oldest
	case earlier.Name != "" && target.Percent == 100:
		m.source, m.dest = target, earlier
	case standby.Routed && !standby.Leaving && target.Percent == 100:
		m.source, m.dest = target, standby
	default:
		return rollout.Step{Action: rollout.ActionBlocked, Reason: rollout.ReasonNoWayBack}
	}
	return rollout.Step{}
}

func (m *move) destExists() bool { return m.dest.Name != "" }

// finishing reports whether the destination has all the traffic, and the others are gone.
func (m *move) finishing() bool {
	return m.dest.Percent == 100 && !slices.ContainsFunc(m.state.Revisions, func(r Revision) bool { return r.Name != m.dest.Name && !gone(&r) })
}

func (m *move) pausedAt(percent int) bool {
	pause := pauseOf(&m.goal.Policy)
	return m.forward && pause.Given && percent >= pause.Value
}

// transition states the move as the planner takes it: from so many pods to so many, keeping so many ready, within this room.
func (m *move) transition(buffer planner.Limits) planner.Transition {
	policy := &m.goal.Policy
	old := &m.source
	if !m.forward {
		old = &m.dest
	}
	from, fewest := old.replicas(), max(m.goal.MinReplicas, 1)
	// During a pause the old revision keeps traffic, so it needs a pod's room even if it is at zero now.
	if pauseOf(policy).Given && old.Percent > 0 && !old.Leaving {
		from = max(from, 1)
	}
	// Load that had scaled the old revision up will do the same to the new.
	wanted := fewest
	if old.autoscaled() {
		wanted = max(fewest, min(from, cmp.Or(m.goal.MaxReplicas, from)))
	}
	t := planner.Transition{From: from, To: wanted, MaxStep: policy.MaxStep(), PauseAt: pauseOf(policy), HostRouted: m.state.HostRouted}
	t.Room.Linear = m.limits(buffer)
	if forbidsSurge(policy) {
		t.Room.Linear = t.Room.Linear.WithPods(max(from, wanted), planner.SourceStrategy)
	}
	if m.forward {
		t.Room.Nodes = m.nodes(&m.source, &m.dest, m.minReadyFor(from, wanted), wanted)
		// Room that may yet come is no reason to serve the load with fewer pods.
		if n := t.Room.Nodes; n != nil && n.MayBeLarger() {
			n.MinReady, n.Replicas = m.minReadyFor(from, wanted), wanted
		}
	} else {
		t.Room.Linear.Reverse()
	}
	t.To = max(fewest, min(wanted, t.Room.MostNew(0, false)))
	t.MinReady = max(1, m.minReadyFor(from, t.To))
	// Pods that only the load asked for, and those that were not ready, are kept only as far as there is room.
	needed := m.readyAtStart(old)
	if t.To > fewest && !minReadyOf(policy).Given {
		needed = min(needed, from, fewest)
	}
	if m.mayDipFreely() {
		needed = min(needed, 1)
	}
	if needed < t.MinReady {
		if n := t.Room.Nodes; n != nil && policy.AllowsDowntime() {
			n.MinReady, n.Replicas = t.MinReady, t.To
		}
		t.MinReady = min(t.MinReady, max(t.BestMinReady(), needed, 1))
	}
	if !m.forward {
		m.turnBack(&t, fewest)
	}
	if n := t.Room.Nodes; n != nil {
		n.MinReady, n.Replicas = t.MinReady, t.To
	}
	return t
}

// minReadyFor is the policy's, or else the default less the dip that the workload's own strategy allows.
func (m *move) minReadyFor(from, to int) int {
	policy, replicas := &m.goal.Policy, min(from, to)
	minReady := minReadyBetween(policy, from, to)
	if m.goal.DeploymentStrategy == nil || minReadyOf(policy).Given || replicas == 0 {
		return minReady
	}
	_, unavailable, _ := workload.Fenceposts(m.goal.DeploymentStrategy, replicas) // The goal has been validated.
	return max(1, min(minReady, replicas-unavailable))
}

// turnBack makes the way back of the way out, whose minReady it keeps. Before a third revision it need go no further than that.
func (m *move) turnBack(t *planner.Transition, fewest int) {
	policy, replicas := &m.goal.Policy, max(t.From, 1)
	t.Room.Linear.Reverse()
	t.PauseAt.Value = 0
	t.MinReady = min(t.MinReady, replicas)
	if policy.Aborts() {
		t.To = replicas
	} else {
		t.To = t.MinReady
	}
	t.From = max(m.source.replicas(), t.MinReady)
	if stopped := m.source.Leaving && m.source.Percent == 100; stopped {
		t.From = 0
	}
	// The nodes may have kept the way out from following the load.
	t.Room.Nodes = m.nodes(&m.source, &m.dest, t.MinReady, t.To)
	switch {
	case t.Room.Nodes == nil:
	case m.mayDipFreely():
		t.MinReady = min(t.MinReady, max(t.BestMinReady(), 1))
	case m.dest.autoscaled() && !minReadyOf(policy).Given:
		t.MinReady = min(t.MinReady, max(t.BestMinReady(), fewest))
	}
}

func (m *move) limits(buffer planner.Limits) planner.Limits {
	old, fresh := m.cost(&m.source), m.cost(&m.dest)
	buffer = buffer.With(m.state.Capacity, planner.SourceCapacity, old, fresh)
	buffer = buffer.With(m.state.Quota.Allowed, planner.SourceQuota, old, fresh)
	buffer = buffer.Sparing(m.state.ShiftsByCanary, m.goal.Cost)
	for i := range m.state.Scoped {
		quota := &m.state.Scoped[i]
		first := len(buffer)
		buffer = buffer.With(quota.Allowed, planner.SourceQuota, old, fresh)
		buffer[first:].Sparing(m.state.ShiftsByCanary && quota.Goal, m.goal.Cost)
		for j := first; j < len(buffer); j++ {
			if !m.inScope(&m.source, quota) {
				buffer[j].Old = 0
			}
			if !m.inScope(&m.dest, quota) {
				buffer[j].New = 0
			}
		}
	}
	return buffer
}

func (m *move) inScope(r *Revision, quota *ScopedQuota) bool {
	return r.Name == m.goal.Revision && quota.Goal || slices.Contains(quota.Revisions, r.Name)
}

func (m *move) cost(r *Revision) corev1.ResourceList {
	if r.Cost == nil {
		return m.goal.Cost
	}
	return r.Cost
}

// quotaFits reports whether the quota, as it counts right now, admits so many more destination pods.
func (m *move) quotaFits(pods int, spare bool) bool {
	for i := range m.state.Scoped {
		if quota := &m.state.Scoped[i]; m.inScope(&m.dest, quota) && !m.admits(quota.Free, pods, spare && quota.Goal) {
			return false
		}
	}
	return m.admits(m.state.Quota.Free, pods, spare)
}

func (m *move) admits(quota corev1.ResourceList, pods int, spare bool) bool {
	for key, free := range quota {
		name := podcost.PlainName(key)
		need := podcost.Times(pods, planner.CostOf(m.cost(&m.dest), name))
		if spare {
			need += planner.SparedOf(m.goal.Cost, name)
		}
		if need > 0 && need > podcost.ValueOf(name, free) {
			return false
		}
	}
	return true
}

// refuseObjectQuota blocks a revision for whose objects, other than pods, the quota has no room.
func (m *move) refuseObjectQuota(t *planner.Transition) rollout.Step {
	if m.goal.Revision != "" || m.goal.Policy.Aborts() {
		return rollout.Step{}
	}
	return m.refuseObjects(t)
}

func (m *move) refuseObjects(t *planner.Transition) rollout.Step {
	if len(m.goal.Objects) == 0 {
		return rollout.Step{}
	}
	refusal := planner.Refusal{From: t.From, To: t.To}
	for _, l := range planner.Limits(nil).With(m.state.Quota.Free, planner.SourceQuota, nil, m.goal.Objects) {
		if l.Name != corev1.ResourcePods && l.New > l.Have {
			refusal.Shortfalls = append(refusal.Shortfalls, l.Short(l.New))
		}
	}
	if refusal.Shortfalls == nil {
		return rollout.Step{}
	}
	return blockedBy(refusal)
}

// needsHold reports whether the traffic has to be moved by our writes. If KServe
// has no room for those, one new pod may take it all by itself.
func (m *move) needsHold(t *planner.Transition) bool {
	return !m.forward || !t.HandsOver(t.MinReady) || t.Room.Fits(1, 1, true)
}

func (m *move) keepsSpare(t *planner.Transition) bool {
	return m.dest.Percent < 100 && m.needsHold(t) && t.From > 0 && !m.outage(t)
}

// outage reports whether the source's pods must go before one of the destination can come.
func (m *move) outage(t *planner.Transition) bool {
	policy := &m.goal.Policy
	// After an outage there is no old pod to share the traffic with, so there can be no pause.
	allowed := policy.AllowsDowntime() && (m.forward && !pauseOf(policy).Given || m.dest.Earlier)
	// The verdict that began an outage ends with it, and the old pods must not come back for another try.
	hasBegun := m.forward && m.source.Leaving && m.source.Percent == 100 && m.destExists()
	return m.dest.Percent == 0 && t.From > 0 && t.EndsFit() && (allowed && (hasBegun || !t.WorksAt(1)) || m.stopsDead(t))
}
