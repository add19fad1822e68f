package observe

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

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
			c.Spec.Note(rollout.CodeOldRevisionStopped, r.Name+" cannot scale to zero, so it is stopped once its traffic has moved, and no request will wake it",
				"to go back later, roll out its manifest; or enable scale-to-zero, under the KPA class")
		}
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

// reviewApply reports a service that is kept by server-side apply, which removes only the fields that it owns.
func (s *Service) reviewApply() {
	managers := s.Desired.Field("metadata", "managedFields")
	if s.Live != nil && slices.ContainsFunc(managers.In(s.Live).Items(), func(entry object.Node) bool {
		return entry.Field("operation").Text() == "Apply" && entry.Field("subresource").Text() == ""
	}) {
		managers.Note(rollout.CodeServerSideApply, "a later server-side apply conflicts with the fields that the rollout changes, as after a client-side apply",
			"make later updates rollouts too, or let that apply force its conflicts")
	}
}
