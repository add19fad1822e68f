package cluster_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/sidecar"
)

const engine = `{containers: [{name: main, image: "example.com/engine:1", resources: {requests: {cpu: 2}, limits: {nvidia.com/gpu: 1}}}]}`

// addModels adds the bound claim that these services load their model from.
func (s *sandbox) addModels() *sandbox {
	s.addClaim("models", disk{mode: corev1.ReadOnlyMany, onNFS: true})
	return s
}

func (s *sandbox) llm(name, spec string) *unstructured.Unstructured {
	return s.manifest(`{apiVersion: serving.kserve.io/v1alpha2, kind: LLMInferenceService, metadata: {name: %s, labels: {team: a, kueue.x-k8s.io/priority-class: high}},
  spec: {model: {uri: "pvc://models/m"}, %s}}`, name, strings.ReplaceAll(spec, "ENGINE", engine))
}

func TestTheChildrenOfAnLLMServiceAreAsPredicted(t *testing.T) {
	t.Parallel()
	spread := must(placement.NewSpread().Require("zone", 1).Prefer("zone", 1).Prefer(corev1.LabelHostname, 1).Build())
	tuning := must(sidecar.NewTuning().IstioConcurrency(3).Build())
	for name, spec := range map[string]string{
		"bare":                    "replicas: 2",
		"pipeline-with-no-worker": "template: ENGINE, parallelism: {pipeline: 2}",
		"split":                   "template: ENGINE, labels: {tier: a, own: b}, prefill: {replicas: 2, labels: {tier: c}}",
		"decode-in-groups":        "replicas: 2, parallelism: {data: 5, dataLocal: 2}, template: ENGINE, worker: ENGINE, labels: {tier: a}, prefill: {template: ENGINE}",
		"a-name-that-is-too-long-for-the-names-of-its-children": "prefill: {template: ENGINE}",
		"prefill-in-groups": "parallelism: {data: 2, dataLocal: 1}, worker: ENGINE, prefill: {parallelism: {data: 3, dataLocal: 1}, worker: ENGINE}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addModels().addGPUs(16)
			obj := s.llm(name, spec)
			must(sidecar.Apply(obj, tuning, berth.Options{}))
			assert.Empty(t, must(placement.Apply(obj, spread, berth.Options{})))
			roles, total := must(placement.Roles(obj, berth.Options{})), 0
			for _, role := range roles {
				total += role.Groups * role.Size
			}
			s.create(obj)
			s.awaitReady(total, nil)
			for _, role := range roles {
				pods := s.pods(role.Labels)
				require.Len(t, pods, role.Groups*role.Size, role.Name)
				version := map[string]string{"Deployment": "apps/v1", "LeaderWorkerSet": workload.LeaderWorkerSet.APIVersion}[role.ChildKind]
				stored(s, s.manifest("{apiVersion: %s, kind: %s, metadata: {name: %s}}", version, role.ChildKind, role.ChildName))
				// The rest differ from pod to pod, or from revision to revision.
				maps.DeleteFunc(pods[0].Labels, func(key, _ string) bool {
					return key != workload.SetNameLabel && (strings.HasPrefix(key, workload.SetPrefix) || strings.HasSuffix(key, "-hash") || strings.Contains(key, ".kubernetes.io/pod-"))
				})
				assert.Equal(t, role.Labels, pods[0].Labels, role.Name)
				assert.Contains(t, pods[0].Annotations["proxy.istio.io/config"], "3", role.Name)
				assert.NotEmpty(t, pods[0].Spec.Containers[0].Image)
				if constraints := pods[0].Spec.TopologySpreadConstraints; !strings.HasSuffix(role.Name, "worker") && assert.Len(t, constraints, 3, role.Name) {
					assert.Len(t, s.pods(constraints[0].LabelSelector.MatchLabels), role.Groups, role.Name)
				}
			}
		})
	}
}

func TestAnLLMServiceRunsWholeOnceFitted(t *testing.T) {
	s := newSandbox(t).addModels().addGroupRacks(2, true)
	obj := s.llm("m", "parallelism: {data: 3, dataLocal: 1}, template: ENGINE, worker: ENGINE, prefill: {parallelism: {data: 3, dataLocal: 1}, template: ENGINE, worker: ENGINE}")
	s.create(s.pinned(obj))
	s.awaitReady(6, nil)
	s.assertWholeGroups(2)
}

// Berth refuses these, and the controls show that KServe takes them and then jams.
func TestWhatJamsAnLLMServiceIsRefused(t *testing.T) {
	t.Parallel()
	complains := func(s *sandbox, obj *unstructured.Unstructured, text string) {
		s.eventually(func(c assert.TestingT) {
			var events corev1.EventList
			assert.NoError(c, kube.List(s.Context(), &events))
			events.Items = slices.DeleteFunc(events.Items, func(e corev1.Event) bool { return e.Namespace != s.namespace })
			assert.Contains(c, fmt.Sprint(stored(s, obj).Object["status"], events.Items), text)
		})
	}
	t.Run("another queue", func(t *testing.T) {
		s := newSandbox(t).addModels().addGPUs(2)
		s.create(s.llm("m", "template: ENGINE"))
		s.awaitReady(1, nil)
		next := s.llm("m", "template: ENGINE")
		next.SetLabels(map[string]string{"kueue.x-k8s.io/priority-class": "high", "kueue.x-k8s.io/queue-name": "b"})
		_, err := placement.Apply(next, placement.Spread{}, berth.Options{Live: stored(s, next)})
		require.ErrorContains(t, err, "metadata.labels[kueue.x-k8s.io/queue-name]")
		s.overwrite(next)
		complains(s, next, "field is immutable")
	})
	t.Run("pipeline", func(t *testing.T) {
		s := newSandbox(t).addModels().addGPUs(2)
		obj := s.llm("m", "worker: ENGINE, parallelism: {pipeline: 2}")
		_, err := placement.Apply(obj, placement.Spread{}, berth.Options{})
		require.ErrorContains(t, err, "spec.parallelism.pipeline")
		s.create(obj)
		complains(s, obj, "worker-pipeline-parallel")
		assert.Empty(t, s.pods(nil))
	})
}

func (s *sandbox) multiNode(tensor, pipeline int, head, worker string) *unstructured.Unstructured {
	return s.manifest(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, annotations: {serving.kserve.io/deploymentMode: Standard, serving.kserve.io/autoscalerClass: none}},
  spec: {predictor: {model: {modelFormat: {name: huggingface}, storageUri: "pvc://models/m", resources: {%s}},
    workerSpec: {tensorParallelSize: %d, pipelineParallelSize: %d, containers: [{name: worker-container, resources: {%s}}]}}}}`, head, tensor, pipeline, worker)
}

func (s *sandbox) multiNodeRuntime() []runtime.Object {
	runtimeObject := s.manifest("{apiVersion: serving.kserve.io/v1alpha1, kind: ClusterServingRuntime, metadata: {name: kserve-huggingfaceserver-multinode}}")
	return []runtime.Object{stored(s, runtimeObject)}
}

// The pods' names come from a hash, and the Pending ones may be listed first or last. So it is tried with several templates.
func TestAStuckPlainUpdateOfAMultiNodePredictorIsTakenOver(t *testing.T) {
	t.Parallel()
	for cpus := 1; cpus <= 4; cpus++ {
		t.Run(fmt.Sprint(cpus), func(t *testing.T) {
			s := newSandbox(t).addGPUs(2).addModels()
			s.apply(shaped{asRaw, s.multiNode(1, 2, "", "")})
			before, next := s.awaitReady(2, nil), s.multiNode(1, 2, fmt.Sprintf("requests: {cpu: %d}", cpus), "")
			s.apply(shaped{asRaw, next})
			s.eventually(func(c assert.TestingT) { assert.Len(c, s.pods(nil), 4) })
			t.Log("the first pod listed is ready:", isReady(&s.pods(nil)[0]))
			require.ErrorAs(t, s.roll(next, policy), new(*rollout.NoFitError))
			require.NoError(t, s.roll(next, policy.AllowDowntime()))
			assert.NotSubset(t, uidsOf(s.awaitReady(2, nil)), uidsOf(before[:1]))
		})
	}
}

func TestAHeadAndItsWorkersAreCountedAsKServeDoes(t *testing.T) {
	t.Parallel()
	gpus := func(count int) string {
		return fmt.Sprintf("requests: {nvidia.com/gpu: %d}, limits: {nvidia.com/gpu: %[1]d}", count)
	}
	for _, tc := range []struct {
		tensor, pipeline int
		head, worker     string
	}{{1, 3, "", ""}, {2, 2, gpus(2), ""}, {5, 1, "", gpus(2)}, {2, 2, gpus(4), gpus(1)}, {2, 2, gpus(2), gpus(2)}, {1, 2, "", "limits: {nvidia.com/gpu: 2}"}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t).addModels().addGPUs(8)
			obj := s.multiNode(tc.tensor, tc.pipeline, tc.head, tc.worker)
			templates := must(workload.InferenceService.Open(obj, berth.Options{Related: s.multiNodeRuntime()})).Templates
			s.create(obj)
			s.awaitReady(templates[0].Group.Size, nil)
			for _, template := range templates {
				pods := s.pods(template.Identity)
				require.Len(t, pods, template.Size)
				for _, pod := range pods {
					assert.Equal(t, costText(rollout.PodCost(pod.Spec)), costText(rollout.PodCost(*template.Made())))
				}
			}
		})
	}
}

func TestAHeadRunsWithItsWorkersOnceFitted(t *testing.T) {
	s := newSandbox(t).addModels().addGroupRacks(1, true)
	obj := s.multiNode(1, 3, "", "")
	_, findings, err := gang.Pin(obj, s.snapshot(), byRacks, berth.Options{Related: s.multiNodeRuntime()})
	require.NoError(t, err)
	assert.Empty(t, besideVolumes(findings))
	s.create(obj)
	s.awaitReady(3, nil)
	assert.Equal(t, []string{"r0 r0 r0"}, s.groups("isvc.generation"))
}

func TestAMultiNodePredictorNeedsRoomForBothGroups(t *testing.T) {
	t.Parallel()
	for _, gpus := range []int64{4, 5} {
		t.Run(fmt.Sprint(gpus, " GPUs"), func(t *testing.T) {
			s := newSandbox(t).addModels()
			quota := s.addGPUs(8).addQuota("gpus", "hard: {requests.%s: %d}", plane.GPU, gpus)
			require.NoError(t, s.roll(s.multiNode(1, 2, "", ""), policy))
			s.eventually(func(c assert.TestingT) {
				assert.Contains(c, costText(stored(s, quota).Status.Used), corev1.ResourceName("requests.nvidia.com/gpu"))
			})
			next, allowed := s.multiNode(1, 3, "", ""), policy
			if gpus == 4 {
				var noFit *rollout.NoFitError
				require.ErrorAs(t, s.roll(next, policy), &noFit)
				assert.Contains(t, noFit.Error(), "nvidia.com/gpu: needs 5, has 4 in the quota; raise the quota, or allow downtime")
				allowed = policy.AllowDowntime()
			}
			require.NoError(t, s.roll(next, allowed))
			pods := s.pods(nil)
			assert.Equal(t, [2]int{3, 3}, [2]int{countReady(pods), len(s.pods(map[string]string{"isvc.generation": "2"}))})
			preview := must(newDriver(s.host()).Preview(t.Context(), driver.Rollout{Desired: next}))
			assert.Equal(t, rollout.ActionDone, preview.Next.Step.Action)
			assert.NotContains(t, testkit.At(stored(s, next), "spec", "predictor"), "deploymentStrategy")
			assert.EqualValues(t, 2, stored(s, next).GetGeneration())
		})
	}
}
