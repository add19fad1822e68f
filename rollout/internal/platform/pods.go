package platform

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

func (c *Component) pods() []*corev1.Pod { return c.podsIn(c.Desired.Name()) }

// podsIn returns the component's pods, with its workers', in the named service.
func (c *Component) podsIn(service string) []*corev1.Pod {
	if c.Kind.OwnerLabel != "" {
		return c.seen.PodsWith(c.Selector(service))
	}
	return slices.DeleteFunc(c.seen.PodsWith(nil), func(pod *corev1.Pod) bool { return !c.Kind.Update.Owns(service, pod) })
}

// nameIn stands for the component in the named service, where it has no revision to name.
func (c *Component) nameIn(service string) string {
	if c.Kind.Components == nil {
		return service
	}
	return service + "-" + c.Role
}

func (s *Service) owns(pod *corev1.Pod) bool { return s.ownerOf(pod) != "" }

// ownerOf returns the service's name or that of the one it replaces, if a pod is of either.
func (s *Service) ownerOf(pod *corev1.Pod) string {
	for _, name := range [...]string{s.Desired.Name(), s.Replaces} {
		if name != "" && s.Desired.Kind.Owns(name, pod) {
			return name
		}
	}
	return ""
}

func (s *Service) ownPods() []*corev1.Pod {
	return slices.DeleteFunc(s.seen.PodsWith(nil), func(pod *corev1.Pod) bool { return !s.owns(pod) })
}

// runs reports whether a pod is the component's, in any revision.
func (c *Component) runs(pod *corev1.Pod) bool {
	return c.owns(pod) && (c.Kind.RoleLabel == "" || pod.Labels[c.Kind.RoleLabel] == c.Role)
}

// countPod adds a pod to a revision's counts, and takes its cost from the first.
func (s *Service) countPod(r *engine.Revision, pod *corev1.Pod) {
	switch {
	case pod.DeletionTimestamp != nil:
		r.Terminating++
	case listed.IsReady(pod):
		r.Ready++
	default:
		r.Starting++
	}
	noteAwaited(r, pod)
	if r.Cost == nil {
		r.Cost = s.seen.CostOf(pod)
	}
}

// noteAwaited names a pod as one that a wait for the revision may be for, if it is the first of its sort.
func noteAwaited(r *engine.Revision, pod *corev1.Pod) {
	named := engine.Pod{Name: pod.Name, Node: pod.Spec.NodeName}
	switch {
	case listed.IsExiting(pod):
		r.ExitingPod = cmp.Or(r.ExitingPod, named)
	case !listed.IsReady(pod):
		r.StartingPod = cmp.Or(r.StartingPod, named)
	}
}

// groupsOf sorts pods into their groups, with the one that an update replaces last first. A pod that works alone is a group of one.
func (c *Component) groupsOf(pods []*corev1.Pod) (groups [][]*corev1.Pod) {
	places := map[string]int{}
	for _, pod := range pods {
		if c.Group == nil {
			groups = append(groups, []*corev1.Pod{pod})
			continue
		}
		key := pod.Labels[c.Group.GroupKey]
		if _, known := places[key]; !known {
			places[key], groups = len(groups), append(groups, nil)
		}
		groups[places[key]] = append(groups[places[key]], pod)
	}
	if c.HasPartition() && c.Live != nil {
		ordinal := c.Kind.Update.Ordinal
		slices.SortStableFunc(groups, func(a, b []*corev1.Pod) int { return ordinal(c.Live, a[0]) - ordinal(c.Live, b[0]) })
		return groups
	}
	// A Deployment stops its unready pods first.
	var whole, others [][]*corev1.Pod
	for _, group := range groups {
		if c.Group == nil || c.isWhole(group) {
			whole = append(whole, group)
		} else {
			others = append(others, group)
		}
	}
	return append(whole, others...)
}

// isWhole judges by the pods: a controller may call a group ready while its workers are Pending.
func (c *Component) isWhole(group []*corev1.Pod) bool {
	size := 0
	if update := c.Kind.Update; update != nil {
		size, _ = strconv.Atoi(group[0].Annotations[update.SizeAnnotation]) // A pod that works alone has none.
	}
	isDown := func(pod *corev1.Pod) bool { return !listed.IsReady(pod) || listed.IsExiting(pod) }
	return len(group) >= size && !slices.ContainsFunc(group, isDown)
}
