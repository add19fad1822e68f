package gang

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// trouble is why a job that is not suspended is not whole.
type trouble struct {
	message string
	// since is when it began at the earliest, or zero.
	since time.Time
	// lost is the pod on a silent node that has no successor, or nil.
	lost *corev1.Pod
}

// watch returns the turn of a job that is not suspended. It writes nothing to one that is healthy.
func (f *follower) watch() (Turn, error) {
	t, turn := f.trouble(), f.progress()
	if t != nil {
		turn = Turn{State: StateStarting, Message: t.message}
		if node, why := f.whyLeftAlone(); why != "" {
			return f.leaveAlone(turn, t, field.Forbidden(node.Path(), t.message+", and the job is not moved: "+why)), nil
		}
	}
	wasResumedByHand := f.state.HeldAt > 0
	if f.noteTrouble(t) || wasResumedByHand {
		f.release()
		turn.Writes = f.writes()
		return turn, nil
	}
	if t == nil || !f.hasLasted(t, 1) {
		return turn, nil
	}
	if t.lost != nil && len(f.pods.live) == 0 {
		return Turn{State: StateStuck, Obstacle: silentNodeOf(t.lost)}, nil
	}
	return f.move(t)
}

func (f *follower) leaveAlone(turn Turn, t *trouble, why *field.Error) Turn {
	if f.hasClock() && (t.since.IsZero() || !f.hasLasted(t, 1)) {
		return turn
	}
	return Turn{State: StateStuck, Obstacle: check.Error(why)}
}

// hasLasted goes by the later of two times. A pod's own may be that of a gate which has only just been lifted, and the job's that of an earlier trouble.
func (f *follower) hasLasted(t *trouble, times time.Duration) bool {
	isLongAgo := func(since time.Time) bool { return f.now.Sub(since) >= times*f.submission.StuckAfter }
	return !f.hasClock() || isLongAgo(t.since) && isLongAgo(ptr.Deref(f.state.StuckSince, time.Time{}))
}

// noteTrouble keeps since when the job has been seen in trouble, and reports whether that has changed.
func (f *follower) noteTrouble(t *trouble) (changed bool) {
	isNoted := f.state.StuckSince != nil
	if !f.hasClock() || isNoted == (t != nil) {
		return false
	}
	f.state.StuckSince = nil
	if t != nil {
		f.state.StuckSince = &f.now
	}
	return true
}

// duePods returns, by role, how many pods should be there now.
func (f *follower) duePods() map[string]int {
	due, order := f.Kind.Batch.Unfinished(f.Workload), f.order()
	for _, t := range f.teams {
		if !order.isDue(t) {
			delete(due, t.first().Role)
		}
	}
	for _, job := range f.jobs {
		due[job.Role] = max(due[job.Role]-workload.FailedIndexes(job.Doc), 0)
	}
	return due
}

// lacking returns how many of the due pods are not among these, or among those that have succeeded.
func (f *follower) lacking(pods []*corev1.Pod) (lacking, due int) {
	present := f.countByRole(slices.Concat(pods, f.pods.succeeded))
	for role, count := range f.duePods() {
		lacking, due = lacking+max(count-present[role], 0), due+count
	}
	return lacking, due
}

func (f *follower) boundPods() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(f.pods.live), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

func (f *follower) progress() Turn {
	bound := f.boundPods()
	lacking, due := f.lacking(bound)
	if lacking == 0 && len(bound) == len(f.pods.live) {
		return Turn{State: StateRunning, Message: "all its pods have nodes"}
	}
	return Turn{State: StateStarting, Message: fmt.Sprintf("%d of its %d pods have nodes", due-max(lacking, 1), due)}
}

// waitingPods are those of the groups for which the scheduler has no node. One that is gated, or for which it is making room, is not stuck.
func (f *follower) waitingPods() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(f.pods.live), func(pod *corev1.Pod) bool {
		isOnItsWay := pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != "" || len(pod.Spec.SchedulingGates) > 0
		return isOnItsWay || !f.isInGroup(pod) || f.hasClock() && unscheduled(pod) == nil
	})
}

// isInGroup is false of an MPIJob's launcher that stands apart.
func (f *follower) isInGroup(pod *corev1.Pod) bool {
	group := f.teams[0].Group
	return f.Kind.MakesJobPerGroup() || group.RoleKey == "" || pod.Labels[group.RoleKey] == group.Role
}

// unscheduled returns the scheduler's verdict, or nil if it has given none.
func unscheduled(pod *corev1.Pod) *corev1.PodCondition {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse && condition.Reason != corev1.PodReasonSchedulingGated {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// trouble returns nil for a job that is whole, or on its way there. Pods may be missing for a while, as after a failure.
func (f *follower) trouble() (found *trouble) {
	for _, pod := range f.waitingPods() {
		t := &trouble{message: "the pod " + pod.Name + " finds no node"}
		if verdict := unscheduled(pod); verdict != nil {
			t.since = verdict.LastTransitionTime.Time
			if verdict.Message != "" {
				t.message += " (" + verdict.Message + ")"
			}
		}
		if found == nil || t.since.Before(found.since) {
			found = t
		}
	}
	if missing, _ := f.lacking(f.pods.live); found != nil || missing == 0 {
		return found
	}
	// A host without a clock has waited for the successors already.
	if at := slices.IndexFunc(f.pods.exiting, f.isLost); at >= 0 && (f.awaitsExits() || !f.hasClock() && len(f.pods.live) == 0) {
		pod := f.pods.exiting[at]
		grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		return &trouble{message: "the pod " + pod.Name + " is lost on the node " + pod.Spec.NodeName, since: pod.DeletionTimestamp.Add(-grace), lost: pod}
	}
	if short := f.quotasBeside(f.snapshot, nil).shortage(f.bill(nil), f.uncreated()); short != nil {
		return &trouble{message: short.message}
	}
	return nil
}
