package planner

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// Source says where a limit comes from. Package rollout has the same values for its users.
type Source string

// The sources that the planner tells apart.
const (
	SourceCapacity  Source = "capacity"
	SourceQuota     Source = "quota"
	SourceStrategy  Source = "strategy"
	SourceNodes     Source = "nodes"
	SourceScheduler Source = "scheduler"
)

// Limit is one resource that two revisions share.
type Limit struct {
	Name   corev1.ResourceName
	Source Source
	// Have is the capacity, and Old and New the cost of one pod of each revision.
	Have, Old, New int64
	// spare must be free for each write that goes through KServe.
	spare int64
}

// Limits are those whose use is a sum over pods.
type Limits []Limit

// Room is all that limits a rollout. Its methods take whether the spare room must stay free.
type Room struct {
	Linear Limits
	// Nodes is nil if they are not known.
	Nodes *NodeLimit
}

// With appends a limit for each resource of a capacity, in the order of their names.
func (r Limits) With(capacity corev1.ResourceList, source Source, oldCost, newCost corev1.ResourceList) Limits {
	start := len(r)
	for key, quantity := range capacity {
		name := podcost.PlainName(key)
		// What neither revision uses cannot stand in their way, even if others overdraw it.
		if l := (Limit{name, source, podcost.ValueOf(name, quantity), CostOf(oldCost, name), CostOf(newCost, name), 0}); l.Old > 0 || l.New > 0 {
			r = append(r, l)
		}
	}
	slices.SortFunc(r[start:], func(a, b Limit) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Have, b.Have)) })
	return r
}

// Sparing keeps quota for one more pod, if writes go through KServe.
func (r Limits) Sparing(kserve bool, cost corev1.ResourceList) Limits {
	for i := range r {
		if kserve && r[i].Source == SourceQuota {
			r[i].spare = SparedOf(cost, r[i].Name)
		}
	}
	return r
}

// SparedOf returns what the pod that KServe dry-runs takes. It makes no claims.
func SparedOf(cost corev1.ResourceList, name corev1.ResourceName) int64 {
	if podcost.IsOfClaims(name) {
		return 0
	}
	return CostOf(cost, name)
}

// Need returns what so many pods take of the resource, with or without the spare.
func (l *Limit) Need(oldPods, newPods int, spare bool) int64 {
	total := podcost.Times(oldPods, l.Old) + podcost.Times(newPods, l.New)
	if spare {
		total += l.spare
	}
	return total
}

// Fits reports whether so many pods are within every limit.
func (r Room) Fits(oldPods, newPods int, spare bool) bool {
	for i := range r.Linear {
		if l := &r.Linear[i]; l.Need(oldPods, newPods, spare) > l.Have {
			return false
		}
	}
	return r.Nodes == nil || newPods <= r.Nodes.MostNew(oldPods)
}

// FitsBetween reports whether every mix from (many, few) to (few, many) fits. For a linear limit the two ends decide.
func (r Room) FitsBetween(many, few int, spare bool) bool {
	_, lacks := r.Nodes.lacksOnLine(many, few, many+few)
	return !lacks && r.Fits(many, few, spare) && r.Fits(few, many, spare)
}

// MostNew returns how many new pods fit beside the old ones, or 0 if those do not.
func (r Room) MostNew(oldPods int, spare bool) int {
	most := r.Nodes.MostNew(oldPods)
	for i := range r.Linear {
		l := &r.Linear[i]
		most = min(most, podsIn(l.Have-l.Need(oldPods, 0, spare), l.New))
	}
	return most
}

// MostOld returns how many old pods fit beside the new ones, or 0 if those do not.
func (r Room) MostOld(newPods int, spare bool) int {
	most := r.Nodes.MostOld(newPods)
	for i := range r.Linear {
		l := &r.Linear[i]
		most = min(most, podsIn(l.Have-l.Need(0, newPods, spare), l.Old))
	}
	return most
}

// Reverse makes the old revision the new one.
func (r Limits) Reverse() {
	for i := range r {
		r[i].Old, r[i].New = r[i].New, r[i].Old
	}
}

func podsIn(free, cost int64) int {
	switch {
	case free < 0:
		return 0
	case cost == 0:
		return check.MaxReplicas
	}
	return int(min(free/cost, check.MaxReplicas))
}

// WithPods appends a limit on the number of pods.
func (r Limits) WithPods(pods int, source Source) Limits {
	return append(r, Limit{corev1.ResourcePods, source, int64(pods), 1, 1, 0})
}
