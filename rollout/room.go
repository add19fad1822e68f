package rollout

import (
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

// room is all the limits. Its methods take whether the spare room must stay free.
type room []limit

// times saturates, since memory in bytes times 100,000 pods can overflow.
func times(pods int, cost int64) int64 {
	if pods > 0 && cost >= 1<<40 && cost > podcost.Max/int64(pods) {
		return podcost.Max + 1
	}
	return int64(pods) * cost
}

func (l *limit) need(oldPods, newPods int, spare bool) int64 {
	total := times(oldPods, l.old) + times(newPods, l.new)
	if spare {
		total += l.spare
	}
	return total
}

func (r room) fits(oldPods, newPods int, spare bool) bool {
	for i := range r {
		if r[i].need(oldPods, newPods, spare) > r[i].have {
			return false
		}
	}
	return true
}

// mostNew returns how many new pods fit beside the old ones, or 0 if those do not.
func (r room) mostNew(oldPods int, spare bool) int {
	most := check.MaxReplicas
	for i := range r {
		most = min(most, podsIn(r[i].have-r[i].need(oldPods, 0, spare), r[i].new))
	}
	return most
}

// mostOld returns how many old pods fit beside the new ones, or 0 if those do not.
func (r room) mostOld(newPods int, spare bool) int {
	most := check.MaxReplicas
	for i := range r {
		most = min(most, podsIn(r[i].have-r[i].need(0, newPods, spare), r[i].old))
	}
	return most
}

// reverse makes the old revision the new one.
func (r room) reverse() {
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
