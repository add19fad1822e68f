package main

import (
	"context"
	"fmt"
	"maps"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"
	kueuetesting "sigs.k8s.io/kueue/pkg/util/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/stopwatch"
)

const podsPerNode = 30

// newBusyCluster has 30 running pods on each node, each with memory of its own, as an informer's are.
func newBusyCluster(size int) *cluster {
	const amounts = "{cpu: 500m, memory: 1Gi}"
	pod := testkit.Parse[corev1.Pod](`{metadata: {labels: %s}, spec: {%s}, status: {phase: Running, conditions: [{type: Initialized, status: "True"}, {type: Ready, status: "True"}],
  containerStatuses: [{name: model, ready: true, allocatedResources: %s, resources: {requests: %[3]s, limits: {cpu: 2, memory: 2Gi}}}]}}`, testkit.RealisticLabels, testkit.RealisticPod(8), amounts)
	delete(pod.Spec.Containers[0].Resources.Limits, gpu)
	c := newCluster(size, false)
	c.pods = make([]corev1.Pod, size*podsPerNode)
	for i := range c.pods {
		p := &c.pods[i]
		pod.DeepCopyInto(p)
		p.Name, p.Namespace, p.Spec.NodeName = fmt.Sprint("model-", i), fmt.Sprint("team-", i%50), c.nodes[i%size].Name
		p.Labels["example.com/app"] = fmt.Sprint("model-", i/10)
	}
	return c
}

// changing returns work that makes each snapshot of the one before, so that what is put off is paid for too.
func changing(snapshot gang.Snapshot, change func(s gang.Snapshot, turn int) (gang.Snapshot, error)) work {
	turn := 0
	return func(int) {
		snapshot = must(change(snapshot, turn))
		turn++
	}
}

func busyRows() (rows []string) {
	for _, size := range []int{500, 5000} {
		name := func(row string) string { return row + map[int]string{500: ", 500 nodes"}[size] }
		if !stopwatch.Wanted("busy") {
			break
		}
		c, kube := newBusyCluster(size), kueuetesting.NewFakeClient()
		snapshot, cache := c.snapshot(), c.kueueCache(kube)
		// Kueue too keeps a cache, which it changes and then takes a snapshot of.
		kueues := func(turn int) {
			cache.TASCache().Update(&c.pods[turn%len(c.pods)], logr.Discard())
			must(cache.Snapshot(context.Background()))
		}
		onNode := func(edit func(node *corev1.Node, again bool)) work {
			return changing(snapshot, func(s gang.Snapshot, turn int) (gang.Snapshot, error) {
				node := c.nodes[turn/2%size]
				edit(&node, turn%2 == 1)
				return s.With(&node)
			})
		}
		jobSet := testkit.Parse[jobset.JobSet]("%s", testkit.RealisticJobSet(8, gangSize-1))
		found := must(snapshot.Fit(racks, c.requests()[0]))
		rows = []string{
			stopwatch.Compare(name("busy-snapshot"), func(int) { keptSnapshot = c.snapshot() }, func(int) { c.kueueSnapshot(kube) }),
			stopwatch.Compare(name("busy-pod-changed"), changing(snapshot, func(s gang.Snapshot, turn int) (gang.Snapshot, error) { return s.With(&c.pods[turn*7919%len(c.pods)]) }), kueues),
			stopwatch.Compare(name("busy-node-changed"), onNode(func(node *corev1.Node, again bool) { node.Spec.Unschedulable = !again }), kueues),
			stopwatch.Compare(name("busy-node-relabelled"), onNode(func(node *corev1.Node, again bool) {
				node.Labels = maps.Clone(node.Labels)
				node.Labels["repair"] = fmt.Sprint(!again)
			}), kueues),
			stopwatch.Compare(name("busy-node-joined"), func(int) {
				node := c.nodes[0]
				node.Name = "new"
				keptSnapshot = must(snapshot.With(&node))
			}, kueues),
			stopwatch.Compare(name("busy-node-left"), func(turn int) { keptSnapshot = must(snapshot.Without(&c.nodes[turn%size])) }, kueues),
			stopwatch.Compare(name("busy-remaining"), func(int) { keptSnapshot = must(snapshot.Charge(found)) }, kueues),
			stopwatch.Compare(name("busy-pin"), func(int) {
				pinning, _, err := gang.Pin(jobSet.DeepCopy(), snapshot, racks, berth.Options{})
				keptSnapshot = must(pinning.Remaining, err)
			}, c.assigning(kube)),
		}
	}
	return rows
}
