package observe

import (
	"cmp"
	"slices"
	"strings"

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

// HasOwnCount reports whether the manifest has the count. If it names none, or an autoscaler has that, the live one stays.
func (c *Component) HasOwnCount() bool {
	return c.Live == nil || c.Desired.Field("spec", "replicas").Exists() && c.autoscalerOf(c.Desired.Name()) == ""
}

// Replicas returns the count to end with.
func (c *Component) Replicas() int {
	if c.HasOwnCount() {
		return c.Groups
	}
	return c.Live.Field("spec", "replicas").Int(1)
}

// checkPlain refuses what the kind's controller, or the API server, would not go along with.
func (c *Component) checkPlain() {
	replicas, kind := c.Desired.Field("spec", "replicas"), c.Strategy().Field("type")
	if paused := c.Desired.Field("spec", "paused"); object.Get[bool](paused) {
		paused.Forbid("a paused Deployment replaces no pod")
	}
	if c.Live != nil {
		c.RefuseImmutable(c.Live)
	}
	switch autoscaler := cmp.Or(c.autoscalerOf(c.Desired.Name()), c.autoscalerOf(c.Replaces)); {
	case c.BehindRouter && c.ByPartition():
		c.Desired.Forbid(field.NewPath("options", "Replaces"), "a "+c.Kind.Name+" is updated only in place")
	case c.BehindRouter && autoscaler != "":
		replicas.Forbid("the HorizontalPodAutoscaler " + autoscaler + " has the count, so the pods cannot be staged behind a router; update in place, or remove it for the rollout")
	case c.BehindRouter && replicas.Int(0) == 0:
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

// comparePlain finishes compare: such a kind has its bounds outside the template.
func (c *Component) comparePlain(live workload.Template) {
	fewest, _ := live.Bounds()
	c.sameBounds = fewest == c.Replicas() && c.hasOtherFields(live)
	for _, entry := range OwnEntries(c.Desired.Doc) {
		c.sameBounds = c.sameBounds && entry.In(c.Live).Text() == entry.Text()
	}
	if c.Written {
		c.takeOver(live)
	}
	// The template from before an unfinished rollout must come back as it was, or its pods would be replaced too.
	if earlier, known := c.Within(c.Earlier()); known {
		likeness, _ := c.Compare(earlier)
		if c.isEarlier = likeness == workload.Same || c.Stamps(earlier); c.isEarlier && !c.Written {
			c.Stamp = earlier.Annotation(record.Goal).Text()
		}
	}
}

// Settlement is the record of a release, by which a field that the cluster drops is told from one that is yet to be written.
type Settlement struct {
	Spec       string `json:"spec"`
	Generation int    `json:"generation"`
}

// Settlement returns the record for a release that is written now.
func (c *Component) Settlement() Settlement {
	return Settlement{record.Digest(c.Desired.Field("spec").Raw()), c.Live.Field("metadata", "generation").Int(0)}
}

// hasOtherFields reports whether the live service has as much of the desired strategy and other fields as it will take.
func (c *Component) hasOtherFields(live workload.Template) bool {
	if c.SameStrategy(live) && !slices.ContainsFunc(c.OtherFields(), func(name string) bool {
		return !workload.Holds(c.Live.Field("spec", name), c.Desired.Field("spec", name))
	}) {
		return true
	}
	last, now := record.At[Settlement](c.Live.Annotations().Key(record.Settled)), c.Settlement()
	// A Deployment's generation counts its annotations too, and so the record itself.
	if !c.ByPartition() {
		last.Generation++
	}
	if last != now {
		return false
	}
	c.Desired.Field("spec").Note(rollout.CodeTemplateAltered, "the cluster has not kept all of the strategy or of the other fields",
		"compare the live object with the manifest: a field is unknown to the cluster, or needs a feature gate")
	return true
}

// takeOver makes an update again that someone else has begun with the desired template, since it may be stuck or unsafe.
func (c *Component) takeOver(live workload.Template) {
	if recorded := c.Recorded(); recorded.Goal == c.digest && !recorded.Back {
		return
	}
	pods, status := slices.DeleteFunc(slices.Clone(c.pods()), isExiting), c.Live.Field("status")
	updated := status.Field("updatedReplicas").Int(0)
	switch behind := updated < status.Field("replicas").Int(0); {
	case c.Kind.Update.NewestRevision != "":
		// The pods tell their revision, so the template can stay as it is.
		if caughtUp(c.Live) && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !c.isCurrent(pod) }) {
			c.Written, c.Stamp = false, live.Annotation(record.Goal).Text()
		}
	case c.Stamps(live):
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

// OwnEntries returns an object's labels and annotations, without those that tools keep on a stored one.
func OwnEntries(doc *object.Doc) (own []object.Node) {
	byTools := []string{workload.LastApplied, record.Previous, record.Settled, record.Unpinned}
	for _, entries := range []object.Node{doc.Labels(), doc.Annotations()} {
		for key := range entries.Strings() {
			if !slices.Contains(byTools, key) && !strings.HasPrefix(key, "deployment.kubernetes.io/") {
				own = append(own, entries.Key(key))
			}
		}
	}
	return own
}

// isCurrent reports whether a pod is of the template that the live service has.
func (c *Component) isCurrent(pod *corev1.Pod) bool {
	if u := c.Kind.Update; u != nil && u.NewestRevision != "" {
		return pod.Labels[u.RevisionLabel] == c.Live.Field("status", u.NewestRevision).Text()
	}
	return pod.Annotations[record.Goal] == c.Stored.Annotation(record.Goal).Text()
}
