package observe

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// Previous records on a workload what it was before an update by partition began.
type Previous struct {
	// Goal is the digest of the template that is being rolled out. Back says that an abort has written the earlier one again.
	Goal string `json:"goal"`
	Back bool   `json:"back,omitempty"`
	// Object has the spec, the labels and the annotations.
	Object json.RawMessage `json:"object"`
}

// Recorded returns the live service's record, which is zero if it has none.
func (c *Component) Recorded() Previous {
	if c.Live == nil || !c.ByPartition() {
		return Previous{}
	}
	return record.At[Previous](c.Live.Annotations().Key(record.Previous))
}

// Earlier returns the service as that record has it, or nil.
func (c *Component) Earlier() *object.Doc {
	// This decoder keeps whole numbers whole, as an unstructured object has them.
	var content map[string]any
	if utiljson.Unmarshal(c.Recorded().Object, &content) == nil && content != nil {
		return object.Of(content)
	}
	return nil
}

// ToRecord returns the record for writing the desired template. That of an unfinished rollout still has the last version that was whole.
func (c *Component) ToRecord() Previous {
	previous := Previous{Goal: c.digest, Object: c.Recorded().Object}
	if recorded, p := c.Recorded(), c.State.Partition; previous.Object == nil || !recorded.Back && !p.Lags && len(p.Groups) == p.Replicas && !slices.ContainsFunc(p.Groups, isUnfinished) {
		kept := object.Of(map[string]any{"spec": c.Live.Field("spec").Raw()})
		for _, entry := range OwnEntries(c.Live) {
			entry.In(kept).Set(entry.Raw())
		}
		previous.Object = kept.JSON()
	}
	return previous
}

func isUnfinished(g rollout.Group) bool { return !g.Current || !g.Ready }

func (c *Component) observePartition() {
	u, recorded := c.Kind.Update, c.Recorded()
	p := &rollout.Partition{CanSurge: u.Surges != nil && (c.Live == nil || u.Surges(c.Live))}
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
	p.Replicas, p.At, p.Unavailable = min(r.MinReplicas, check.MaxReplicas), c.Stored.Partition().Int(0), 1
	if strategy := c.Stored.OwnStrategy(); strategy != nil {
		p.Surge, p.Unavailable, _ = workload.Fenceposts(strategy, p.Replicas) // The cluster has checked it.
	}
	p.Lags = !caughtUp(c.Live) && (u.NewestRevision != "" || c.Live.Field("status", "observedGeneration").Exists())
	p.WayBack, p.Back = recorded.Goal == c.digest && !recorded.Back && c.Earlier() != nil && !c.isEarlier, recorded.Goal == c.digest && recorded.Back && !c.Written
	r.Staged, c.State.KeptReady = r.Staged || recorded.Goal != "", p.Replicas-p.Unavailable
	for _, pods := range c.groupsOf(c.pods()) {
		if ordinal := u.Ordinal(c.Live, pods[0]); ordinal >= 0 && ordinal < 2*check.MaxReplicas {
			p.Groups = append(p.Groups, make([]rollout.Group, max(0, ordinal+1-len(p.Groups)))...)
			p.Groups[ordinal] = c.groupOf(pods, ordinal >= p.At)
		}
	}
	c.State.RouteReady = !p.Lags && len(p.Groups) >= p.Replicas && !slices.ContainsFunc(p.Groups[min(p.At, p.Replicas):], isUnfinished)
}

func (c *Component) groupOf(pods []*corev1.Pod, abovePartition bool) rollout.Group {
	group := rollout.Group{Present: true, Ready: c.isWhole(pods), Exiting: slices.ContainsFunc(pods, isExiting)}
	group.Current = !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !c.isCurrent(pod) })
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
		}
	}
	return cause
}
