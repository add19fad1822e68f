package planner

import "sort"

// Transition is the problem that the planner and Next both solve.
type Transition struct {
	Room                        Room
	From, To, MinReady, MaxStep int
	// PauseAt is a percent that no shift passes over.
	PauseAt    Optional
	HostRouted bool
}

// PossibleAt reports whether a safe plan exists with this minReady.
//
// For the old revision to lose a pod while minReady stay, minReady+1 pods must run
// at once, and every mix from (minReady, 1) to (1, minReady) is passed on the way.
// That line and the two ends of the rollout decide. Traffic never stands in the way,
// because the two shares round up.
func (t *Transition) PossibleAt(minReady int, spare bool) bool {
	return minReady >= 1 && minReady <= min(t.From, t.To) && t.EndsFit() && t.Room.FitsBetween(minReady, 1, spare)
}

// EndsFit reports whether the old pods fit by themselves, and the new ones too.
func (t *Transition) EndsFit() bool {
	return t.Room.Fits(t.From, 0, false) && t.Room.Fits(0, t.To, false)
}

// HandsOver reports whether a rollout at this minReady can do without spare room:
// one pod takes all traffic, which Knative moves by itself with no further write.
func (t *Transition) HandsOver(minReady int) bool {
	return minReady == 1 && t.MaxStep == 100 && !t.PauseAt.Given && !t.HostRouted
}

// WorksAt reports whether a plan exists that keeps so many pods ready.
func (t *Transition) WorksAt(minReady int) bool {
	return t.PossibleAt(minReady, !t.HandsOver(minReady))
}

// BestMinReady returns the largest minReady that works, or 0.
func (t *Transition) BestMinReady() int {
	return sort.Search(min(t.From, t.To), func(i int) bool { return !t.WorksAt(i + 1) })
}

// Advance returns the stage after s. Old pods go only to make room.
//
// Each start of new pods is a load of the model, which takes long. So all old pods that can be spared go before a start, and
// as much traffic moves as frees any, which gives the fewest loads in a row. Each shift waits until no start could enlarge it,
// which gives the fewest shifts: a higher percent never rules out a later move.
func (t *Transition) Advance(s Stage, spare bool) Stage {
	spare = spare && s.NewPercent < 100
	most := min(t.To, t.Room.MostNew(s.Old, spare))
	fewest := max(t.MinReady-s.New, PodsFor(100-s.NewPercent, t.MinReady), t.Room.MostOld(t.To, spare))
	afterwards := min(t.To, t.Room.MostNew(fewest, spare))
	makesRoom := fewest < s.Old && afterwards > max(most, s.New)
	if most > s.New && !makesRoom {
		s.New = most
		return s
	}
	wanted, allowed := min(100, s.NewPercent+t.MaxStep), Share(s.New, t.MinReady)
	if s.NewPercent < t.PauseAt.Value {
		wanted = min(wanted, t.PauseAt.Value)
	}
	if s.NewPercent == 100 {
		s.Old = max(0, t.MinReady-s.New)
		return s
	}
	// Steps that are small anyway go on as far as the ready pods allow, so that more old ones can go at once.
	shiftsOn := t.MaxStep < 100 && s.NewPercent < allowed && afterwards < t.To
	if makesRoom && !shiftsOn && (most > s.New || allowed < wanted) {
		s.Old = fewest
		return s
	}
	s.NewPercent = max(s.NewPercent, min(wanted, allowed))
	return s
}

// Startable reports whether a rollout that has not begun has a plan.
func (t *Transition) Startable() bool {
	return t.From == 0 && t.EndsFit() || t.WorksAt(t.MinReady)
}

// Replicas is the count at which a Deployment's template changes.
func (t *Transition) Replicas() int { return max(1, min(t.From, t.To)) }
