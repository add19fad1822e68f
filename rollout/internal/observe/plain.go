package observe

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

var autoscalerKind = object.Kind{APIVersion: "autoscaling/v2", Name: "HorizontalPodAutoscaler", GoPackage: "api/autoscaling/v2"}

// IsPlain reports whether the service has spec.replicas, and a controller of its own that replaces its pods.
func (s *Service) IsPlain() bool { return s.Desired.Kind.Update != nil }

// ByPartition reports whether the rollout itself lets the controller replace each group.
func (s *Service) ByPartition() bool { return s.IsPlain() && s.Desired.Kind.Update.Rolling != "" }

// autoscalerOf returns the name of the autoscaler that has a service's replicas, or "".
func (s *Service) autoscalerOf(service string) string {
	for _, doc := range s.seen.labelled(autoscalerKind, nil) {
		if target := doc.Field("spec", "scaleTargetRef"); target.Field("kind").Text() == s.Desired.Kind.Name && target.Field("name").Text() == service {
			return doc.Name()
		}
	}
	return ""
}

// ReplicasIn returns the count that a form of the service asks for. If an autoscaler has the count, the live one stays.
func (c *Component) ReplicasIn(service *object.Doc) int {
	if c.Live != nil && c.autoscalerOf(c.Desired.Name()) != "" {
		service = c.Live
	}
	return service.Field("spec", "replicas").Int(1)
}

// Replicas returns the desired count.
func (c *Component) Replicas() int { return c.ReplicasIn(c.Desired.Doc) }

// checkPlain refuses what the kind's controller, or the API server, would not go along with.
func (c *Component) checkPlain() {
	replicas, kind := c.Desired.Field("spec", "replicas"), c.Strategy().Field("type")
	paused := c.Desired.Field("spec", "paused")
	pausedMidway := c.Stored != nil && c.hasOurStamp() && !paused.In(c.Manifest).Exists()
	if object.Get[bool](paused) && !pausedMidway && !c.Policy.Aborts() {
		paused.Forbid("a paused Deployment replaces no pod; resume it first")
	}
	if c.Live != nil {
		c.RefuseFixed(c.Live)
	}
	switch autoscaler := cmp.Or(c.autoscalerOf(c.Desired.Name()), c.autoscalerOf(c.Replaces)); {
	case c.BehindRouter && c.ByPartition():
		c.Desired.Forbid(field.NewPath("options", "Replaces"), "a "+c.Kind.Name+" is updated only in place")
	case c.BehindRouter && autoscaler != "":
		replicas.Forbid("the HorizontalPodAutoscaler " + autoscaler + " has the count, so the pods cannot be staged behind a router; update in place, or remove it for the rollout")
	case c.BehindRouter && replicas.In(c.Manifest).Int(0) == 0:
		replicas.Forbid("give the count to end with, above 0, since all traffic will go there")
	case !c.ByPartition():
	case kind.Text() == "OnDelete":
		kind.Forbid("it leaves replacing the pods to someone else; use RollingUpdate")
	case c.Partition().Int(0) > 0 && c.Partition().Int(0) < c.Replicas():
		c.Partition().Forbid("the rollout sets this itself; use the policy's PauseAt to stop part of the way")
	}
	if c.Live != nil && !c.seen.listed[autoscalerKind] && c.Replicas() != replicas.In(c.Live).Int(1) && !c.BehindRouter {
		replicas.Note(rollout.CodeNotRead, "the horizontalpodautoscalers were not read, so the count is written even if one of them has it", "allow listing them, or leave replicas out")
	}
}

// compareInPlace finishes compare for a workload whose own controller replaces its pods.
func (c *Component) compareInPlace(live workload.Template) {
	if c.Written && c.IsPlain() && !c.HasRecord() {
		c.takeOver(live)
	}
	// The template from before an unfinished rollout must come back as it was, or its pods would be replaced too.
	if earlier, known := c.Within(c.earlier); known {
		likeness, _ := c.Compare(c.forComparing(earlier))
		c.isEarlier = likeness == workload.Same || record.DigestIn(earlier.Stamp()) == c.digest && likeness == workload.Extended
		if c.isEarlier && !c.Written && !c.HasRecord() {
			c.Stamp = earlier.Stamp()
		}
	}
}

// findWayBack tells whether an abort can write the earlier template in place, or has done so.
func (c *Component) findWayBack() {
	earlier, known := c.Within(c.earlier)
	if !known || c.Stored == nil || !c.ByDeployment() || !c.HasRecord() {
		return
	}
	worthwhile := !c.Unasked || !c.Previous.Broken
	c.State.WayBack = c.Written && !c.isEarlier && worthwhile
	c.State.Back = !c.Written && c.Stored.Stamp() == earlier.Stamp()
}

// takeOver makes an update again that someone else has begun with the desired template, since it may be stuck or unsafe.
func (c *Component) takeOver(live workload.Template) {
	pods, status := slices.DeleteFunc(slices.Clone(c.pods()), isExiting), c.Live.Field("status")
	updated := status.Field("updatedReplicas").Int(0)
	switch behind := updated < status.Field("replicas").Int(0); {
	case c.Kind.Update.NewestRevision != "":
		// The pods tell their revision, so the template can stay as it is. Our own partition needs no taking over.
		ours := c.hasOurStamp() && !c.KeepsRecord()
		if !ours && caughtUp(c.Live) && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !c.isCurrent(pod) }) {
			c.Written, c.Stamp = false, live.Annotation(record.Goal).Text()
		}
	case c.hasOurStamp():
		if restart := live.Annotation(workload.RestartedAt).Text(); restart != "" && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Annotations[workload.RestartedAt] != restart }) {
			c.Written, c.Stamp = false, c.freshStamp()
		}
	case c.Group == nil:
		c.Written = !behind
	case behind:
		// A group whose workers are yet to be made is not counted as updated either.
		revision := c.Kind.Update.RevisionLabel
		whole := slices.DeleteFunc(c.groupsOf(pods), func(group []*corev1.Pod) bool { return !c.isWhole(group) })
		c.Written = len(whole) <= updated && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[revision] != pods[0].Labels[revision] })
	}
}

// isCurrent reports whether a pod is of the template that the live service has.
func (c *Component) isCurrent(pod *corev1.Pod) bool {
	if u := c.Kind.Update; u != nil && u.NewestRevision != "" {
		return pod.Labels[u.RevisionLabel] == c.Live.Field("status", u.NewestRevision).Text()
	}
	return pod.Annotations[record.Goal] == c.Stored.Annotation(record.Goal).Text()
}
