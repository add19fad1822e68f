package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// Where the room is in doubt a rollout tries, and goes by the cluster's answer.

// impatient is long enough for a busy scheduler to get to a pod.
var impatient = policy.Patience(15 * time.Second)

func (s *sandbox) assertGoesBack(m shaped, replicas int, why string) {
	s.Helper()
	err := s.roll(m.Unstructured, impatient)
	require.ErrorAs(s, err, new(*driver.AbortedError))
	assert.ErrorAs(s, err, new(*rollout.NoFitError))
	assert.ErrorContains(s, err, why)
	s.awaitOnly(m, 1, replicas)
}

// growing returns a driver that takes the cluster to add nodes. A node with Karpenter's label would tell all other tests the same.
func (s *sandbox) growing() *driver.Driver {
	d := must(driver.New(s.host(), driver.Options{Cluster: berth.Cluster{NodesCanBeAdded: true}}))
	s.Cleanup(d.Close)
	return d
}

func TestAnOutageFollowsWhenNoNodeComes(t *testing.T) {
	onEach(t, []shape{asDeployment, asRaw, asKnative, asKServe}, func(t *testing.T, sh shape) {
		s, first := running(t, sh, 1, 1)
		r := s.logged(driver.Rollout{Desired: s.shaped(sh, 2, 1).Unstructured, Policy: must(impatient.Build())})
		err := s.growing().Run(t.Context(), r)
		require.ErrorAs(t, err, new(*driver.AbortedError))
		assert.ErrorContains(t, err, "no nvidia.com/gpu is free")
		s.awaitOnly(first, 1, 1)

		r.Policy = must(impatient.AllowDowntime().Build())
		require.NoError(t, s.growing().Run(t.Context(), r))
		s.awaitOnly(first, 2, 1)
	})
}

func TestANodeThatIsOnItsWayIsWaitedFor(t *testing.T) {
	s, first := running(t, asDeployment, 1, 1)
	judge := s.watchSafety(safety{capacity: 2, minReady: 1})
	r := s.logged(driver.Rollout{Desired: s.shaped(asDeployment, 2, 1).Unstructured, Policy: must(impatient.AllowDowntime().Build())})
	run := background(func() error { return s.growing().Run(t.Context(), r) })
	s.awaitVersions(map[string]int{"1": 1, "2?": 1})
	for _, pod := range s.pods(nil) {
		if !isReady(&pod) {
			s.create(parse[corev1.Event](s, "{metadata: {name: up}, reason: TriggeredScaleUp, involvedObject: {kind: Pod, namespace: %s, name: %s, uid: %s}}", s.namespace, pod.Name, pod.UID))
		}
	}
	time.Sleep(25 * time.Second)
	s.addNode("added", 16, 1, "a", "z")
	require.NoError(t, run())
	s.awaitOnly(first, 2, 1)
	judge()
}

func TestATryThatIsCutShortGoesOnInTheRoomThatThereIs(t *testing.T) {
	onEach(t, []shape{asKnative, asKServe}, func(t *testing.T, sh shape) {
		s, first := running(t, sh, 2, 3)
		judge := s.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: true})
		require.NoError(t, s.growing().Run(t.Context(), s.logged(driver.Rollout{Desired: s.shaped(sh, 2, 2).Unstructured, Policy: must(impatient.Build())})))
		s.awaitOnly(first, 2, 2)
		judge()
	})
}

func TestAFirstDeploymentOnAPoolAtZeroIsTried(t *testing.T) {
	s := newSandbox(t).addGPUs(1)
	first := s.shaped(asDeployment, 1, 1).with("POD nodeSelector", "{accelerator: h100}")
	assert.Contains(t, fmt.Sprint(s.preview(first, policy).Next.Findings), "their node pool may be scaled to zero")
	run := background(func() error { return s.rollOut(first) })
	s.awaitVersions(map[string]int{"1?": 1})
	s.addNode("added", 16, 1, "a", "z", func(node *corev1.Node) { node.Labels["accelerator"] = "h100" })
	require.NoError(t, run())
}

func TestAGateOrASchedulerThatNeverAnswersIsNamed(t *testing.T) {
	t.Parallel()
	for why, field := range map[string][2]string{
		"the gate example.com/budget":           {"POD schedulingGates", "[{name: example.com/budget}]"},
		"the scheduler nobody has not answered": {"POD schedulerName", "nobody"},
	} {
		t.Run(field[0], func(t *testing.T) {
			s, _ := running(t, asDeployment, 1, 2)
			next := s.shaped(asDeployment, 2, 1).with(field[0], field[1])
			assert.True(t, s.preview(next, policy).Next.Findings.Has(rollout.CodeRoomUncertain))
			s.assertGoesBack(next, 1, why)
		})
	}
}

func TestPodsThatTheKubeletTurnsAwayEndTheRollout(t *testing.T) {
	onEach(t, []shape{asDeployment, asStatefulSet, asKnative}, func(t *testing.T, sh shape) {
		s, _ := running(t, sh, 2, 3)
		err := s.rollOut(s.shaped(sh, 2, 2).with("META annotations "+plane.Rejected, "no healthy devices present"))
		require.ErrorAs(t, err, new(*driver.AbortedError))
		assert.ErrorContains(t, err, "has failed")
		assert.ErrorContains(t, err, "UnexpectedAdmissionError: no healthy devices present")
		assert.Equal(t, 2, s.versions()["1"])
	})
}

func TestAntiAffinityGoesByANamespacesRealLabels(t *testing.T) {
	s := newSandbox(t).addGPUs(2)
	apart := func(team string) string {
		return "{podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}, namespaceSelector: {matchLabels: {team: " + team + "}}}]}}"
	}
	others := s.neighbour()
	must(s.kubectl("label", "namespace", others.namespace, "team="+s.pool))
	others.create(parse[corev1.Pod](others, "{metadata: {name: p}, spec: {nodeName: %s-n, containers: [{name: c, image: i}], affinity: %s}}", s.pool, apart("nobody")))
	s.run(s.shaped(asDeployment, 1, 1), 1)
	s.assertRefused(s.shaped(asDeployment, 2, 1).with("POD affinity", apart(s.pool)), "anti-affinity on zone")
	next := s.shaped(asDeployment, 2, 1).with("POD affinity", apart("nobody"))
	preview := s.preview(next, policy.AllowDowntime())
	assert.Empty(t, preview.Next.Findings)
	assert.False(t, preview.Plans[0].Plan.Outage())
	s.assertFinishes(next, policy, 1)
}

func TestWhatKServeAddsForAModelIsPredicted(t *testing.T) {
	s := newSandbox(t).addGPUs(1)
	s.create(s.manifest(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: r}, spec: {supportedModelFormats: [{name: llm, autoSelect: true}],
  annotations: {queue.sidecar.serving.knative.dev/memory-resource-request: 50Mi},
  containers: [{name: kserve-container, image: example.com/server, resources: {requests: {cpu: 1, memory: 100Mi}}}]}}`))
	model := s.manifest(isvcHead + "metadata: {name: m}\nspec: {predictor: {model: {modelFormat: {name: llm}, storageUri: 'oci://example.com/weights:1'}}}")
	quota := s.addQuota("memory", "hard: {requests.memory: 164Mi}")
	assert.ErrorContains(t, s.assertWritesNothing(model, policy), "memory: needs 165Mi, has 164Mi in the quota")
	require.NoError(t, kube.Delete(t.Context(), quota))
	require.NoError(t, s.roll(model, policy))
	assert.Equal(t, int64(165<<20)*1000, costText(rollout.PodCost(s.awaitReady(1, nil)[0].Spec))[corev1.ResourceMemory])
}

func TestAMultiNodePredictorGetsItsOwnDevice(t *testing.T) {
	const device = "requests: {example.com/npu: 1}, limits: {example.com/npu: 1}"
	s := newSandbox(t).addModels()
	s.addNode("n", 1000, 0, "a", "z", func(node *corev1.Node) { node.Status.Allocatable["example.com/npu"] = resource.MustParse("2") })
	obj := s.multiNode(1, 2, device, device)
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{"serving.kserve.io/gpu-resource-types": `["example.com/npu"]`}))
	assert.Empty(t, s.preview(shaped{asRaw, obj}, policy).Next.Room[0].Doubts)
	require.NoError(t, s.roll(obj, policy))
	s.awaitReady(2, nil)
}

func aFullQueueIsNamed(t *testing.T) {
	onEach(t, []shape{asDeployment, asLeaderWorkers}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(20)
		const head = "{apiVersion: kueue.x-k8s.io/v1beta2, metadata: {name: %s}, kind: "
		s.create(s.manifest(head+"ResourceFlavor}", s.pool))
		s.create(s.manifest(head+`ClusterQueue, spec: {namespaceSelector: {}, resourceGroups: [{coveredResources: [cpu, nvidia.com/gpu],
  flavors: [{name: %[1]s, resources: [{name: cpu, nominalQuota: 1000}, {name: nvidia.com/gpu, nominalQuota: %d}]}]}]}}`, s.pool, sh.podsOf(2)))
		s.create(s.manifest(head+"LocalQueue, spec: {clusterQueue: %s}}", "models", s.pool))
		version := func(number int) shaped {
			m := s.shaped(sh, number, 2).with("metadata labels kueue.x-k8s.io/queue-name", "models")
			if sh == asLeaderWorkers {
				m.with("spec rolloutStrategy", "{type: RollingUpdate, rollingUpdateConfiguration: {maxSurge: 1, maxUnavailable: 0}}")
			}
			return m
		}
		require.NoError(t, s.rollOut(version(1)))
		assert.Contains(t, fmt.Sprint(s.preview(version(2), policy).Next.Findings), "may be smaller, since the pods wait in the Kueue queue models")
		s.assertGoesBack(version(2), 2, "Kueue queue models")
		s.assertFinishes(version(2), impatient.MinReady(1), 2)
	})
}

// Volcano's controller would make a PodGroup for each ReplicaSet.
func aVolcanoGangKeepsItsSurge(t *testing.T) {
	s := newSandbox(t).addGPUs(4)
	s.addVolcanoQueue(100)
	version := func(number int) shaped {
		group := fmt.Sprint("m-", number)
		s.create(s.manifest("{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: %s}, spec: {minMember: 2, queue: %s}}", group, s.pool))
		m := s.shaped(asDeployment, number, 2).with("spec strategy", "{rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}}")
		return m.with("POD schedulerName", "volcano").with("META annotations "+workload.VolcanoGroupAnnotation, group)
	}
	s.run(version(1), 2)
	s.assertFinishes(version(2), policy, 2)
}
