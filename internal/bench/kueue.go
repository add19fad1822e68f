package main

import (
	"context"
	"log"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	kueuetesting "sigs.k8s.io/kueue/pkg/util/testing"
	builders "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"

	"github.com/berth/berth/gang"

	"github.com/berth/berth/internal/testkit/stopwatch"
)

var keptSnapshot gang.Snapshot

// kueueSnapshot starts from an empty cache, as Berth starts from nothing.
func (c *cluster) kueueSnapshot(kube client.Client) *scheduler.TASFlavorSnapshot {
	return must(c.kueueCache(kube).Snapshot(context.Background())).ClusterQueue("all").TASFlavors["gpu"]
}

func (c *cluster) kueueCache(kube client.Client) *scheduler.Cache {
	cache, quiet := scheduler.New(kube), logr.Discard()
	cache.AddOrUpdateTopology(quiet, builders.MakeTopology("racks").Levels("block", "rack", corev1.LabelHostname).Obj())
	cache.AddOrUpdateResourceFlavor(quiet, builders.MakeResourceFlavor("gpu").TopologyName("racks").NodeLabel("pool", "gpu").Obj())
	queue := builders.MakeClusterQueue("all").ResourceGroup(*builders.MakeFlavorQuotas("gpu").Resource(corev1.ResourceCPU, "1000000").Obj()).Obj()
	if err := cache.AddClusterQueue(context.Background(), queue); err != nil {
		log.Fatal(err)
	}
	for i := range c.nodes {
		cache.TASCache().SyncNode(&c.nodes[i])
	}
	for i := range c.pods {
		cache.TASCache().Update(&c.pods[i], quiet)
	}
	return cache
}

// assigning returns the work of one assignment by Kueue, once it has checked that Berth agrees with it.
func (c *cluster) assigning(kube client.Client) work {
	ours, theirs, level := c.snapshot(), c.kueueSnapshot(kube), "rack"
	var requests []scheduler.FlavorTASRequests
	for _, member := range c.requests() {
		request := scheduler.FlavorTASRequests{{
			PodSet:            &kueue.PodSet{Name: "workers", Template: *member.Template, TopologyRequest: &kueue.PodSetTopologyRequest{Required: &level}},
			SinglePodRequests: resources.NewRequests(member.Template.Spec.Containers[0].Resources.Requests),
			Count:             gangSize,
		}}
		requests = append(requests, request)

		result := theirs.FindTopologyAssignmentsForFlavor(request)
		agree(result.Failure() == nil, "whether the gang fits")
		theirRack, _ := ours.DomainOf(result["workers"].TopologyAssignment.Domains[0].Values[0], level)
		rooms := must(ours.Rooms(racks, member))
		room := func(domain gang.Domain) int {
			return rooms[slices.IndexFunc(rooms, func(r gang.Room) bool { return r.Domain.String() == domain.String() })].Pods
		}
		agree(room(theirRack) == room(must(ours.Fit(racks, member)).Domain(0, 0)), "how tight the best rack is")
	}
	return func(turn int) { theirs.FindTopologyAssignmentsForFlavor(requests[turn%len(requests)]) }
}

func gangRows() []string {
	ctrllog.SetLogger(logr.Discard())
	c, kube := newCluster(5120, false), kueuetesting.NewFakeClient()
	assignment, picky := c.assigning(kube), newCluster(5120, true)
	fit := stopwatch.Compare("fit", c.fitting(), assignment)
	stopwatch.Compare("fit, taints and selector", picky.fitting(), picky.assigning(kube))
	room := stopwatch.Compare("room", c.turnover(false), assignment)
	stopwatch.Compare("room, with spread", c.turnover(true), assignment)
	return []string{fit, room, stopwatch.Compare("snapshot", func(int) { keptSnapshot = c.snapshot() }, func(int) { c.kueueSnapshot(kube) })}
}
