package turnover_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
	. "github.com/berth/berth/internal/testkit"
)

func node(name, zone string, gpus int, spec string) corev1.Node {
	n := Parse[corev1.Node](`{metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s}}, spec: {%s},
  status: {allocatable: {pods: 110, nvidia.com/gpu: %d}, conditions: [{type: Ready, status: 'True'}]}}`, name, spec, gpus)
	if zone != "" {
		n.Labels["zone"] = zone
	}
	return *n
}

func pod(metadata, spec string) *corev1.Pod {
	return Parse[corev1.Pod]("{metadata: {namespace: ml, %s}, spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}], %s}}", metadata, spec)
}

func spread(key, more string) string {
	return fmt.Sprintf("{topologyKey: %s, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: m}}, %s}", key, more)
}

func TestSpreadAndAntiAffinityCountAsTheSchedulerDoes(t *testing.T) {
	const ours, repel = "labels: {app: m}", "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: m}}, %s}]}}"
	byZone := func(more string) string { return "topologySpreadConstraints: [" + spread("zone", more) + "]" }
	two := []corev1.Node{node("a", "x", 8, ""), node("b", "y", 2, "")}
	tainted := append(two[:2:2], node("c", "z", 8, "taints: [{key: k, effect: NoSchedule}]"))
	elsewhere := pod(ours, "nodeName: a")
	elsewhere.Namespace = "other"
	for name, tc := range map[string]struct {
		nodes    []corev1.Node
		stranger *corev1.Pod
		spec     string
		want     int
	}{
		"one above the fullest small zone":  {two, nil, byZone(""), 5},
		"too few domains":                   {two, nil, byZone("minDomains: 3"), 2},
		"a stranger that matches":           {two, pod(ours, "nodeName: a"), byZone(""), 4},
		"one that is exiting":               {two, pod(ours+", deletionTimestamp: '2026-01-01T00:00:00Z'", "nodeName: a"), byZone(""), 5},
		"one of another namespace":          {two, elsewhere, byZone(""), 5},
		"a tainted zone stays empty":        {tainted, nil, byZone(""), 2},
		"unless taints are honoured":        {tainted, nil, byZone("nodeTaintsPolicy: Honor"), 5},
		"a zone outside the selector":       {two, nil, byZone("") + ", nodeSelector: {zone: x}", 8},
		"unless the selector is ignored":    {two, nil, byZone("nodeAffinityPolicy: Ignore") + ", nodeSelector: {zone: x}", 1},
		"a node without the key":            {append(two[:2:2], node("c", "", 8, "")), nil, byZone(""), 5},
		"a soft constraint":                 {two, nil, strings.Replace(byZone(""), "DoNotSchedule", "ScheduleAnyway", 1), 10},
		"one a zone, and any without it":    {append(two[:2:2], node("c", "", 3, "")), nil, fmt.Sprintf(repel, "topologyKey: zone"), 5},
		"a stranger is avoided":             {two, pod(ours, "nodeName: a"), fmt.Sprintf(repel, "topologyKey: zone"), 1},
		"in the namespaces that are named":  {two, elsewhere, fmt.Sprintf(repel, "topologyKey: zone, namespaces: [other]"), 2},
		"a stranger's own term repels ours": {two, pod("labels: {}", "nodeName: a, "+fmt.Sprintf(repel, "topologyKey: zone")), "", 2},
	} {
		var pods []corev1.Pod
		if tc.stranger != nil {
			pods = append(pods, *tc.stranger)
		}
		room, problems := snapshot.New(tc.nodes, pods, nil, nil)
		assert.Empty(t, problems)
		answer := turnover.OfPods(&room, turnover.Question{Pod: podcost.PodOf(pod(ours, tc.spec)), Want: 20})
		assert.Equal(t, [3]any{[]int{tc.want}, false, 0}, [3]any{answer.Pods, answer.Inexact, len(answer.Doubts)}, name)
	}
}

// fullCluster has an old pod on each of its nodes of one GPU, and spare empty nodes.
func fullCluster(size, spare int, spec string) turnover.Frontier {
	first, old := node("n", "z", 1, ""), pod("labels: {app: m}", "")
	question, nodes := turnover.Question{Pod: podcost.PodOf(pod("labels: {app: m}", spec)), Keep: size, Want: size}, make([]corev1.Node, size+spare)
	for i := range nodes {
		nodes[i] = first
		nodes[i].Name = fmt.Sprint("n", i)
		nodes[i].Labels = map[string]string{corev1.LabelHostname: nodes[i].Name, "zone": fmt.Sprint(i % 3), "rack": fmt.Sprint(i % 7)}
		if own := *old; i < size {
			own.Spec.NodeName = nodes[i].Name
			question.Old = append(question.Old, podcost.PodOf(&own))
		}
	}
	room, _ := snapshot.New(nodes, nil, nil, nil)
	return turnover.OfPods(&room, question)
}

func TestLargeTurnoversAreExactOrSayThatTheyAreNot(t *testing.T) {
	answer := fullCluster(1000, 1, "")
	assert.Equal(t, [4]any{1001, 501, 1, false}, [4]any{answer.Pods[0], answer.Pods[500], answer.Pods[1000], answer.Inexact})
	answer = fullCluster(5000, 2, "")
	assert.Equal(t, [4]any{5002, 2, 2, true}, [4]any{answer.Pods[0], answer.Pods[2500], answer.Pods[5000], answer.Inexact})
	assert.True(t, fullCluster(60, 30, "topologySpreadConstraints: ["+spread("zone", "")+", "+spread("rack", "")+"]").Inexact)
}

func TestOneMoreOldPodDisplacesNoMoreThanIsSaid(t *testing.T) {
	const repel = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: %s}}, topologyKey: zone}]}}"
	nodes := []corev1.Node{node("a", "x", 8, ""), node("b", "y", 4, ""), node("c", "y", 5, ""), node("d", "z", 3, "")}
	sized := func(app string, gpus int, spec string) podcost.Pod {
		return podcost.PodOf(Parse[corev1.Pod]("{metadata: {namespace: ml, labels: {app: %s}}, spec: {containers: [{resources: {limits: {nvidia.com/gpu: %d}}}], %s}}", app, gpus, spec))
	}
	room, _ := snapshot.New(nodes, nil, nil, nil)
	for name, tc := range map[string]struct {
		old, fresh   int
		oldApp, spec string
		want         int
	}{
		"the same size":        {1, 1, "m", "", 1},
		"larger old pods":      {3, 2, "m", "", 2},
		"smaller old pods":     {1, 4, "m", "", 1},
		"one pod in each zone": {1, 1, "m", fmt.Sprintf(repel, "m"), 1},
		"kept from the old":    {1, 1, "old", fmt.Sprintf(repel, "old"), 0},
		"a hard spread":        {1, 1, "m", "topologySpreadConstraints: [" + spread("zone", "") + "]", 0},
		"an affinity":          {1, 1, "m", strings.Replace(fmt.Sprintf(repel, "m"), "podAntiAffinity", "podAffinity", 1), 0},
	} {
		question := turnover.Question{Pod: sized("m", tc.fresh, tc.spec), Old: []podcost.Pod{sized(tc.oldApp, tc.old, "nodeName: a")}, Want: 30}
		before := turnover.OfPods(&room, question)
		assert.Equal(t, tc.want, before.Displaced, name)
		if tc.want == 0 {
			continue
		}
		worst := 0
		for _, n := range nodes {
			question.Old = append(question.Old[:1], sized(tc.oldApp, tc.old, "nodeName: "+n.Name))
			worst = max(worst, before.Pods[1]-turnover.OfPods(&room, question).Pods[2])
		}
		assert.Equal(t, tc.want, worst, name)
	}
}
