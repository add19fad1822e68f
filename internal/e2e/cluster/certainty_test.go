package cluster_test

import (
	"errors"
	"fmt"
	"math/rand"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit"
)

// addBusyNodes adds one rack of nodes with taints, and pods that run, are being resized or are nominated. No class here preempts.
func (s *sandbox) addBusyNodes(random *rand.Rand) {
	for class, value := range map[string]int{"low": -5, "high": 50} {
		s.create(s.manifest("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %s-%s}, value: %d, preemptionPolicy: Never}", s.pool, class, value))
	}
	s.create(s.manifest(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: kata, overhead: {podFixed: {cpu: %d}},
  scheduling: {tolerations: [{key: sandbox, operator: Exists}]}}`, s.pool, random.Intn(3)))
	others := s.neighbour()
	for i := range 4 {
		node := s.addNode(fmt.Sprint("r0-", i), 8, 4, "r0", "z", func(node *corev1.Node) {
			if key := testkit.Pick(random, "", "", "sandbox", string(plane.GPU)); key != "" {
				node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
			}
		})
		const nowhere = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, labelSelector: {matchLabels: {no: pod}}}]}}"
		spec, status := "nodeName: "+node.Name, ""
		switch random.Intn(3) {
		case 0:
			spec, status = nowhere+", priorityClassName: "+s.pool+testkit.Pick(random, "-low", "-high"), fmt.Sprintf(`"nominatedNodeName": %q`, node.Name)
		case 1:
			status = fmt.Sprintf(`"conditions": [{"type": "PodResizePending", "status": "True", "reason": %q}],
  "containerStatuses": [{"name": "c", "resources": {"requests": {"cpu": "%d"}}, "allocatedResources": {"cpu": "%[2]d"}}]`, testkit.Pick(random, "Deferred", "Infeasible"), 1+random.Intn(7))
		}
		pod := parse[corev1.Pod](others, "{metadata: {name: p%d}, spec: {containers: [{name: c, image: example.com/c, resources: {requests: {cpu: %d}}}], %s}}", i, 1+random.Intn(7), spec)
		others.create(pod)
		// By now the kubelet, or the scheduler, has written its status.
		s.eventually(func(c assert.TestingT) { assert.NotEmpty(c, stored(s, pod).Status.Conditions) })
		require.NoError(s, kube.Status().Patch(s.Context(), pod, client.RawPatch(types.StrategicMergePatchType, []byte(`{"status": {`+status+`}}`))))
	}
	if random.Intn(2) == 0 {
		s.create(parse[corev1.LimitRange](s, "{metadata: {name: l}, spec: {limits: [{type: Container, defaultRequest: {cpu: %d}}]}}", 1+random.Intn(3)))
	}
	time.Sleep(settle)
}

func listed[L client.ObjectList](s *sandbox, list L, options ...client.ListOption) runtime.Object {
	require.NoError(s, kube.List(s.Context(), list, options...))
	return list
}

// The scheduler gets more pods than can fit, so those that it binds are the true room.
func noCertainAnswerIsWrong(t *testing.T) {
	t.Parallel()
	for seed := range int64(32) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s, random := newSandbox(t), rand.New(rand.NewSource(seed))
			s.addBusyNodes(random)
			untold := must(must(gang.NewSnapshot(nil, nil, "rack")).With(listed(s, &corev1.NodeList{}, client.MatchingLabels{"pool": s.pool}), listed(s, &corev1.PodList{})))
			told := must(untold.ExtendedResourceToleration(true).With(listed(s, &corev1.LimitRangeList{}), listed(s, &nodev1.RuntimeClassList{}), listed(s, &schedulingv1.PriorityClassList{})))
			spec := fmt.Sprintf("containers: [{name: c, image: example.com/c, resources: {%s limits: {nvidia.com/gpu: 1}}}], priorityClassName: %q, %s",
				testkit.Pick(random, "", "requests: {cpu: 2, memory: 1Gi},"), s.pool+testkit.Pick(random, "-low", "-high"), testkit.Pick(random, "", "runtimeClassName: "+s.pool))
			const tooMany = 17
			for i := range tooMany {
				s.create(parse[corev1.Pod](s, "{metadata: {name: g%d}, spec: {%s}}", i, spec))
			}
			s.holds(func(c assert.TestingT) {
				assert.False(c, slices.ContainsFunc(s.pods(nil), func(pod corev1.Pod) bool { return len(pod.Status.Conditions) == 0 }))
			})
			room := tooMany - s.perNode(s.pods(nil))[""]

			for size := 1; size <= tooMany; size++ {
				for _, snapshot := range []*gang.Snapshot{&told, &untold} {
					job := s.plainJob(fmt.Sprintf("{parallelism: %d, template: {spec: {%s}}}", size, spec))
					pinning, findings, err := gang.Pin(job, *snapshot, byRacks, berth.Options{})
					certain := len(findings)+len(pinning.Doubts) == 0
					if noFit := new(gang.NoFitError); errors.As(err, &noFit) {
						certain = noFit.Certain
					} else {
						require.NoError(t, err)
					}
					require.True(t, certain || snapshot == &untold, "%d pods: %v %v", size, findings, err)
					require.True(t, !certain || (err == nil) == (size <= room), "%d pods, where the scheduler bound %d, told %v: %v", size, room, snapshot == &told, err)
				}
			}
		})
	}
}
