package jobsetgang_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/jobsetgang"
)

func newJobSet() *jobset.JobSet {
	workers, size := jobset.ReplicatedJob{Name: "workers", Replicas: 1}, int32(4)
	workers.Template.Spec.Parallelism, workers.Template.Spec.Completions = &size, &size
	return &jobset.JobSet{ObjectMeta: metav1.ObjectMeta{Name: "train"}, Spec: jobset.JobSetSpec{ReplicatedJobs: []jobset.ReplicatedJob{workers}}}
}

func ExampleApply() {
	jobSet := newJobSet()

	racks, _ := gang.Colocate("rack").Within(corev1.LabelTopologyZone).Exclusive().Build()
	findings, err := jobsetgang.Apply(jobSet, racks, jobsetgang.Options{})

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
	pinning, findings, err := jobsetgang.Pin(jobSet, snapshot, racks, jobsetgang.Options{})

	fmt.Println(pinning.Jobs[0].Domain, findings, err)
	// Output: rack=b [] <nil>
}

func ExampleDemands() {
	racks, _ := gang.Colocate("rack").Build()
	snapshot, _ := gang.NewSnapshot([]corev1.Node{nodeIn("a", "2"), nodeIn("b", "4")}, nil, "rack")
	demands, _ := jobsetgang.Demands(newJobSet(), snapshot, racks, jobsetgang.Options{})
	fmt.Println(demands[0].ReplicatedJob, demands[0].Size, demands[0].Rooms)
	// Output: workers 4 [{rack=a 2} {rack=b 4}]
}

func ExampleRetry() {
	stored := newJobSet()
	stored.Namespace, stored.UID, stored.ResourceVersion = "ml", "1f3c", "7"
	// One pod has a node in rack a, and another waits.
	meta := metav1.ObjectMeta{Namespace: "ml", Labels: map[string]string{jobset.JobSetNameKey: "train", jobset.ReplicatedJobNameKey: "workers"}}
	pods := []corev1.Pod{{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "a1"}}, {ObjectMeta: meta}}

	racks, _ := gang.Colocate("rack").Build()
	snapshot, _ := gang.NewSnapshot([]corev1.Node{nodeIn("a", "1"), nodeIn("b", "4")}, pods, "rack")
	move, _, _ := jobsetgang.Retry(stored, pods, snapshot, racks, jobsetgang.Options{})
	fmt.Println(move.Jobs[0].Domain, move.Delete, move.Create)
	// Output: rack=b DELETE jobsets/train POST jobsets/train
}

func ExampleMark() {
	jobSet := newJobSet()

	markers, _ := gang.NewMarkers(gang.Coscheduling).Build()
	podGroups, findings, err := jobsetgang.Mark(jobSet, markers, jobsetgang.Options{})

	fmt.Println(podGroups[0].GetName(), podGroups[0].Object["spec"], findings, err)
	// Output: train map[minMember:4] [] <nil>
}
