package gang_test

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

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

func snapshot(nodes []corev1.Node, pods ...corev1.Pod) gang.Snapshot {
	return Must(gang.NewSnapshot(nodes, pods, "rack", "zone"))
}

// member is a replicated job of the JobSet "train", whose pods take one GPU and have the YAML in their spec.
func member(name string, replicas, size int, spec string) gang.Member {
	m := shaped(name, replicas, size, 1, 0)
	if err := yaml.Unmarshal([]byte(spec), &m.Template.Spec); err != nil {
		panic(err)
	}
	return m
}

func shaped(name string, replicas, size, gpus, cpus int) gang.Member {
	resources := corev1.ResourceRequirements{Limits: Resources(gpu, strconv.Itoa(gpus), "cpu", strconv.Itoa(cpus))}
	return gang.Member{
		Pods:     Must(gang.ReplicatedJob("train", name).Namespace("ml").Replicas(replicas).Size(size).Build()),
		Template: &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: resources}}}},
	}
}

// where lists each Job's domain.
func where(fit gang.Fit, members ...gang.Member) string {
	var domains []string
	for i, m := range members {
		for replica := range m.Pods.Replicas() {
			labels := fit.Domain(i, replica).Labels()
			domains = append(domains, labels["zone"]+"/"+labels["rack"])
		}
	}
	return fmt.Sprint(domains)
}
