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

func ExamplePin() {
	jobSet, pods := newJobSet(), []corev1.Pod{}
	nodes := []corev1.Node{{
		ObjectMeta: metav1.ObjectMeta{Name: "b1", Labels: map[string]string{"rack": "b"}},
		Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{"pods": resource.MustParse("110")},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}}
	racks, _ := gang.Colocate("rack").Build()

	snapshot, _ := gang.NewSnapshot(nodes, pods, "rack")
	placement, findings, err := jobsetgang.Pin(jobSet, snapshot, racks, jobsetgang.Options{})

	fmt.Println(placement.Jobs[0].Domain, findings, err)
	// Output: rack=b [] <nil>
}

func ExampleMark() {
	jobSet := newJobSet()

	markers, _ := gang.NewMarkers(gang.Coscheduling).Build()
	podGroups, findings, err := jobsetgang.Mark(jobSet, markers, jobsetgang.Options{})

	fmt.Println(podGroups[0].GetName(), podGroups[0].Object["spec"], findings, err)
	// Output: train map[minMember:4] [] <nil>
}
