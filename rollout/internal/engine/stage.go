package engine

import (
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// stage takes the planner's next stage from where the pods and the traffic are.
func (m *move) stage(t *planner.Transition) rollout.Step {
	source, dest := &m.source, &m.dest
	now, spare := planner.Stage{Old: source.asked(), New: dest.asked(), NewPercent: dest.Percent}, m.keepsSpare(t)
	keep := max(0, t.MinReady-dest.serving(), planner.PodsFor(source.Percent, t.MinReady))
	// On the way back, pods without traffic do not stay at the price of the old ones' room, or for one that sleeps.
	isInTheWay := !m.forward && (!t.WorksAt(t.MinReady) && dest.Ready > 0 || dest.MinReplicas+dest.Ready == 0)
	switch {
	case source.Percent == 0 && (keep == 0 || source.Ready == 0 || source.Leaving || isInTheWay):
		return m.remove(source, false)
	case source.Percent == 100 && now.Old < min(keep, t.From) && m.fitsAgain(t, min(keep, t.From)):
		return scale(source, min(keep, t.From))
	case now.NewPercent < 100 && !t.Room.Fits(0, t.To, false):
		return refused(t)
	case dest.Ready < now.New:
		return m.awaitPods(t, keep)
	case m.pausedAt(now.NewPercent) && now.New > 0:
		return m.pause()
	}

	switch next := t.Advance(now, spare); {
	case next.New > now.New:
		return m.grow(t, next.New)
	case next.Old < now.Old:
		return m.shrink(next.Old)
	case next.NewPercent > now.NewPercent:
		return m.moveTraffic(t, next.NewPercent, keep)
	}
	return refused(t)
}

// fitsAgain reports whether the source can have so many pods, beside the destination's and its own exiting ones.
func (m *move) fitsAgain(t *planner.Transition, pods int) bool {
	source, dest := &m.source, &m.dest
	all := pods + source.Terminating
	return t.Room.Fits(all, dest.occupies(), false) && m.nodes(dest, source, t.MinReady, pods).MostNew(dest.occupies()) >= all
}

// awaitPods waits for the destination's pods, unless others have taken their nodes. Old pods then make way, as far as they can be spared.
func (m *move) awaitPods(t *planner.Transition, keep int) rollout.Step {
	nodes, old := t.Room.Nodes, m.source.asked()
	switch _, short := nodes.Shortfall(min(t.MinReady, t.From), t.To); {
	case nodes.MostNew(old) >= m.dest.asked():
	case keep < old && nodes.MostNew(keep) > nodes.MostNew(old):
		return m.shrink(max(keep, nodes.MostOld(m.dest.asked())))
	case short:
		return refused(t)
	}
	return wait(rollout.ReasonPodsStarting, &m.dest)
}

func (m *move) pause() rollout.Step {
	if !m.state.RouteReady {
		return wait(rollout.ReasonRoutePending, &m.dest)
	}
	return rollout.Step{Action: rollout.ActionPaused, Revision: m.dest.Name, Percent: m.dest.Percent}
}

func (m *move) shrink(pods int) rollout.Step {
	if pods < m.source.Ready && !m.state.RouteReady {
		return wait(rollout.ReasonRoutePending, &m.source)
	}
	return scale(&m.source, pods)
}

func (m *move) moveTraffic(t *planner.Transition, percent, keep int) rollout.Step {
	if m.state.FollowsLatest && percent == 100 || !m.state.RouteReady && m.source.Ready > 0 {
		return wait(rollout.ReasonRoutePending, &m.dest)
	}
	if !m.state.ShiftsByCanary {
		return m.shift(percent)
	}
	return m.shiftThroughKServe(t, percent, keep)
}

// shiftThroughKServe first frees a pod, if KServe needs its room for the write.
func (m *move) shiftThroughKServe(t *planner.Transition, percent, keep int) rollout.Step {
	source, dest := &m.source, &m.dest
	fewer := max(1, t.MinReady-source.serving(), planner.PodsFor(dest.Percent, t.MinReady))
	switch old := source.asked(); {
	case t.Room.Fits(old, dest.asked(), true):
	case keep < old && t.Room.Fits(keep, dest.asked(), true):
		return m.shrink(keep)
	case fewer < dest.asked() && t.Room.Fits(old, fewer, true):
		return scale(dest, fewer)
	// Once those are ready, a new pod can be spared.
	case source.Ready < old && dest.asked() > 1:
		return wait(rollout.ReasonPodsStarting, source)
	}
	if step := m.awaitRoom(t, dest.asked(), true); step.Action != "" {
		return step
	}
	return m.shift(percent)
}

// grow asks for pods of the destination once their room is free.
func (m *move) grow(t *planner.Transition, pods int) rollout.Step {
	if step := m.awaitRoom(t, pods, false); step.Action != "" {
		return step
	}
	if m.destExists() {
		return scale(&m.dest, pods)
	}
	if t.From == 0 || m.outage(t) || !m.needsHold(t) || m.isDown(&m.source) {
		step := rollout.Step{Action: rollout.ActionCreate, Pods: pods}
		// A request may wake the old revision and find no room. Then the route must not leave it by itself.
		// The nodes know no old pod yet, so a new one stands in for it.
		crowded := !t.Room.Fits(1, pods, false) || t.Room.Nodes.MostNew(0) <= pods
		// Nor must it follow a revision that is ready before any pod has shown that it runs.
		needsPin := crowded || m.state.ReadyWithNoPod
		canPin := t.From == 0 && m.source.Percent == 100 && !m.source.Leaving && m.state.RouteReady
		if needsPin && canPin && t.Room.Fits(0, pods, true) {
			step.FromRevision = m.source.Name
		}
		return step
	}
	if !m.state.RouteReady {
		return wait(rollout.ReasonRoutePending, &m.source)
	}
	return rollout.Step{Action: rollout.ActionCreate, Pods: pods, FromRevision: m.source.Name}
}

// awaitRoom waits while pods that are on their way out still hold what so many destination pods need.
func (m *move) awaitRoom(t *planner.Transition, pods int, spare bool) rollout.Step {
	source, dest := &m.source, &m.dest
	needed := max(pods, dest.live()) + dest.Terminating
	// Pods that have been cut may still go, even if the count is raised again first.
	if pods > dest.asked() && !dest.Leaving {
		needed = pods + dest.occupies() - dest.asked()
	}
	switch {
	case t.Room.Fits(source.occupies(), needed, spare):
		if !m.quotaFits(max(0, pods-dest.live()), spare) {
			return wait(rollout.ReasonQuotaPending, dest)
		}
		return rollout.Step{}
	case source.occupies() > source.asked():
		return wait(rollout.ReasonPodsExiting, source)
	case dest.occupies() > dest.asked():
		return wait(rollout.ReasonPodsExiting, dest)
	}
	// Traffic that is held does not follow by itself any more, so the refusal must not count on that.
	held := *t
	held.HostRouted = t.HostRouted || spare
	return refused(&held)
}
