package gang_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/gang"
)

func ExampleColocate() {
	racks, _ := gang.Colocate("rack").Within(corev1.LabelTopologyZone).Exclusive().Build()
	workers, _ := gang.ReplicatedJob("train", "workers").Replicas(2).Size(4).Build()
	affinity, _ := racks.Affinity(workers)

	fmt.Println("within", affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey)
	fmt.Println("alone in", affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey)
	// Output:
	// within topology.kubernetes.io/zone
	// alone in rack
}

func ExampleSnapshot_Fit() {
	var nodes []corev1.Node
	for rack, slots := range map[string]string{"a": "1", "b": "2", "c": "6"} {
		nodes = append(nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: rack, Labels: map[string]string{"rack": rack}},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{"pods": resource.MustParse(slots)},
				Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		})
	}
	racks, _ := gang.Colocate("rack").Build()
	pods, _ := gang.Labelled("gang", "first").Size(2).Build()
	template := &corev1.PodTemplateSpec{}

	snapshot, _ := gang.NewSnapshot(nodes, nil, "rack")
	fit, _ := snapshot.Fit(racks, gang.Member{Pods: pods, Template: template})
	_, _ = fit.Pin(template, 0)
	_, _ = racks.Apply(template, pods)
	fmt.Println(template.Spec.NodeSelector)

	snapshot, _ = snapshot.Charge(fit)
	pods, _ = gang.Labelled("gang", "second").Size(7).Build()
	_, err := snapshot.Fit(racks, gang.Member{Pods: pods, Template: &corev1.PodTemplateSpec{}})
	fmt.Println(err)
	// Output:
	// map[rack:b]
	// no fit: second needs room for 7 pods together; the best domain, rack=c, has room for 6; 1 node: no free pod slot; it would not fit on an empty cluster either, so waiting cannot help; this is certain, so make it smaller, add nodes, or allow a wider domain
}

func ExampleNewMarkers() {
	pods, _ := gang.Labelled("gang", "train").Size(4).Build()
	template := &corev1.PodTemplateSpec{}

	markers, _ := gang.NewMarkers(gang.Volcano).Queue("research").Build()
	podGroup, _, _ := markers.Apply("train", gang.Member{Pods: pods, Template: template})

	fmt.Println(template.Spec.SchedulerName, podGroup.Object["spec"])
	// Output: volcano map[minMember:4 queue:research]
}

func ExampleSnapshot_With() {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"rack": "a"}}, Status: corev1.NodeStatus{
		Allocatable: corev1.ResourceList{"pods": resource.MustParse("2")},
		Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "p"}, Spec: corev1.PodSpec{NodeName: "n"}}
	racks, _ := gang.Colocate("rack").Build()
	pair, _ := gang.Labelled("gang", "pair").Size(2).Build()
	snapshot, _ := gang.NewSnapshot([]corev1.Node{*node}, nil, "rack")

	added, _ := snapshot.With(pod)   // In an informer's OnAdd and OnUpdate.
	deleted, _ := added.Without(pod) // In its OnDelete.

	for _, s := range []gang.Snapshot{snapshot, added, deleted} {
		_, err := s.Fit(racks, gang.Member{Pods: pair, Template: &corev1.PodTemplateSpec{}})
		fmt.Println(err == nil)
	}
	// Output:
	// true
	// false
	// true
}

// A controller of your own labels all pods with the model, and each group of four with its number.
func ExampleInGroups() {
	pods, _ := gang.InGroups("example.com/model", "chat", "example.com/group", 4).Replicas(2).Size(4).Build()
	racks, _ := gang.Colocate("rack").Build()
	affinity, _ := racks.Affinity(pods)

	term := affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	fmt.Println(term.TopologyKey, metav1.FormatLabelSelector(term.LabelSelector), term.MatchLabelKeys)
	// Output: rack example.com/model in (chat) [example.com/group]
}
