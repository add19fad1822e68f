package gang_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

var racks = gang.Colocate("rack")

var (
	shared = Must(racks.Build())
	all    = berth.Options{}
)

// job is a replicated job whose pods take one GPU. own and pod add to it and to its pod spec.
func job(name string, replicas, size int, own, pod string) string {
	return fmt.Sprintf(`{name: %s, replicas: %d, template: {spec: {parallelism: %d, completions: %[3]d, template: {spec: {
  containers: [{name: c, resources: {limits: {nvidia.com/gpu: "1"}}}], %s}}}}, %s}`, name, replicas, size, pod, own)
}

func manifest(metadata, spec string, jobs ...string) string {
	return fmt.Sprintf("apiVersion: jobset.x-k8s.io/v1alpha2\nkind: JobSet\nmetadata: {name: train, namespace: ml, %s}\nspec: {replicatedJobs: [%s], %s}", metadata, strings.Join(jobs, ", "), spec)
}

func template(obj any, index int, path ...any) any {
	return At(obj, append([]any{"spec", "replicatedJobs", index, "template", "spec", "template"}, path...)...)
}

// cluster has a node of so many GPUs in each of the racks a, b and so on.
func cluster(gpus []int, pods ...corev1.Pod) gang.Snapshot {
	var nodes []corev1.Node
	for i, count := range gpus {
		nodes = append(nodes, *Parse[corev1.Node](`{metadata: {name: %c1, labels: {rack: %[1]c}},
  status: {allocatable: {cpu: 8, pods: 110, nvidia.com/gpu: %d}, conditions: [{type: Ready, status: "True"}]}}`, 'a'+i, count))
	}
	return Must(gang.NewSnapshot(nodes, pods, "rack"))
}

func TestTypedAndUnstructuredGiveTheSame(t *testing.T) {
	text := manifest("", "", job("w", 2, 2, "", "nodeSelector: {}"), job("d", 1, 1, "", ""))
	for name, edit := range map[string]func(runtime.Object) error{
		"Apply": func(obj runtime.Object) error {
			_, err := gang.Apply(obj, Must(racks.Exclusive().Build()), all)
			return err
		},
		"Pin": func(obj runtime.Object) error {
			_, _, err := gang.Pin(obj, cluster([]int{2, 3}), shared, all)
			return err
		},
		"Mark": func(obj runtime.Object) error {
			_, _, err := gang.Mark(obj, Must(gang.NewMarkers(gang.ACK).Colocate(splitting).Build()), berth.Options{})
			return err
		},
	} {
		typed, loose := Parse[jobset.JobSet]("%s", text), Object("%s", text)
		require.NoError(t, edit(typed), name)
		require.NoError(t, edit(loose), name)
		assert.Equal(t, At(Parse[jobset.JobSet]("%s", Must(json.Marshal(loose)))), At(typed), name)
		assert.NotNil(t, template(typed, 0, "spec", "affinity"), name)

		once := loose.DeepCopy()
		require.NoError(t, edit(loose), name)
		assert.Equal(t, once, loose, name)
	}
}

var splitting = Must(racks.AllowSplit().Build())
