package platform

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/rollout/internal/room"
)

// roomFacts takes all services of the rollout.
func (c *Component) roomFacts(all []*Service) room.Facts {
	facts := room.Facts{
		Seen:     c.seen,
		Snapshot: c.snapshot, NodesCanBeAdded: c.Cluster.NodesCanBeAdded,
		Capacity: c.Capacity, SkipsNodes: c.SkipRoom,
		Group: c.Group, GroupsOf: c.groupsOf,
		Runs: c.runs, Selectors: c.selectors(), Own: c.ownOnNodes(),
		PodsOf: c.podsOf, Outgoing: c.outgoing,
		InPlace: c.InPlace, Written: c.Written,
	}
	facts.InRollout = func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(all, func(s *Service) bool { return s.owns(pod) })
	}
	facts.OwnVolumes, _ = c.ownVolumes()
	for _, part := range c.parts() {
		facts.Parts = append(facts.Parts, room.Part{Pod: part.pod, Size: part.Size, Labels: part.newLabels})
	}
	if c.Group != nil {
		facts.ExclusiveKey = c.Desired.Annotations().Key(c.Group.ExclusiveAnnotation).Text()
	}
	for _, r := range c.revisions.all() {
		slab.Put(&facts.Deployments, r.Name, r.Deployment)
	}
	return facts
}

// leaveRoomForOthers takes away what the service's other components have or will need, and what other rollouts have claimed.
func (c *Component) leaveRoomForOthers() {
	own := slices.Index(c.Components, c)
	for i, other := range c.Components {
		if other == c {
			continue
		}
		goesFirst := i < own
		more := max(other.platform.unborn(), other.Goal.MinReplicas-len(other.pods()))
		if startsAlong := c.SharedChange && other.surgesAtOnce && !other.Written; startsAlong && !goesFirst {
			more = max(more, 1)
		}
		switch {
		case c.BehindRouter: // They share the room by their claims.
		case goesFirst || c.SharedChange || c.Live == nil:
			c.Room.Reserve(other.Room, more)
		default:
			c.Room.ReserveQuota(other.Room, more) // Its own turn counts this one's pods on the nodes.
		}
		if goesFirst && !other.Written {
			c.Room.Follow(other.Room)
		}
	}
	for i := range c.call.Rivals {
		c.Room.Yield(&c.call.Rivals[i])
	}
}

// selectors returns the labels of the component's pods, and of those that they replace.
func (c *Component) selectors() (all []map[string]string) {
	if c.Kind.OwnerLabel != "" {
		for _, name := range namesOf(c.Desired, c.Replaces) {
			all = append(all, c.Selector(name))
		}
		return all
	}
	all = append(all, c.Identity)
	if c.Replaced != nil {
		if replaced := c.Replaced.Field("spec", "selector", "matchLabels").Strings(); len(replaced) > 0 {
			all = append(all, replaced)
		}
	}
	return all
}

// ownOnNodes tells a snapshot the component's pods. Where no label names their owner, those of their revisions do.
func (c *Component) ownOnNodes() (all []fit.Pods) {
	key, values := c.Kind.OwnerLabel, namesOf(c.Desired, c.Replaces)
	if key == "" {
		key, values = c.Kind.Update.RevisionLabel, nil
		for _, pod := range c.ownPods() {
			values = append(values, pod.Labels[key])
		}
		slices.Sort(values)
	}
	for _, value := range slices.Compact(values) {
		own := fit.Pods{Key: key, Value: value, Namespace: c.seen.Namespace, Role: c.Role}
		if c.Kind.RoleLabel != "" {
			own.Controller = &fit.Controller{RoleKey: c.Kind.RoleLabel}
		}
		all = append(all, own)
	}
	return all
}
