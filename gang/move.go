package gang

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/record"
)

const (
	// growthPatience is how many times as long a job may be stuck if a node may be on its way.
	growthPatience = 5
	// longestBackOff is the most time between two starts that are not sure to land, and mostAvoided how many failed domains are remembered.
	longestBackOff = time.Hour
	mostAvoided    = 16
)

// move suspends a job that is stuck. From there it lands as a new one does.
func (f *follower) move(t *trouble) (Turn, error) {
	failed := f.failedShares()
	if err := f.setAside(); err != nil {
		return Turn{}, err
	}
	wasUnpinned := f.state.IsUnpinned
	f.state.Shares, f.state.IsUnpinned = nil, false
	r := f.roomBeside(f.snapshot, f.queue().started)
	stages := f.place(f.demand(), r)
	// If the count would send the job back where it is stuck, something holds it up that is not counted.
	unexplained := repeated(failed, stages)
	if len(unexplained) > 0 {
		f.avoid(unexplained)
		stages = f.place(f.demand(), r)
	}
	turn := Turn{State: StateMoving, Message: t.message + ", so the job is suspended", Groups: placedGroups(stages)}
	var noFit *NoFitError
	if stages == nil {
		turn.Obstacle = f.explain(r)
		if !errors.As(turn.Obstacle, &noFit) {
			return Turn{}, turn.Obstacle
		}
		switch {
		case !noFit.needsPods:
		case !f.hasLasted(t, growthPatience):
			return Turn{State: StateStarting, Message: t.message}, nil
		case !f.keepsColocationUnpinned():
			// Its Pending pods are the only ones that will ever call for a node.
			return Turn{State: StateStuck, Obstacle: noFit}, nil
		}
	}
	if frozen, isFrozen := f.frozenPin(); isFrozen {
		return f.remake(frozen, turn)
	}
	if !f.hasClock() && f.needsMissingJobs(stages) {
		return Turn{}, check.Error(field.Required(field.NewPath("options", "Related"), "the pin must be changed on each of the job's Jobs, so pass those"))
	}
	f.countFailure(len(unexplained) > 0 || wasUnpinned)
	f.state.Attempt++
	f.state.StuckSince = nil
	f.hold()
	turn.Writes = f.writes()
	return turn, nil
}

// failedShares returns the domains in which a pod waits for a node, with how many pods were meant for each.
// A pod's domain is that of the pods of its group that have a node, or else that of its selector.
func (f *follower) failedShares() (failed []snapshot.Share) {
	key := f.colocation.rules.RequiredKey()
	groupOf := func(pod *corev1.Pod) string { return pod.Labels[f.teams[0].GroupKey] }
	anchors := map[string]string{}
	for _, pod := range f.boundPods() {
		anchors[groupOf(pod)] = pod.Spec.NodeName
	}
	for _, pod := range f.waitingPods() {
		domain := map[string]string{}
		if around, isAnchored := f.snapshot.DomainOf(anchors[groupOf(pod)], key); isAnchored {
			domain = around.Labels()
		} else if value, isFixed := f.selectorOf(pod)[key]; isFixed {
			domain[key] = value
		}
		at := slices.IndexFunc(failed, func(share snapshot.Share) bool { return maps.Equal(share.Domain, domain) })
		if at >= 0 {
			failed[at].Pods++
		} else if len(domain) > 0 {
			failed = append(failed, snapshot.Share{Domain: domain, Pods: 1 + f.boundIn(domain)})
		}
	}
	return failed
}

func (f *follower) boundIn(domain map[string]string) (pods int) {
	for _, pod := range f.boundPods() {
		if f.isInGroup(pod) && f.snapshot.room().IsIn(domain, pod.Spec.NodeName) {
			pods++
		}
	}
	return pods
}

func (f *follower) selectorOf(pod *corev1.Pod) map[string]string {
	for _, p := range partsOf(f.teams) {
		if p.Role == f.roleOf(pod) {
			return labels.Merge(p.draft.Spec.NodeSelector, pod.Spec.NodeSelector)
		}
	}
	return nil
}

func containsDomain(domains []map[string]string, domain map[string]string) bool {
	return slices.ContainsFunc(domains, func(known map[string]string) bool { return maps.Equal(known, domain) })
}

// repeated returns the failed domains in which the stages would put as many pods again.
func repeated(failed []snapshot.Share, stages []stage) (domains []map[string]string) {
	planned := sharesOf(stages)
	for _, was := range failed {
		pods := 0
		for _, shares := range planned {
			for _, share := range shares {
				if labels.SelectorFromValidatedSet(was.Domain).Matches(labels.Set(share.Domain)) {
					pods += share.Pods
				}
			}
		}
		if pods >= was.Pods {
			domains = append(domains, was.Domain)
		}
	}
	return domains
}

func (f *follower) avoid(failed []map[string]string) {
	avoided := slices.DeleteFunc(f.avoided(), func(domain map[string]string) bool { return containsDomain(failed, domain) })
	avoided = append(avoided, failed...)
	f.Annotations().Key(record.Avoided).Set(record.Encode(avoided[max(len(avoided)-mostAvoided, 0):]))
}

// countFailure doubles the wait before the next start that is no surer than the last, so that such a job does not restart without end.
func (f *follower) countFailure(wasUnsure bool) {
	if !wasUnsure || !f.hasClock() {
		f.state.Failures, f.state.RetryAt = 0, nil
		return
	}
	if f.state.RetryAt != nil && f.now.Sub(*f.state.RetryAt) > longestBackOff {
		f.state.Failures = 0 // The last start has lasted.
	}
	backOff := f.submission.StuckAfter
	for i := 0; i < f.state.Failures && backOff < longestBackOff; i++ {
		backOff *= 2
	}
	f.state.Failures++
	f.state.RetryAt = ptr.To(f.now.Add(min(backOff, longestBackOff)))
}
