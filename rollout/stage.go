package rollout

// stage takes the planner's next stage from where the pods and the traffic are.
func (m *move) stage(t *transition) Step {
	source, dest := &m.source, &m.dest
	now, spare := Stage{source.asked(), dest.asked(), dest.Percent}, m.keepsSpare(t)
	keep := max(0, t.minReady-dest.serving(), podsFor(source.Percent, t.minReady))
	// With no pod of the source ready, its traffic is lost until it has moved.
	failing := source.Ready == 0 && source.Percent > 0 && dest.Ready > 0
	if failing && !m.state.RouteReady {
		keep = 1 // Such a revision freezes the route, so all its traffic must go at once.
	}
	switch {
	case source.Percent == 0 && (keep == 0 || source.Ready == 0 || source.Leaving || !m.forward && dest.MinReplicas+dest.Ready == 0):
		return m.remove(source, false)
	case source.Percent == 100 && now.Old < min(keep, t.from) && t.room.fits(min(keep, t.from), dest.occupies(), false) &&
		m.nodes(dest, source, t.minReady, keep).mostNew(dest.occupies()) >= min(keep, t.from):
		return scale(source, min(keep, t.from))
	case now.NewPercent < 100 && !failing && !t.room.fits(0, t.to, false):
		return refused(t)
	case dest.Ready < now.New:
		return m.awaitPods(t, keep)
	case m.pausedAt(now.NewPercent) && now.New > 0:
		return m.pause()
	}

	planner := *t
	if failing && (!m.forward || !t.pauseAt.given) {
		planner.maxStep = 100
	}
	next := planner.advance(now, spare)
	if failing && next.New == now.New && now.Old > keep && now.New < t.minReady {
		next = Stage{keep, now.New, now.NewPercent}
	}
	switch {
	case next.New > now.New:
		return m.grow(t, next.New)
	case next.Old < now.Old:
		return m.shrink(next.Old)
	case next.NewPercent > now.NewPercent:
		return m.moveTraffic(t, next.NewPercent, keep)
	}
	return refused(t)
}

// awaitPods waits for the destination's pods, unless others have taken their nodes. Old pods then make way, as far as they can be spared.
func (m *move) awaitPods(t *transition, keep int) Step {
	nodes, old := t.room.nodes, m.source.asked()
	switch _, short := nodes.shortfall(min(t.minReady, t.from), t.to); {
	case nodes.mostNew(old) >= m.dest.asked():
	case keep < old && nodes.mostNew(keep) > nodes.mostNew(old):
		return m.shrink(max(keep, nodes.mostOld(m.dest.asked())))
	case short:
		return refused(t)
	}
	return wait(ReasonPodsStarting, &m.dest)
}

func (m *move) pause() Step {
	if !m.state.RouteReady {
		return wait(ReasonRoutePending, &m.dest)
	}
	return Step{Action: ActionPaused, Revision: m.dest.Name, Percent: m.dest.Percent}
}

func (m *move) shrink(pods int) Step {
	if pods < m.source.Ready && !m.state.RouteReady {
		return wait(ReasonRoutePending, &m.source)
	}
	return scale(&m.source, pods)
}

func (m *move) moveTraffic(t *transition, percent, keep int) Step {
	if m.state.FollowsLatest && percent == 100 || !m.state.RouteReady && m.source.Ready > 0 {
		return wait(ReasonRoutePending, &m.dest)
	}
	if !m.state.KServe {
		return m.shift(percent)
	}
	return m.shiftThroughKServe(t, percent, keep)
}

// shiftThroughKServe first frees a pod, if KServe needs its room for the write.
func (m *move) shiftThroughKServe(t *transition, percent, keep int) Step {
	source, dest := &m.source, &m.dest
	fewer := max(1, t.minReady-source.serving(), podsFor(dest.Percent, t.minReady))
	switch old := source.asked(); {
	case t.room.fits(old, dest.asked(), true):
	case keep < old && t.room.fits(keep, dest.asked(), true):
		return m.shrink(keep)
	case fewer < dest.asked() && t.room.fits(old, fewer, true):
		return scale(dest, fewer)
	}
	if step := m.awaitRoom(t, dest.asked(), true); step.Action != "" {
		return step
	}
	return m.shift(percent)
}

// grow asks for pods of the destination once their room is free.
func (m *move) grow(t *transition, pods int) Step {
	if step := m.awaitRoom(t, pods, false); step.Action != "" {
		return step
	}
	if m.born() {
		return scale(&m.dest, pods)
	}
	if t.from == 0 || m.outage(t) || !m.needsHold(t) {
		step := Step{Action: ActionCreate, Pods: pods}
		// A request may wake the old revision and find no room. Then the route must not leave it by itself.
		// The nodes know no old pod yet, so a new one stands in for it.
		crowded := !t.room.fits(1, pods, false) || t.room.nodes.mostNew(0) <= pods
		if t.from == 0 && m.source.Percent == 100 && !m.source.Leaving && m.state.RouteReady && crowded && t.room.fits(0, pods, true) {
			step.FromRevision = m.source.Name
		}
		return step
	}
	if !m.state.RouteReady {
		return wait(ReasonRoutePending, &m.source)
	}
	return Step{Action: ActionCreate, Pods: pods, FromRevision: m.source.Name}
}

// awaitRoom waits while pods that are on their way out still hold what so many destination pods need.
func (m *move) awaitRoom(t *transition, pods int, spare bool) Step {
	source, dest := &m.source, &m.dest
	needed := max(pods, dest.live()) + dest.Terminating
	// Pods that have been cut may still go, even if the count is raised again first.
	if pods > dest.asked() && !dest.Leaving {
		needed = pods + dest.occupies() - dest.asked()
	}
	switch {
	case t.room.fits(source.occupies(), needed, spare):
		if !m.quotaFits(max(0, pods-dest.live()), spare) {
			return wait(ReasonQuotaPending, dest)
		}
		return Step{}
	case source.occupies() > source.asked():
		return wait(ReasonPodsExiting, source)
	case dest.occupies() > dest.asked():
		return wait(ReasonPodsExiting, dest)
	}
	// Traffic that is held does not follow by itself any more, so the refusal must not count on that.
	held := *t
	held.hostRouted = t.hostRouted || spare
	return refused(&held)
}
