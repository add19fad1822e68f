package platform

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// SkipRoomField is the field of a service's findings about room that was not read.
func SkipRoomField(desired *workload.Workload) string {
	return desired.PathOf("options", "SkipRoom").String()
}

// reviewReads reports what the rollout goes by and was not read.
func (s *Service) reviewReads() {
	unread := func(message, cure string) {
		s.Desired.Note(rollout.CodeNotRead, SkipRoomField(s.Desired), message, cure)
	}
	if s.snapshot == nil && !s.SkipRoom {
		unread("the nodes were not read, so without a Capacity the rollout goes by the workload's own strategy, or one pod at a time",
			"allow listing nodes, and pods in all namespaces, or give a Snapshot")
	} else if s.snapshot == nil && len(s.Capacity) == 0 {
		unread("the nodes were not read, so the rollout goes by the quotas, or without any by the workload's own strategy or one pod at a time",
			"leave SkipRoom off, or give a Snapshot or a Capacity")
	}
	for _, kind := range roomKinds(s.Desired, s.Options) {
		if !s.seen.Has(kind) && s.misses(kind) {
			unread("the "+kind.Resource().Resource+" were not read, so the new pods may be refused, or take other room than is counted", "leave SkipRoom off, and allow listing them")
		}
	}
	if !s.seen.Has(workload.Lease) && !s.BehindRouter && s.Live != nil && s.hasUnwritten() {
		s.Desired.Note(rollout.CodeNotRecorded, s.Desired.PathOf("leases").String(), "they were not read, so the earlier spec is not kept, and an abort works only while an old revision has traffic",
			"allow listing, creating, patching and deleting Leases in the namespace")
	}
}

// misses reports whether the count of the room is worse for not having read a kind.
func (s *Service) misses(kind object.Kind) bool {
	switch kind {
	case listed.Node, listed.Pod, listed.Event:
		return false
	case listed.DeviceClass, volume.PersistentVolume, volume.Class, volume.Driver:
		return false // Running pods may stand in for these. Where they do not, the room has a doubt.
	case listed.Namespace:
		return !s.SkipRoom && len(s.ownPods()) == 0 // A pod shows what it does.
	case admit.ResourceClaimTemplate:
		return !s.SkipRoom || len(s.seen.Rules.Quotas) > 0
	}
	return !s.SkipRoom
}

// reviewCapacity reports a capacity that limits nothing, as under a misspelt name.
func (s *Service) reviewCapacity() {
	for name := range s.Capacity {
		name = podcost.PlainName(name)
		uses := func(cost corev1.ResourceList) bool {
			return name == corev1.ResourcePods || podcost.ValueOf(name, cost[name]) > 0
		}
		if slices.ContainsFunc(s.Components, func(c *Component) bool { return uses(c.Goal.Cost) }) ||
			slices.ContainsFunc(s.ownPods(), func(pod *corev1.Pod) bool { return uses(s.seen.CostOf(pod)) }) {
			return
		}
	}
	if len(s.Capacity) > 0 {
		s.Desired.Note(rollout.CodeCapacityUnused, s.Desired.PathOf("options", "Capacity").String(), "the pods are not known to use any of its resources, so it limits nothing", "check its names, or give the pods' cost")
	}
}

// reviewApply reports a service that is kept by server-side apply, which removes only the fields that it owns.
func (s *Service) reviewApply() {
	managers := s.Desired.Field("metadata", "managedFields")
	if s.Live != nil && s.call.Applier == "" && slices.ContainsFunc(managers.In(s.Live).Items(), func(entry object.Node) bool {
		return entry.Field("operation").Text() == "Apply" && entry.Field("subresource").Text() == ""
	}) {
		managers.Note(rollout.CodeServerSideApply, "a later server-side apply conflicts with the fields that the rollout changes, as after a client-side apply",
			"give the driver's rollout that field manager, or let that apply force its conflicts")
	}
}
