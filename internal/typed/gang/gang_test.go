package gang_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

const gpu = "nvidia.com/gpu"

var racks = gang.Colocate("rack")

// node makes a ready node from "name zone/rack gpus", and then the YAML.
func node(summary string, overlay ...string) corev1.Node {
	words := strings.FieldsFunc(summary, func(r rune) bool { return r == ' ' || r == '/' })
	n := corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: words[0], Labels: map[string]string{corev1.LabelHostname: words[0], "zone": words[1], "rack": words[2]}},
		Status: corev1.NodeStatus{
			Allocatable: Resources("cpu", "8", "memory", "64Gi", "pods", "110", gpu, words[3]),
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, text := range overlay {
		if err := yaml.Unmarshal([]byte(text), &n); err != nil {
			panic(err)
		}
	}
	return n
}

func nodes(summaries ...string) (all []corev1.Node) {
	for _, summary := range summaries {
		all = append(all, node(summary))
	}
	return all
}

// pod makes a pod with one GPU on a node, and then the YAML.
func pod(nodeName, overlay string) corev1.Pod {
	p := Parse[corev1.Pod]("%s", overlay)
	p.Spec.NodeName, p.Namespace = nodeName, cmp.Or(p.Namespace, "other")
	if p.Spec.Containers == nil {
		p.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: Resources(gpu, "1")}}}
	}
	return *p
}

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
