package rollout

import (
	"sort"

	"github.com/berth/berth/internal/podcost"
)

// transition is the problem that the planner and Next both solve.
type transition struct {
	room                        room
	from, to, minReady, maxStep int
	// pauseAt is a percent that no shift passes over.
	pauseAt    optional
	hostRouted bool
}

// possibleAt reports whether a safe plan exists with this minReady.
//
// For the old revision to lose a pod while minReady stay, minReady+1 pods must run
// at once, and every mix from (minReady, 1) to (1, minReady) is passed on the way.
// That line and the two ends of the rollout decide. Traffic never stands in the way,
// because the two shares round up.
func (t *transition) possibleAt(minReady int, spare bool) bool {
	return minReady >= 1 && minReady <= min(t.from, t.to) && t.endsFit() && t.room.fitsBetween(minReady, 1, spare)
}

func (t *transition) endsFit() bool {
	return t.room.fits(t.from, 0, false) && t.room.fits(0, t.to, false)
}

// handsOver reports whether a rollout at this minReady can do without spare room:
// one pod takes all traffic, which Knative moves by itself with no further write.
func (t *transition) handsOver(minReady int) bool {
	return minReady == 1 && t.maxStep == 100 && !t.pauseAt.given && !t.hostRouted
}

func (t *transition) worksAt(minReady int) bool {
	return t.possibleAt(minReady, !t.handsOver(minReady))
}

// bestMinReady returns the largest minReady that works, or 0.
func (t *transition) bestMinReady() int {
	return sort.Search(min(t.from, t.to), func(i int) bool { return !t.worksAt(i + 1) })
}

// advance returns the stage after s. Growing comes first, and each shift waits
// until no move of pods could enlarge it, which gives the fewest shifts: a higher
// percent never rules out a later move. Old pods go only to make room.
func (t *transition) advance(s Stage, spare bool) Stage {
	spare = spare && s.NewPercent < 100
	if most := min(t.to, t.room.mostNew(s.Old, spare)); most > s.New {
		s.New = most
		return s
	}
	wanted, allowed := min(100, s.NewPercent+t.maxStep), share(s.New, t.minReady)
	if s.NewPercent < t.pauseAt.value {
		wanted = min(wanted, t.pauseAt.value)
	}
	if s.NewPercent == 100 {
		s.Old = max(0, t.minReady-s.New)
		return s
	}
	if allowed < wanted {
		fewest := max(t.minReady-s.New, podsFor(100-s.NewPercent, t.minReady), t.room.mostOld(t.to, spare))
		if fewest < s.Old && t.room.mostNew(fewest, spare) > s.New {
			s.Old = fewest
			return s
		}
	}
	s.NewPercent = max(s.NewPercent, min(wanted, allowed))
	return s
}

// shortfall returns what a limit lacks for a plan at this minReady, if anything.
func (t *transition) shortfall(l *limit, minReady int) (Shortfall, bool) {
	need := max(l.need(t.from, 0, false), l.need(0, t.to, false))
	if minReady > 0 {
		spare := !t.handsOver(minReady)
		need = max(need, l.need(minReady, 1, spare), l.need(1, minReady, spare))
	}
	return l.short(need), need > l.have
}

func (l *limit) short(need int64) Shortfall {
	return Shortfall{Resource: l.name, Source: l.source, Need: podcost.QuantityOf(l.name, need), Have: podcost.QuantityOf(l.name, l.have)}
}

func (t *transition) refusal() *NoFitError {
	refusal := &NoFitError{From: t.from, To: t.to, MinReady: t.minReady, WorkingMinReady: t.bestMinReady()}
	if t.from == 0 {
		refusal.MinReady = 0
	}
	refusal.DowntimeWorks = refusal.WorkingMinReady == 0 && t.endsFit() && !t.pauseAt.given
	minReady := min(t.minReady, t.from, t.to)
	for i := range t.room.linear {
		if shortfall, short := t.shortfall(&t.room.linear[i], minReady); short {
			refusal.Shortfalls = append(refusal.Shortfalls, shortfall)
		}
	}
	if shortfall, short := t.room.nodes.shortfall(minReady, t.to); short {
		refusal.Shortfalls = append(refusal.Shortfalls, shortfall)
	}
	return refusal
}
