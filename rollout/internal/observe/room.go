package observe

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

func (s *Service) owns(pod *corev1.Pod) bool {
	return s.ownerOf(pod) != ""
}

// ownerOf returns the service's name or that of the one it replaces, if a pod is of either.
func (s *Service) ownerOf(pod *corev1.Pod) string {
	kind := s.Desired.Kind
	for _, name := range [...]string{s.Desired.Name(), s.Replaces} {
		if name != "" && (kind.OwnerLabel != "" && pod.Labels[kind.OwnerLabel] == name || kind.OwnerLabel == "" && kind.Update.Owns(name, pod)) {
			return name
		}
	}
	return ""
}

func (s *Service) ownPods() []*corev1.Pod {
	return slices.DeleteFunc(s.seen.podsWith(nil), func(pod *corev1.Pod) bool { return !s.owns(pod) })
}

// runs reports whether a pod is the component's, in any revision.
func (c *Component) runs(pod *corev1.Pod) bool {
	return c.owns(pod) && (c.Kind.RoleLabel == "" || pod.Labels[c.Kind.RoleLabel] == c.Role)
}

// sortPods groups the component's pods by revision. Once a Deployment has the desired template, the pods of others are outgoing.
func (c *Component) sortPods() {
	c.podsOf, c.outgoing = map[string][]*corev1.Pod{}, nil
	for _, pod := range c.ownPods() {
		name := pod.Labels[workload.RevisionLabel]
		if name == "" || c.ByDeployment() {
			name = c.nameIn(c.ownerOf(pod))
		}
		switch {
		case !c.runs(pod):
		case c.ByDeployment() && c.isInForce() && !c.isCurrent(pod):
			c.outgoing = append(c.outgoing, pod)
		default:
			c.podsOf[name] = append(c.podsOf[name], pod)
		}
	}
}

// observeRoom sets the limits for this component: the service's, less what its other components
// have or will need. A SharedChange starts the later Deployments at once.
func (c *Component) observeRoom() {
	c.sortPods()
	c.observeQuotas()
	c.State.Capacity, c.rivals, c.movers = c.Capacity, nil, nil
	for _, pod := range c.seen.podsWith(nil) {
		if c.ofFellow(pod) && !c.runs(pod) {
			reserve(&c.State.Capacity, rollout.PodCost(pod.Spec), 1)
		}
	}
	for i, other := range c.Components {
		if other == c {
			continue
		}
		more, earlier := max(other.unborn(), other.Goal.MinReplicas-len(other.pods())), i < slices.Index(c.Components, c)
		if c.SharedChange && other.IsRaw() && !other.Written && !earlier {
			more = max(more, 1)
		}
		switch {
		case c.BehindRouter:
		case earlier || c.SharedChange || c.Live == nil:
			c.Reserve(other, more)
		default:
			c.reserve(other.Goal.Cost, more) // Its own turn counts this one's pods on the nodes.
		}
		if earlier && !other.Written && other.changesShape() {
			c.movers = append(c.movers, turnover.Rival{Spec: &other.pod.PodSpec, Pods: other.Goal.MinReplicas})
		}
	}
	for i := range c.claims {
		c.yield(&c.claims[i], false)
	}
	c.observeNodes()
	// A caller who skips the room has said that the quotas tell it.
	told := len(c.Capacity) > 0 || c.SkipRoom && (len(c.State.Quota.Allowed) > 0 || len(c.State.Scoped) > 0)
	c.State.RoomUnknown = c.snapshot == nil && !told
}

// unborn returns the pods that a template which is written has yet to start. KServe gets to each component in its own time.
func (c *Component) unborn() int {
	switch target := c.Revision(c.Goal.Revision); {
	case target == nil || target.IsReady || target.Failed || target.Leaving || target.Parked:
		return 0
	case target.Name == awaitedName && len(c.placeholders()) > 0:
		return 0
	default:
		return max(0, target.MinReplicas-target.Ready-target.Starting)
	}
}

// changesShape reports whether the new pods may take other room than the old ones give back.
func (c *Component) changesShape() bool {
	old := c.pod.sample
	return old != nil && (!same(podcost.List(&old.Spec, podcost.Requests), podcost.List(&c.pod.PodSpec, podcost.Requests)) || !same(old.Spec.NodeSelector, c.pod.NodeSelector))
}

// Reserve takes from the component the room of so many new pods of another.
func (c *Component) Reserve(other *Component, pods int) {
	if c.reserve(other.Goal.Cost, pods); pods > 0 {
		pod, _ := other.podFor("")
		c.addRival(turnover.Rival{Spec: &pod.Spec, Pods: pods})
	}
}

func (c *Component) addRival(rival turnover.Rival) {
	if rival.Pods > 0 {
		c.rivals = append(c.rivals, rival)
	}
	c.observeNodes() // The answers so far are without it.
}

func (c *Component) reserve(cost corev1.ResourceList, pods int) {
	reserve(&c.State.Capacity, cost, pods)
	reserve(&c.State.Quota.Allowed, cost, pods)
	for i := range c.State.Scoped {
		reserve(&c.State.Scoped[i].Allowed, cost, pods)
	}
}
