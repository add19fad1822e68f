package observe

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

func (s *Service) owns(pod *corev1.Pod) bool {
	name := pod.Labels[s.Desired.Kind.OwnerLabel]
	return name != "" && (name == s.Replaces || name == s.Desired.Name())
}

func (s *Service) ownPods() []*corev1.Pod {
	return slices.DeleteFunc(s.seen.podsWith(nil), func(pod *corev1.Pod) bool { return !s.owns(pod) })
}

// runs reports whether a pod is the component's, in any revision.
func (c *Component) runs(pod *corev1.Pod) bool {
	return c.owns(pod) && (c.Kind.RoleLabel == "" || pod.Labels[c.Kind.RoleLabel] == c.Role)
}

// sortPods groups the component's pods by revision. A Deployment that has the desired template has only that one's: the others are as good as gone.
func (c *Component) sortPods() {
	c.podsOf = map[string][]*corev1.Pod{}
	for _, pod := range c.ownPods() {
		name := pod.Labels[workload.RevisionLabel]
		if c.IsRaw() {
			name = c.NameOf(c.Component())
		}
		if c.runs(pod) && (!c.IsRaw() || !c.Written || pod.Annotations[record.Goal] == c.Stored.Annotation(record.Goal).Text()) {
			c.podsOf[name] = append(c.podsOf[name], pod)
		}
	}
}

// observeRoom sets the limits for this component: the service's, less what its other components
// have or will need. A SharedChange starts the later ones at once, and if whole the earlier ones count too.
func (c *Component) observeRoom(whole bool) {
	c.sortPods()
	c.observeQuotas()
	c.State.Capacity, c.crowding = c.Capacity, nil
	for _, pod := range c.ownPods() {
		if !c.runs(pod) {
			reserve(&c.State.Capacity, rollout.PodCost(pod.Spec), 1)
		}
	}
	for i, other := range c.Components {
		more, earlier := max(0, other.Goal.MinReplicas-len(other.pods())), i < slices.Index(c.Components, c)
		if c.SharedChange && !other.Written && (whole || !earlier) {
			more = max(more, other.SharedPods)
		}
		if other == c {
			continue
		}
		// Its new pods need not land where its old ones are.
		if c.Reserve(other.Goal.Cost, more); !other.Written && (earlier || c.SharedChange) {
			more = max(more, other.Goal.MinReplicas)
		}
		if more > 0 {
			c.crowding = podcost.Plus(c.crowding, other.Goal.Cost, more)
		}
	}
	c.observeNodes()
}

// Reserve takes the room of so many pods from the component.
func (c *Component) Reserve(cost corev1.ResourceList, pods int) {
	reserve(&c.State.Capacity, cost, pods)
	reserve(&c.State.Quota.Allowed, cost, pods)
	for i := range c.State.Scoped {
		reserve(&c.State.Scoped[i].Allowed, cost, pods)
	}
}
