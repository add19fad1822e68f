package rollout

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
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
func (m *move) assignRoles() Step {
	var target, oldest, newest, standby, earlier Revision
	serving := 0
	for _, r := range m.state.Revisions {
		switch {
		case r.Name == m.goal.Revision:
			target = r
		case r.Percent > 0:
			if newest = r; oldest.Name == "" {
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
	abort := m.goal.Policy.abort
	switch {
	case serving > 2:
		return Step{Action: ActionBlocked, Reason: ReasonTrafficSplit}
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
		return Step{Action: ActionBlocked, Reason: ReasonNoWayBack}
	}
	return Step{}
}

func (m *move) born() bool { return m.dest.Name != "" }

// finishing reports whether the destination has all the traffic, and the others are gone.
func (m *move) finishing() bool {
	return m.dest.Percent == 100 && !slices.ContainsFunc(m.state.Revisions, func(r Revision) bool { return r.Name != m.dest.Name && !gone(&r) })
}

func (m *move) pausedAt(percent int) bool {
	pause := m.goal.Policy.pauseAt
	return m.forward && pause.given && percent >= pause.value
}

func (m *move) transition(buffer limits) transition {
	policy := &m.goal.Policy
	old := &m.source
	if !m.forward {
		old = &m.dest
	}
	from, fewest := old.replicas(), max(m.goal.MinReplicas, 1)
	// During a pause the old revision keeps traffic, so it needs a pod's room even if it is at zero now.
	if policy.pauseAt.given && old.Percent > 0 && !old.Leaving {
		from = max(from, 1)
	}
	// Load that had scaled the old revision up will do the same to the new.
	wanted := fewest
	if old.autoscaled() {
		wanted = max(fewest, min(from, cmp.Or(m.goal.MaxReplicas, from)))
	}
	t := transition{from: from, to: wanted, maxStep: policy.maxStep.or(100), pauseAt: policy.pauseAt, hostRouted: m.state.HostRouted}
	if t.room.linear = policy.withStrategy(m.limits(buffer), max(from, wanted)); m.forward {
		t.room.nodes = m.nodes(&m.source, &m.dest, m.minReadyFor(from, wanted), wanted)
		// Room that may yet come is no reason to serve the load with fewer pods.
		if n := t.room.nodes; n != nil && n.MayBeMore != "" {
			n.minReady, n.replicas = m.minReadyFor(from, wanted), wanted
		}
	} else {
		t.room.linear.reverse()
	}
	t.to = max(fewest, min(wanted, t.room.mostNew(0, false)))
	t.minReady = max(1, m.minReadyFor(from, t.to))
	// Pods that only the load asked for are kept as far as there is room.
	if t.to > fewest && !policy.minReady.given {
		t.minReady = min(t.minReady, max(t.bestMinReady(), min(from, fewest)))
	}
	if !m.forward {
		m.turnBack(&t, fewest)
	}
	if n := t.room.nodes; n != nil {
		n.minReady, n.replicas = t.minReady, t.to
	}
	return t
}

// minReadyFor is the policy's, or else the default less the dip that the workload's own strategy allows.
func (m *move) minReadyFor(from, to int) int {
	policy, replicas := &m.goal.Policy, min(from, to)
	minReady := policy.minReadyFor(from, to)
	if m.goal.DeploymentStrategy == nil || policy.minReady.given || replicas == 0 {
		return minReady
	}
	_, unavailable, _ := workload.Fenceposts(m.goal.DeploymentStrategy, replicas) // The goal has been validated.
	return max(1, min(minReady, replicas-unavailable))
}

// turnBack makes the way back of the way out, whose minReady it keeps. Before a third revision it need go no further than that.
func (m *move) turnBack(t *transition, fewest int) {
	policy, replicas := &m.goal.Policy, max(t.from, 1)
	t.room.linear.reverse()
	t.pauseAt.value = 0
	if t.minReady = min(t.minReady, replicas); policy.abort {
		t.to = replicas
	} else {
		t.to = t.minReady
	}
	t.from = max(m.source.replicas(), t.minReady)
	if stopped := m.source.Leaving && m.source.Percent == 100; stopped {
		t.from = 0
	}
	// The nodes may have kept the way out from following the load.
	if t.room.nodes = m.nodes(&m.source, &m.dest, t.minReady, t.to); t.room.nodes != nil && m.dest.autoscaled() && !policy.minReady.given {
		t.minReady = min(t.minReady, max(t.bestMinReady(), fewest))
	}
}

func (m *move) limits(buffer limits) limits {
	old, fresh := m.cost(&m.source), m.cost(&m.dest)
	buffer = buffer.with(m.state.Capacity, SourceCapacity, old, fresh).with(m.state.Quota.Allowed, SourceQuota, old, fresh).sparing(m.state.KServe, m.goal.Cost)
	for i := range m.state.Scoped {
		quota := &m.state.Scoped[i]
		first := len(buffer)
		buffer = buffer.with(quota.Allowed, SourceQuota, old, fresh)
		buffer[first:].sparing(m.state.KServe && quota.Goal, m.goal.Cost)
		for j := first; j < len(buffer); j++ {
			if !m.inScope(&m.source, quota) {
				buffer[j].old = 0
			}
			if !m.inScope(&m.dest, quota) {
				buffer[j].new = 0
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
		need := podcost.Times(pods, costOf(m.cost(&m.dest), name))
		if spare {
			need += sparedOf(m.goal.Cost, name)
		}
		if need > 0 && need > podcost.ValueOf(name, free) {
			return false
		}
	}
	return true
}

// refuseObjects blocks a revision for whose objects, other than pods, the quota has no room.
func (m *move) refuseObjects(t *transition) Step {
	if len(m.goal.Objects) == 0 || m.goal.Revision != "" || m.goal.Policy.abort {
		return Step{}
	}
	refusal := &NoFitError{From: t.from, To: t.to}
	for _, l := range limits(nil).with(m.state.Quota.Free, SourceQuota, nil, m.goal.Objects) {
		if l.name != corev1.ResourcePods && l.new > l.have {
			refusal.Shortfalls = append(refusal.Shortfalls, l.short(l.new))
		}
	}
	if refusal.Shortfalls == nil {
		return Step{}
	}
	return Step{Action: ActionBlocked, Reason: ReasonNoRoom, NoFit: refusal}
}

// needsHold reports whether the traffic has to be moved by our writes. If KServe
// has no room for those, one new pod may take it all by itself.
func (m *move) needsHold(t *transition) bool {
	return !m.forward || !t.handsOver(t.minReady) || t.room.fits(1, 1, true)
}

func (m *move) keepsSpare(t *transition) bool {
	return m.dest.Percent < 100 && m.needsHold(t) && t.from > 0 && !m.outage(t)
}

// outage reports whether the source's pods must go before one of the destination can come.
func (m *move) outage(t *transition) bool {
	policy := &m.goal.Policy
	// After an outage there is no old pod to share the traffic with, so there can be no pause.
	allowed := policy.allowDowntime && (m.forward && !policy.pauseAt.given || m.dest.Earlier)
	return allowed && m.dest.Percent == 0 && t.from > 0 && t.endsFit() && !t.worksAt(1)
}

// startable reports whether a rollout that has not begun has a plan.
func (t *transition) startable() bool {
	return t.from == 0 && t.endsFit() || t.worksAt(t.minReady)
}
