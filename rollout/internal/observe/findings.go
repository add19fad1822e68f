package observe

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// review reports what would fight a staged rollout on Knative, and what that will cost.
func (c *Component) review() {
	if c.checkRolloutDuration(); c.OnKServe() {
		c.reviewKServe()
	}
	if c.Policy.Aborts() {
		return
	}
	if !c.Written {
		c.checkNames()
	}
	for _, r := range c.Revisions {
		if r.Percent > 0 && r.Name != c.Goal.Revision && !r.Replaced && r.KeepsLastPod {
			c.Spec.Note(rollout.CodeOldRevisionDeleted, r.Name+" cannot scale to zero, so it is deleted once its traffic has moved", "enable scale-to-zero, under the KPA class, to keep it")
		}
	}
	if c.KeepsFirstBounds() {
		c.reviewBounds()
	}
}

// Bounds returns where the desired spec has them.
func (c *Component) Bounds() object.Node {
	if c.IsPlain() {
		return c.Desired.Field("spec", "replicas")
	} else if c.OnKServe() {
		return c.Spec.Field("minReplicas")
	}
	return c.Annotation(workload.MinScale)
}

func (c *Component) reviewBounds() {
	for _, r := range c.Revisions {
		if c.wasStamped && c.sameBounds && r.Percent == 100 && !r.recorded && r.MinReplicas != c.Goal.MinReplicas {
			c.Bounds().Note(rollout.CodeBoundsFromRollout, fmt.Sprintf("the manifest was saved after a rollout, and has the %d that its first step left in the spec, while %d is in force", c.Goal.MinReplicas, r.MinReplicas),
				fmt.Sprintf("set it to %d to keep that", r.MinReplicas))
		}
	}
	differ := c.Written && !c.sameBounds
	if pods := c.firstPods(); !c.Written && pods > 0 {
		if c.SharedChange && c != c.Components[0] {
			pods = c.SharedPods
		}
		if differ = !c.TrueBounds && !c.TrueBoundsSuit(pods); c.TrueBounds && pods < c.Goal.MinReplicas {
			c.Bounds().Note(rollout.CodeBornAtFullSize, "the new revision asks for all its pods until the next step cuts it, and may take room that others need", "leave TrueBounds off to stay within the capacity")
		}
	}
	if differ {
		c.Bounds().Note(rollout.CodeSpecBoundsDiffer,
			"the spec keeps the count that the new revision starts with: the true bounds come into force on the revision, but one made outside a rollout would get the spec's",
			"keep the true bounds in the host, or set TrueBounds; a Knative template without a name needs neither")
	}
}

// firstPods returns how many pods the new revision's plan starts with, or 0 if there is none.
func (c *Component) firstPods() int {
	plan, _ := rollout.Preview(c.Goal, c.State)
	for _, stage := range plan.Stages() {
		if stage.New > 0 {
			return stage.New
		}
	}
	return 0
}

// reviewCapacity reports a capacity that limits nothing, as under a misspelt name.
func (s *Service) reviewCapacity() {
	for name := range s.Capacity {
		name = podcost.PlainName(name)
		uses := func(cost corev1.ResourceList) bool {
			return name == corev1.ResourcePods || podcost.ValueOf(name, cost[name]) > 0
		}
		if slices.ContainsFunc(s.Components, func(c *Component) bool { return uses(c.Goal.Cost) }) ||
			slices.ContainsFunc(s.ownPods(), func(pod *corev1.Pod) bool { return uses(rollout.PodCost(pod.Spec)) }) {
			return
		}
	}
	if len(s.Capacity) > 0 {
		s.Desired.Note(rollout.CodeCapacityUnused, "options.Capacity", "the pods are not known to use any of its resources, so it limits nothing", "check its names, or give the pods' cost")
	}
}

func (s *Service) reviewUnwanted() {
	for _, role := range []berth.Component{berth.Transformer, berth.Explainer} {
		selector := workload.Template{Kind: workload.InferenceService, Role: string(role)}.Selector(s.Desired.Name())
		if spec := s.Desired.Field("spec", string(role)); s.OnKServe() && !spec.Exists() && len(s.seen.podsWith(selector)) > 0 {
			spec.Note(rollout.CodeComponentLeftRunning, "KServe leaves the pods of a removed component running, and they take room",
				"once requests no longer go there, delete the Knative Service or the Deployment "+s.NameOf(role))
		}
	}
}

// reviewApply reports a service that is kept by server-side apply, which removes only the fields that it owns.
func (s *Service) reviewApply() {
	managers := s.Desired.Field("metadata", "managedFields")
	if s.Live != nil && slices.ContainsFunc(managers.In(s.Live).Items(), func(entry object.Node) bool {
		return entry.Field("operation").Text() == "Apply" && entry.Field("subresource").Text() == ""
	}) {
		managers.Note(rollout.CodeServerSideApply, "a later server-side apply conflicts with what the rollout writes, and keeps what it leaves, such as a template's name under which Knative refuses any change",
			"make later updates rollouts too, or replace the whole object, as kubectl replace does")
	}
}
