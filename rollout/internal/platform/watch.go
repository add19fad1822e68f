package platform

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

// This file notices that the cluster has no place for a pod. Once it has kept saying so for the policy's patience, that is its verdict.

// unplaced is one revision's pods that have no place.
type unplaced struct {
	revision *engine.Revision
	verdict  engine.Verdict
	cause    *rollout.Cause
	// youngest is when the last of them was made.
	youngest time.Time
}

// watch gives the services their Stall, and each revision the verdict that is due.
func watch(services []*Service) {
	var all []unplaced
	var standing []string
	isStill := true
	for _, c := range ComponentsOf(services) {
		c.State.Watched = c.isWatched()
		waiting := c.unplaced()
		all = append(all, waiting...)
		for _, pod := range slices.DeleteFunc(c.ownPods(), func(pod *corev1.Pod) bool { return !c.runs(pod) }) {
			// Room that is on its way may be the answer.
			isChanging := listed.IsExiting(pod) || c.events.PlaceIsComing(pod)
			isStill = isStill && !isChanging
			if pod.Spec.NodeName != "" || isChanging {
				standing = append(standing, fmt.Sprint(pod.Name, pod.UID, isChanging))
			}
		}
		isStill = isStill && (c.State.Watched || len(waiting) == 0)
	}
	first := services[0]
	if len(all) == 0 || first.Now.IsZero() {
		return
	}
	stall := &rollout.Stall{Pods: record.Digest(standing), Since: first.Now}
	if last := first.call.Stall; last == nil {
		stall.Since = stalledSince(all, first)
	} else if last.Pods == stall.Pods {
		stall.Since = last.Since
	}
	for _, s := range services {
		s.Stall = stall
	}
	if patience, _ := first.Policy.Patience(); isStill && first.Now.Sub(stall.Since) >= patience {
		for _, waiting := range all {
			waiting.pronounce()
		}
	}
}

// isWatched reports whether a pod that stays without a place can be told from one whose node is on its way.
func (c *Component) isWatched() bool {
	return !c.Now.IsZero() && (c.seen.Has(listed.Event) || c.snapshot != nil && !c.Room.CanGrow())
}

// stalledSince is for a caller that has not looked before: it goes by the youngest pod, and by the last write.
func stalledSince(all []unplaced, s *Service) (since time.Time) {
	if s.Live != nil {
		if age, known := s.SinceWrite(); known {
			since = s.Now.Add(-age)
		}
	}
	for _, waiting := range all {
		if waiting.youngest.IsZero() {
			return s.Now
		}
		if waiting.youngest.After(since) {
			since = waiting.youngest
		}
	}
	return since
}

func (c *Component) unplaced() (all []unplaced) {
	bound := len(c.groupsOf(boundPods(c.outgoing)))
	for _, pods := range c.podsOf {
		bound += len(c.groupsOf(boundPods(pods)))
	}
	for i := range c.State.Revisions {
		r := &c.State.Revisions[i]
		waiting := unplaced{revision: r, verdict: engine.Verdict{Others: bound - len(c.groupsOf(boundPods(c.podsOf[r.Name])))}}
		for _, group := range c.groupsOf(c.podsOf[r.Name]) {
			waiting.add(group, c.events)
		}
		if waiting.cause != nil {
			all = append(all, waiting)
		}
	}
	return all
}

func boundPods(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

func (u *unplaced) add(group []*corev1.Pod, events cause.Events) {
	isPlaced := true
	for _, pod := range group {
		why := cause.Unplaced(pod, events)
		if why == nil {
			continue
		}
		isPlaced, u.cause = false, cmp.Or(u.cause, why)
		if pod.CreationTimestamp.After(u.youngest) {
			u.youngest = pod.CreationTimestamp.Time
		}
	}
	if isPlaced {
		u.verdict.Placed++
	}
}

func (u unplaced) pronounce() {
	u.verdict.Reason = u.cause.String()
	u.revision.Verdict = &u.verdict
	if known := u.revision.Cause; known == nil || !known.Final {
		u.revision.Cause = u.cause
	}
}

// roomToRecord returns what a revision is to remember. A verdict ends with the pod that it is about, and the next hold takes that pod away.
func (c *Component) roomToRecord(r *Revision) int {
	for _, judged := range c.State.Revisions {
		if judged.Name == r.Name && judged.Verdict != nil {
			return judged.Verdict.Placed + judged.Verdict.Others
		}
	}
	return r.FoundRoom
}
