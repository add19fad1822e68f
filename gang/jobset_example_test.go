package gang_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/testkit"
)

func newJobSet() *unstructured.Unstructured {
	return testkit.Object(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: train, namespace: ml},
  spec: {replicatedJobs: [{name: workers, template: {spec: {parallelism: 4, completions: 4, template: {spec: {}}}}}]}}`)
}

func ExampleApply() {
	jobSet := newJobSet()

	racks, _ := gang.Colocate("rack").Within(corev1.LabelTopologyZone).Exclusive().Build()
	findings, err := gang.Apply(jobSet, racks, berth.Options{})

	fmt.Println(findings[0].Code, err)
	// Output: first-pod-chooses <nil>
}

// nodeIn returns a rack's one node, with room for so many pods.
func nodeIn(rack, pods string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: rack + "1", Labels: map[string]string{"rack": rack}},
		Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{"pods": resource.MustParse(pods)},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func ExamplePin() {
	jobSet, nodes, pods := newJobSet(), []corev1.Node{nodeIn("a", "2"), nodeIn("b", "4")}, []corev1.Pod{}
	racks, _ := gang.Colocate("rack").Build()

	snapshot, _ := gang.NewSnapshot(nodes, pods, "rack")
	pinning, findings, err := gang.Pin(jobSet, snapshot, racks, berth.Options{})

	fmt.Println(pinning.Groups[0].Domain, findings, err)
	// Output: rack=b [] <nil>
}

func ExampleSnapshot_With_claims() {
	racks, _ := gang.Colocate("rack").Build()
	snapshot, _ := gang.NewSnapshot([]corev1.Node{nodeIn("a", "4"), nodeIn("b", "4")}, nil, "rack")
	for _, name := range []string{"first", "second"} {
		jobSet := newJobSet()
		jobSet.SetName(name)
		pinning, _, _ := gang.Pin(jobSet, snapshot, racks, berth.Options{})
		snapshot, _ = snapshot.With(jobSet)
		fmt.Println(pinning.Groups[0].Domain)
	}
	// Output:
	// rack=a
	// rack=b
}

func ExampleDemands() {
	racks, _ := gang.Colocate("rack").Build()
	snapshot, _ := gang.NewSnapshot([]corev1.Node{nodeIn("a", "2"), nodeIn("b", "4")}, nil, "rack")
	demands, _ := gang.Demands(newJobSet(), snapshot, racks, berth.Options{})
	fmt.Println(demands[0].Role, demands[0].Size, demands[0].Rooms)
	// Output: workers 4 [{rack=a 2} {rack=b 4}]
}

func ExampleRetry() {
	stored := newJobSet()
	stored.SetUID("1f3c")
	stored.SetResourceVersion("7")
	// One pod has a node in rack a, and another waits.
	meta := metav1.ObjectMeta{Namespace: "ml", Labels: map[string]string{"jobset.sigs.k8s.io/jobset-name": "train", "jobset.sigs.k8s.io/replicatedjob-name": "workers"}}
	pods := []corev1.Pod{{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "a1"}}, {ObjectMeta: meta}}

	racks, _ := gang.Colocate("rack").Build()
	snapshot, _ := gang.NewSnapshot([]corev1.Node{nodeIn("a", "1"), nodeIn("b", "4")}, pods, "rack")
	move, _, _ := gang.Retry(stored, pods, snapshot, racks, berth.Options{})
	fmt.Println(move.Groups[0].Domain, move.Writes, move.Done)
	// Output: rack=b [PATCH jobsets/train] false
}

func ExampleMark() {
	jobSet := newJobSet()

	markers, _ := gang.NewMarkers(gang.Coscheduling).Build()
	podGroups, findings, err := gang.Mark(jobSet, markers, berth.Options{})

	fmt.Println(podGroups[0].GetName(), podGroups[0].Object["spec"], findings, err)
	// Output: train map[minMember:4] [] <nil>
}
