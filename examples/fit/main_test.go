package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/examples/clitest"
)

const racks = "-cluster @cluster.json -colocate rack "

func TestOutput(t *testing.T) {
	result := clitest.Run(run, racks+"@jobset.yaml", "")
	result.Golden(t, "shared.yaml")
	assert.Regexp(t, `rack=r1 +2 +-\n +rack=r2 +3 +for 1 Job\n +rack=r3 +4 +for 1 Job`, result.Err)
	assert.Equal(t, result.Out, clitest.Run(run, racks+"-", result.Out).Out, "fitting again changes nothing")

	result = clitest.Run(run, "-cluster @cluster.json -colocate rack,zone -exclusive -o json @jobset.yaml", "")
	result.Golden(t, "exclusive.json")
	assert.Regexp(t, "^JobSet/finetune: cannot-move: .*\n$", result.Err)
}

func TestFailures(t *testing.T) {
	jobSet, err := os.ReadFile("../testdata/jobset.yaml")
	require.NoError(t, err)
	clitest.Run(run, racks+"-", string(jobSet)+"---\n"+strings.Replace(string(jobSet), "finetune", "second", 1)).Fails(t, 1, "JobSet/second: no fit")
	clitest.Run(run, racks+"@services.yaml", "").Fails(t, 1, "has no JobSet")
	clitest.Run(run, "-cluster @jobset.yaml -colocate rack @jobset.yaml", "").Fails(t, 1, "has no Node")
	clitest.Run(run, "-cluster - -colocate rack @jobset.yaml", "{apiVersion: v1, kind: Node, metadata: {name: a, labels: {rack: 1}}}").Fails(t, 1, "Node/a: metadata.labels[rack]")
	clitest.Run(run, "-cluster @cluster.json @jobset.yaml", "").Fails(t, 2, "-colocate is required")
}

// FuzzCluster covers the reader of cluster files, and fitting into whatever it yields.
func FuzzCluster(f *testing.F) {
	const node = `{apiVersion: v1, kind: Node, metadata: {name: a, labels: {rack: r}}, spec: {taints: [{key: k, effect: PreferNoSchedule}]},
  status: {allocatable: {pods: 9, nvidia.com/gpu: 8, cpu: 1e3}, conditions: [{type: Ready, status: "True"}]}}`
	f.Add(node)
	f.Add(node + `
---
{apiVersion: v1, kind: PodList, items: [{metadata: {labels: {a: b}}, spec: {nodeName: a, resources: {requests: {cpu: 1}}, containers: [{resources: {limits: {nvidia.com/gpu: 1}}}],
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, labelSelector: {matchExpressions: [{key: a, operator: Exists}]}}]}}}}]}`)
	f.Add(`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}]}`)
	f.Fuzz(func(t *testing.T, cluster string) {
		if result := clitest.Run(run, "-cluster - -colocate rack -o json @jobset.yaml", cluster); result.Code != 0 {
			result.Fails(t, 1, ": ")
		} else {
			require.Contains(t, result.Out, `"rack"`)
		}
	})
}

func TestOtherKindsArePinnedOnlyIfTheyAreNamed(t *testing.T) {
	const command = "-cluster @cluster.json -colocate rack "
	clitest.Run(run, command+"@kinds/job.yaml", "").Fails(t, 1, "Job/tune: left alone; to change it, add -kinds Job or -kinds all")
	clitest.Run(run, command+"-kinds all @kinds/deployment.yaml", "").Fails(t, 1, "Deployment/ranker: left alone; its pods do not work in groups")
	clitest.Run(run, command+"-kinds Job @kinds/job.yaml", "").Golden(t, "job.yaml")
}

func TestAStatedMeshIsCounted(t *testing.T) {
	const small = "cluster: {istio: {inject: true}}"
	const huge = "cluster: {istio: {inject: true, resources: {requests: {cpu: 900}, limits: {cpu: 900}}}}"
	assert.Zero(t, clitest.Run(run, racks+"-config - @jobset.yaml", small).Code)
	clitest.Run(run, racks+"-config - @jobset.yaml", huge).Fails(t, 1, "no fit")
	clitest.Run(run, racks+"-config - -", small).Fails(t, 2, "only one file")
}
