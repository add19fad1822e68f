package rollout

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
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
	var target, oldest, newest, standby Revision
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
	// After an outage, the old revision has the route but is gone.
	case oldest.Name != "" && (!oldest.Leaving || target.Name == ""):
		m.source, m.dest = target, oldest
	case standby.Routed && !standby.Leaving && target.Percent == 100:
		m.source, m.dest = target, standby
	default:
		return Step{Action: ActionBlocked, Reason: ReasonNoWayBack}
	}
	return Step{}
}

func (m *move) born() bool { return m.dest.Name != "" }

func (m *move) othersAreGone() bool {
	return !slices.ContainsFunc(m.state.Revisions, func(r Revision) bool { return r.Name != m.dest.Name && !gone(&r) })
}

func (m *move) pausedAt(percent int) bool {
	pause := m.goal.Policy.pauseAt
	return m.forward && pause.given && percent >= pause.value
}

func (m *move) transition(limits room) transition {
	policy := &m.goal.Policy
	old := &m.source
	if !m.forward {
		old = &m.dest
	}
	from, fewest := old.replicas(), max(m.goal.MinReplicas, 1)
	// Load that had scaled the old revision up will do the same to the new.
	wanted := fewest
	if old.autoscaled() {
		wanted = max(fewest, min(from, cmp.Or(m.goal.MaxReplicas, from)))
	}
	t := transition{from: from, to: wanted, maxStep: policy.maxStep.or(100), pauseAt: policy.pauseAt}
	t.room = policy.withStrategy(m.limits(limits), max(from, wanted))
	if !m.forward {
		t.room.reverse()
	}
	t.to = max(fewest, min(wanted, t.room.mostNew(0, false)))
	t.minReady = max(1, policy.minReadyFor(from, t.to))
	// Pods that only the load asked for are kept as far as there is room.
	if t.to > fewest && !policy.minReady.given {
		t.minReady = min(t.minReady, max(t.bestMinReady(), min(from, fewest)))
	}
	if m.forward {
		return t
	}

	t.room.reverse()
	t.pauseAt.value = 0
	// The way back keeps the minReady of the way out. Before a third revision it need go no further.
	if t.minReady = min(t.minReady, max(from, 1)); policy.abort {
		t.to = max(from, 1)
	} else {
		t.to = t.minReady
	}
	t.from = max(m.source.replicas(), t.minReady)
	return t
}

func (m *move) limits(limits room) room {
	old, fresh := m.cost(&m.source), m.cost(&m.dest)
	return limits.with(m.state.Capacity, SourceCapacity, old, fresh).with(m.state.Quota.Allowed, SourceQuota, old, fresh).sparing(m.state.KServe, m.goal.Cost)
}

func (m *move) cost(r *Revision) corev1.ResourceList {
	if r.Cost == nil {
		return m.goal.Cost
	}
	return r.Cost
}

// quotaFits reports whether the quota, as it counts right now, admits so many more destination pods.
func (m *move) quotaFits(pods int, spare bool) bool {
	for key, free := range m.state.Quota.Free {
		name := podcost.PlainName(key)
		need := podcost.Times(pods, costOf(m.cost(&m.dest), name))
		if spare {
			need += costOf(m.goal.Cost, name)
		}
		if need > 0 && need > podcost.ValueOf(name, free) {
			return false
		}
	}
	return true
}

// needsHold reports whether the traffic has to be moved by our writes. If KServe
// has no room for those, one new pod may take it all by itself.
func (m *move) needsHold(t *transition) bool {
	return !m.forward || !t.handsOver(t.minReady) || t.room.fits(1, 1, true)
}

func (m *move) keepsSpare(t *transition) bool {
	return m.dest.Percent < 100 && m.needsHold(t) && t.from > 0 && !m.outage(t)
}

// outage reports whether the old pods must go before a new one can come.
func (m *move) outage(t *transition) bool {
	return m.forward && m.goal.Policy.allowDowntime && m.dest.Percent == 0 && t.from > 0 && t.endsFit() && !t.worksAt(1)
}

// startable reports whether a rollout that has not begun has a plan.
func (t *transition) startable() bool {
	return t.from == 0 && t.endsFit() || t.worksAt(t.minReady)
}
