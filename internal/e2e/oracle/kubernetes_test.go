package oracle_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/podcost"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

func TestPodRequestsAndLimits(t *testing.T) {
	d, always := newDice(), corev1.ContainerRestartPolicyAlways
	for range 5000 {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Overhead: Pick(d, nil, Resources("cpu", "250m", "memory", "120Mi"))}}
		for range d.Intn(4) {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Resources: d.resources(), RestartPolicy: Pick(d, nil, &always)})
		}
		for range 1 + d.Intn(3) {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Resources: d.resources()})
		}
		pod.Spec.Resources = Pick(d, nil, nil, &corev1.ResourceRequirements{Requests: Resources("cpu", "30"), Limits: Resources("cpu", "40")})
		cost := rollout.PodCost(pod.Spec)

		// The API server's defaulting, which upstream's sum takes as done.
		for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				requests := containers[i].Resources.Limits.DeepCopy()
				if requests != nil {
					maps.Copy(requests, containers[i].Resources.Requests)
					containers[i].Resources.Requests = requests
				}
			}
		}
		want := resource.PodRequests(pod, resource.PodResourcesOptions{})
		for name, limit := range resource.PodLimits(pod, resource.PodResourcesOptions{}) {
			if name != "nvidia.com/gpu" {
				want["limits."+name] = limit
			}
		}
		delete(cost, corev1.ResourcePods)
		require.True(t, equality.Semantic.DeepEqual(want, cost), "%v\n%v", At(want), At(cost))
	}
}

func TestWhichNodesAPodMayUse(t *testing.T) {
	d, verdicts := newDice(), map[bool]int{}
	racks, pods := Must(gang.Colocate("rack").Build()), Must(gang.Labelled("gang", "a").Build())
	taint := func() string {
		return fmt.Sprintf("key: %s, value: %q, effect: %s", Pick(d, "a", "b"), Pick(d, "", "v"), Pick(d, "NoSchedule", "NoExecute", "PreferNoSchedule"))
	}
	requirement := func() string {
		return "{key: " + Pick(d, "gen", "disk") + ", operator: " + Pick(d, "In, values: ['4', ssd]", "NotIn, values: ['4']", "Exists", "DoesNotExist", "Gt, values: ['4']", "Lt, values: ['5']") + "}"
	}
	term := func() string {
		return Pick(d, "{}", "{matchExpressions: ["+requirement()+"]}", "{matchExpressions: ["+requirement()+", "+requirement()+"]}", "{matchFields: [{key: metadata.name, operator: "+Pick(d, "In", "NotIn")+", values: [n1]}]}")
	}
	for range 5000 {
		node := Parse[corev1.Node](`{metadata: {name: n1, labels: {rack: a, %s}}, spec: {taints: [%s]}, status: {allocatable: {pods: 1}, conditions: [{type: Ready, status: "True"}]}}`,
			Pick(d, "", "gen: '4'", "gen: '5', disk: ssd"), Pick(d, "", "{"+taint()+"}"))
		pod := Parse[corev1.Pod]("spec: {tolerations: [%s], nodeSelector: {%s}, %s}", Pick(d, "", "{operator: Exists}", "{key: a, operator: Exists}", "{"+taint()+"}"), Pick(d, "", "", "disk: ssd"),
			Pick(d, "", "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: ["+term()+", "+term()+"]}}}"))
		_, untolerated := scheduling.FindMatchingUntoleratedTaint(node.Spec.Taints, pod.Spec.Tolerations, func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
		matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
		_, err := Must(gang.NewSnapshot([]corev1.Node{*node}, nil, "rack")).Fit(racks, gang.Member{Pods: pods, Template: &corev1.PodTemplateSpec{Spec: pod.Spec}})
		require.Equal(t, matches && !untolerated, err == nil, "%v on %v: %v", At(pod.Spec), At(node), err)
		verdicts[err == nil]++
	}
	require.Greater(t, min(verdicts[true], verdicts[false]), 1000)
}

func TestWhatAResizingPodHolds(t *testing.T) {
	d, always := newDice(), corev1.ContainerRestartPolicyAlways
	amount := func() corev1.ResourceList {
		return Pick(d, nil, Resources("cpu", fmt.Sprint(d.Intn(9))), Resources("cpu", "2", "memory", "1Gi"))
	}
	for range 5000 {
		pod := Parse[corev1.Pod]("status: {conditions: [{type: %s, status: 'True', reason: %s}]}", Pick(d, "Ready", "PodResizePending"), Pick(d, "Deferred", "Infeasible"))
		for i := range 1 + d.Intn(4) {
			c := corev1.Container{Name: fmt.Sprint(i), Resources: corev1.ResourceRequirements{Requests: amount()}}
			status := corev1.ContainerStatus{Name: Pick(d, c.Name, c.Name, "other"), AllocatedResources: amount(), Resources: Pick(d, nil, &corev1.ResourceRequirements{Requests: amount()})}
			if d.Intn(2) == 0 {
				pod.Spec.Containers, pod.Status.ContainerStatuses = append(pod.Spec.Containers, c), append(pod.Status.ContainerStatuses, status)
				continue
			}
			c.RestartPolicy = Pick(d, nil, &always)
			pod.Spec.InitContainers, pod.Status.InitContainerStatuses = append(pod.Spec.InitContainers, c), append(pod.Status.InitContainerStatuses, status)
		}
		want, have := resource.PodRequests(pod, resource.PodResourcesOptions{UseStatusResources: true}), podcost.AppendHeld(nil, podcost.PodOf(pod))
		require.Equal(t, [2]int64{want.Cpu().MilliValue(), want.Memory().Value()}, [2]int64{podcost.Find(have, "cpu"), podcost.Find(have, "memory")}, "%v", At(pod))
	}
}
