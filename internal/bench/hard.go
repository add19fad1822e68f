package main

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/stopwatch"
)

func jobSetOf(jobs ...string) *unstructured.Unstructured {
	return testkit.Object("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: m}, spec: {replicatedJobs: [%s]}}", strings.Join(jobs, ", "))
}

func replicated(name string, replicas, gpus int, own string) string {
	return fmt.Sprintf("{name: %s, replicas: %d, template: {spec: {template: {spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: %d}}}]}}}}, %s}", name, replicas, gpus, own)
}

// emptyCluster has 8 free GPUs on each node.
func emptyCluster(size int) gang.Snapshot {
	c := newCluster(size, false)
	for i := range c.nodes {
		c.nodes[i].Status.Allocatable[gpu] = amounts(0, 0, 8)[gpu]
	}
	return c.snapshot()
}

// hardRows are the inputs on which a search, or a loop over pairs, could take long.
func hardRows() (rows []string) {
	anywhere := must(gang.Colocate("rack").Within("block").BestEffort().Build())
	for _, size := range []int{500, 1000, 5000} {
		snapshot := emptyCluster(size)
		refusing := func(jobSet *unstructured.Unstructured) work {
			return func(int) {
				_, _, err := gang.Pin(jobSet, snapshot, anywhere, berth.Options{})
				noFit := new(gang.NoFitError)
				agree(errors.As(err, &noFit) && noFit.Certain, "that there is no fit")
			}
		}
		rows = append(rows, stopwatch.InUnits(fmt.Sprintf("two-shapes-%d-times", size),
			refusing(jobSetOf(replicated("five", size/2, 5, ""), replicated("four", size*104/100, 4, ""))), refusing(jobSetOf(replicated("four", 2*size+20, 4, "")))))
	}

	snapshot, splitting := emptyCluster(1300), must(gang.Colocate(racks.TopologyKeys()[0]).AllowSplit().Build())
	pinning := func(jobSet *unstructured.Unstructured, jobs int) work {
		return func(int) {
			pinned := jobSet.DeepCopy()
			_, _, err := gang.Pin(pinned, snapshot, splitting, berth.Options{})
			list, _, _ := unstructured.NestedFieldNoCopy(must(pinned, err).Object, "spec", "replicatedJobs")
			agree(len(list.([]any)) == jobs, "the number of replicated jobs")
		}
	}
	split := func(jobs int) work { return pinning(jobSetOf(replicated("w", jobs, 1, "")), jobs) }
	chain := func(jobs int) work {
		list := []string{replicated("s0", 1, 1, "")}
		for i := 1; i < jobs; i++ {
			list = append(list, replicated(fmt.Sprint("s", i), 1, 1, fmt.Sprintf("dependsOn: [{name: s%d, status: Complete}]", i-1)))
		}
		return pinning(jobSetOf(list...), jobs)
	}
	return append(rows, stopwatch.InUnits("split-10000-to-1000-times", split(10_000), split(1000)), stopwatch.InUnits("chain-1000-to-100-times", chain(1000), chain(100)))
}
