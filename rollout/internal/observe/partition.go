package observe

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

func isUnfinished(g engine.Group) bool { return !g.Current || !g.Ready }

func (c *Component) observePartition() {
	u := c.Kind.Update
	p := &engine.Partition{CanSurge: u.Surges != nil && (c.Live == nil || u.Surges(c.Live))}
	p.InOrder = u.Surges == nil && c.Desired.Field("spec", "podManagementPolicy").Text() != "Parallel"
	if c.State.Partition = p; c.Stored == nil {
		return
	}
	for _, count := range []object.Node{c.Live.Field("spec", "replicas"), c.Stored.Partition()} {
		if count.Int(0) < 0 {
			count.Reject("must not be negative")
			return
		}
	}
	r := &c.State.Revisions[0]
	p.Replicas, p.At = min(r.MinReplicas, check.MaxReplicas), c.Stored.Partition().Int(0)
	p.Surge, p.Unavailable, _ = workload.Fenceposts(c.Stored.OwnStrategy(), p.Replicas) // The cluster has checked it.
	p.Lags = !caughtUp(c.Live) && (u.NewestRevision != "" || c.Live.Field("status", "observedGeneration").Exists())
	c.State.KeptReady = p.Replicas - p.Unavailable
	for _, pods := range c.groupsOf(c.pods()) {
		if ordinal := u.Ordinal(c.Live, pods[0]); ordinal >= 0 && ordinal < 2*check.MaxReplicas {
			p.Groups = append(p.Groups, make([]engine.Group, max(0, ordinal+1-len(p.Groups)))...)
			p.Groups[ordinal] = c.groupOf(pods, ordinal >= p.At)
		}
	}
	c.State.RouteReady = !p.Lags && len(p.Groups) >= p.Replicas && !slices.ContainsFunc(p.Groups[min(p.At, p.Replicas):], isUnfinished)
}

func (c *Component) groupOf(pods []*corev1.Pod, abovePartition bool) engine.Group {
	group := engine.Group{Present: true, Ready: c.isWhole(pods), Exiting: slices.ContainsFunc(pods, isExiting)}
	group.Current = !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !c.isCurrent(pod) })
	group.Leader = slices.MinFunc(pods, func(a, b *corev1.Pod) int { return len(a.Name) - len(b.Name) }).Name // Workers' names begin with their leader's.
	hasClaims := len(c.Live.Field("spec").Field(c.Kind.Update.Claims...).Items()) > 0
	group.KeepsData = c.Unasked && hasClaims && group.Current && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !hasBeenReady(pod) })
	// Below the partition a pod comes back on the revision that was last whole.
	status, newest := c.Live.Field("status"), c.Kind.Update.NewestRevision
	if newest != "" && !group.Current && !group.Ready && !group.Exiting && (abovePartition && c.State.Partition.InOrder || !abovePartition && status.Field("currentRevision").Text() == status.Field(newest).Text()) {
		group.Stuck = pods[0].Name
	}
	return group
}

// PodNamed returns one of the component's.
func (c *Component) PodNamed(name string) *object.Doc {
	pods := c.pods()
	return object.Open(c.Desired.Report, pods[slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name })], podKind, nil)
}

// unreadyCause names the pod that the partition waits for, where the cluster gives no reason.
func (c *Component) unreadyCause() *rollout.Cause {
	var cause *rollout.Cause
	for _, pod := range slices.Concat(c.podsOf[c.nameIn(c.Desired.Name())], c.outgoing) {
		if cause == nil && !isReady(pod) && !isExiting(pod) {
			cause = cmp.Or(causeIn(pod, ""), &rollout.Cause{Kind: rollout.CauseNotReady, Pod: pod.Name, Reason: "NotReady"})
			cause.Final = false // It may be an old pod, which the rollout will replace.
		}
	}
	return cause
}

// hasBeenReady reports whether a pod is ready, or has stopped being so. The kubelet first calls a pod unready as it starts it.
func hasBeenReady(pod *corev1.Pod) bool {
	const slack = 2 * time.Second
	return isReady(pod) || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && pod.Status.StartTime != nil && c.LastTransitionTime.Sub(pod.Status.StartTime.Time) > slack
	})
}
