package main

import (
	"fmt"
	"math/rand"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/gang"
)

const gpu corev1.ResourceName = "nvidia.com/gpu"

const (
	gangSize     = 64
	nodesPerRack = 16
)

var racks = must(gang.Colocate("rack").Build())

type cluster struct {
	nodes []corev1.Node
	pods  []corev1.Pod
	// picky means that pods need tolerations and a node selector.
	picky bool
}

func amounts(cpus, gibibytes, gpus int) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse(fmt.Sprint(cpus)), corev1.ResourceMemory: resource.MustParse(fmt.Sprint(gibibytes, "Gi")), gpu: resource.MustParse(fmt.Sprint(gpus)),
	}
}

func withOneGPU(cpus, gibibytes int) corev1.ResourceRequirements {
	requests := amounts(cpus, gibibytes, 1)
	return corev1.ResourceRequirements{Requests: requests, Limits: corev1.ResourceList{gpu: requests[gpu]}}
}

// newCluster has 16 nodes a rack and 16 racks a block, each with 0 to 8 GPUs and one small pod.
func newCluster(size int, picky bool) *cluster {
	c, random := &cluster{picky: picky}, rand.New(rand.NewSource(1))
	for i := range size {
		name := fmt.Sprintf("node-%06d", i)
		node := corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
				corev1.LabelHostname: name, "rack": fmt.Sprint("rack-", i/nodesPerRack), "block": fmt.Sprint("block-", i/256), "pool": "gpu",
			}},
			Status: corev1.NodeStatus{Allocatable: amounts(96, 384, random.Intn(9)), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}
		node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
		if picky {
			node.Labels["disk"], node.Spec.Taints = "ssd", []corev1.Taint{{Key: string(gpu), Effect: corev1.TaintEffectNoSchedule}}
			if random.Intn(16) == 0 {
				node.Labels["disk"] = "hdd"
			}
			if random.Intn(16) == 0 {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "repair", Effect: corev1.TaintEffectNoSchedule})
			}
		}
		requests := amounts(1+random.Intn(8), 1+random.Intn(16), 0)
		delete(requests, gpu)
		c.nodes, c.pods = append(c.nodes, node), append(c.pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "agent-" + name, Namespace: "system"},
			Spec:       corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning},
		})
	}
	return c
}

// requests returns gangs of 64 pods around 8 CPUs, 16Gi and one GPU. With the most
// CPUs it is those that limit a node, so the answers differ too.
func (c *cluster) requests() (members []gang.Member) {
	for i := range 32 {
		template := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: withOneGPU(6+i%8, 14+i/8)}}}}
		if c.picky {
			template.Spec.NodeSelector = map[string]string{"disk": "ssd"}
			template.Spec.Tolerations = []corev1.Toleration{{Key: string(gpu), Operator: corev1.TolerationOpExists}}
		}
		members = append(members, gang.Member{Pods: must(gang.ReplicatedJob("train", "workers").Size(gangSize).Build()), Template: template})
	}
	return members
}

func (c *cluster) snapshot() gang.Snapshot {
	return must(gang.NewSnapshot(c.nodes, c.pods, "rack", "block"))
}

func (c *cluster) fitting() work {
	snapshot, members, buffer := c.snapshot(), c.requests(), new(gang.Buffer)
	return func(turn int) { must(snapshot.FitInto(buffer, racks, members[turn%len(members)])) }
}
