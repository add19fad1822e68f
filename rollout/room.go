package rollout

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// Source says where a limit comes from.
type Source string

// The sources of limits.
const (
	SourceCapacity Source = "capacity"
	SourceQuota    Source = "quota"
	SourceStrategy Source = "strategy"
	SourceNodes    Source = "nodes"
	// SourceController is a kind of workload that adds no pod for an update.
	SourceController Source = "controller"
)

// limit is one resource that two revisions share.
type limit struct {
	name   corev1.ResourceName
	source Source
	// have is the capacity, and old and new the cost of one pod of each revision.
	have, old, new int64
	// spare must be free for each write that goes through KServe.
	spare int64
}

// limits are those whose use is a sum over pods.
type limits []limit

// room is all that limits a rollout. Its methods take whether the spare room must stay free.
type room struct {
	linear limits
	// nodes is nil if they are not known.
	nodes *nodeLimit
}

// with appends a limit for each resource of a capacity, in the order of their names.
func (r limits) with(capacity corev1.ResourceList, source Source, oldCost, newCost corev1.ResourceList) limits {
	start := len(r)
	for key, quantity := range capacity {
		name := podcost.PlainName(key)
		// What neither revision uses cannot stand in their way, even if others overdraw it.
		if l := (limit{name, source, podcost.ValueOf(name, quantity), costOf(oldCost, name), costOf(newCost, name), 0}); l.old > 0 || l.new > 0 {
			r = append(r, l)
		}
	}
	slices.SortFunc(r[start:], func(a, b limit) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.have, b.have)) })
	return r
}

// sparing keeps quota for one more pod, if writes go through KServe.
func (r limits) sparing(kserve bool, cost corev1.ResourceList) limits {
	for i := range r {
		if kserve && r[i].source == SourceQuota {
			r[i].spare = sparedOf(cost, r[i].name)
		}
	}
	return r
}

// sparedOf returns what the pod that KServe dry-runs takes. It makes no claims.
func sparedOf(cost corev1.ResourceList, name corev1.ResourceName) int64 {
	if podcost.IsOfClaims(name) {
		return 0
	}
	return costOf(cost, name)
}

func (l *limit) need(oldPods, newPods int, spare bool) int64 {
	total := podcost.Times(oldPods, l.old) + podcost.Times(newPods, l.new)
	if spare {
		total += l.spare
	}
	return total
}

func (r room) fits(oldPods, newPods int, spare bool) bool {
	for i := range r.linear {
		if l := &r.linear[i]; l.need(oldPods, newPods, spare) > l.have {
			return false
		}
	}
	return r.nodes == nil || newPods <= r.nodes.mostNew(oldPods)
}

// fitsBetween reports whether every mix from (many, few) to (few, many) fits. For a linear limit the two ends decide.
func (r room) fitsBetween(many, few int, spare bool) bool {
	_, lacks := r.nodes.lacksOnLine(many, few, many+few)
	return !lacks && r.fits(many, few, spare) && r.fits(few, many, spare)
}

// mostNew returns how many new pods fit beside the old ones, or 0 if those do not.
func (r room) mostNew(oldPods int, spare bool) int {
	most := r.nodes.mostNew(oldPods)
	for i := range r.linear {
		l := &r.linear[i]
		most = min(most, podsIn(l.have-l.need(oldPods, 0, spare), l.new))
	}
	return most
}

// mostOld returns how many old pods fit beside the new ones, or 0 if those do not.
func (r room) mostOld(newPods int, spare bool) int {
	most := r.nodes.mostOld(newPods)
	for i := range r.linear {
		l := &r.linear[i]
		most = min(most, podsIn(l.have-l.need(0, newPods, spare), l.old))
	}
	return most
}

// reverse makes the old revision the new one.
func (r limits) reverse() {
	for i := range r {
		r[i].old, r[i].new = r[i].new, r[i].old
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
