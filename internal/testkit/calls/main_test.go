package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/sidecar"
)

// The ceilings leave a little room for other releases of Go, and for the race detector, which empties pools at random.
func TestWholeCallsAllocateLittle(t *testing.T) {
	ceilings := map[string]float64{"knative": 115, "kserve": 200, "jobset": 200, "next": 13000}
	for _, c := range calls(1) {
		assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { c.ours(0) }), ceilings[c.name], c.name)
	}
}

func TestTheCorePackagesAllocateLittle(t *testing.T) {
	built := *Parse[corev1.PodTemplateSpec]("{metadata: {labels: %s}, spec: {%s}}", RealisticLabels, RealisticPod(8))
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() {
		w := sidecar.Workload{Template: built}
		Must(tuning.Apply(&w))
		Must(spread.Apply(&w.Template, Must(placement.KnativeService("churn").Labels(built.Labels).Build())))
	}), 24.0)
}

func TestWorkOnASnapshotAllocatesNothingForEachNode(t *testing.T) {
	nodes := make([]corev1.Node, 1000)
	for i := range nodes {
		nodes[i] = *Parse[corev1.Node](`{metadata: {name: n%d, labels: {rack: r%d}},
  status: {allocatable: {cpu: 96, memory: 384Gi, pods: 110, nvidia.com/gpu: 8}, conditions: [{type: Ready, status: "True"}]}}`, i, i/16)
	}
	racks, snapshot := Must(gang.Colocate("rack").Build()), Must(gang.NewSnapshot(nodes[1:], nil, "rack"))
	jobSet, pod := Parse[jobset.JobSet]("%s", RealisticJobSet(8, 63)), Parse[corev1.Pod]("{metadata: {name: p, labels: %s}, spec: {nodeName: n1, %s}}", RealisticLabels, RealisticPod(8))
	for name, c := range map[string]struct {
		work    func()
		ceiling float64
	}{
		"a pod comes":    {func() { Must(snapshot.With(pod)) }, 42},
		"a node changes": {func() { Must(snapshot.With(&nodes[1])) }, 14},
		"a node joins":   {func() { Must(snapshot.With(&nodes[0])) }, 75},
		"a pin": {func() {
			_, _, err := gang.Pin(jobSet.DeepCopy(), snapshot, racks, berth.Options{})
			Must(0, err)
		}, 450},
	} {
		assert.LessOrEqual(t, testing.AllocsPerRun(100, c.work), c.ceiling, name)
	}
}

func BenchmarkWholeCalls(b *testing.B) {
	for _, c := range calls(1) {
		b.Run(c.name, func(b *testing.B) { Benchmark(b, func() { c.ours(0) }) })
		b.Run("copy of "+c.name, func(b *testing.B) { Benchmark(b, func() { c.copy(0) }) })
	}
}
