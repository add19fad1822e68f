package scenarios_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

func (s *service) quota(spec string) *service {
	s.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: ml}, spec: {%s}}", spec).settle()
	return s
}

func (s *service) limitRange(items string) *service {
	return s.apply("{apiVersion: v1, kind: LimitRange, metadata: {name: l, namespace: ml}, spec: {limits: [%s]}}", items)
}

func (s *service) refusal() error {
	_, err := s.Next(s.Observe(s))
	return err
}

// alone returns how many new pods the first quota holds.
func alone(turn rollout.Turn) int {
	return turn.Room[slices.IndexFunc(turn.Room, func(room rollout.Room) bool { return room.Source == rollout.SourceQuota })].Alone
}

func asking(platform trial.Platform, version int, resources, pod string) *unstructured.Unstructured {
	if platform == trial.Knative {
		return Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m, namespace: ml},
  spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: '1'}}, spec: {containers: [{image: 'model:%d', resources: {%s}}], %s}}}}`, version, resources, pod)
	}
	return inference(platform, "", "predictor: {containers: [{image: 'model:%d', resources: {%s}}], %s}", version, resources, pod)
}

func TestAQuotaDemandsItsValuesOfEveryContainer(t *testing.T) {
	const queueKey = "spec.template.metadata.annotations[queue.sidecar.serving.knative.dev/memory-resource-"
	s := onNodes(t, trial.Knative, asking(trial.Knative, 1, "limits: {memory: 1Gi}", ""), 1).quota("hard: {memory: 1Ti}")
	err := s.to(asking(trial.Knative, 2, "limits: {memory: 1Gi}", "")).refusal()
	Invalid(t, err, queueKey+"request]")
	assert.ErrorContains(t, err, "for the container queue-proxy, the ResourceQuota q counts memory")
	assert.ErrorContains(t, err, "config-deployment")

	s.Policy = s.Policy.AllowDowntime()
	Invalid(t, s.quota("hard: {limits.memory: 1Ti}").to(asking(trial.Knative, 2, "", "")).refusal(), "spec.template.spec.containers[0].resources.limits[memory]", queueKey+"limit]")
	assert.Equal(t, []berth.Code{rollout.CodeMayBeRefused, rollout.CodeNotRead}, Codes(Must(s.without("limitranges")).Findings))
	s.limitRange("{type: Container, default: {memory: 1Gi}}").finish()
}

func TestKnativesOwnDefaultsMeetAQuota(t *testing.T) {
	s := onNodes(t, trial.Knative, asking(trial.Knative, 1, "", ""), 1).quota("hard: {memory: 10Gi}").to(asking(trial.Knative, 2, "", ""))
	s.Options.Cluster = berth.Cluster{Knative: berth.Knative{Defaults: map[string]string{"revision-memory-request": "1Gi"}, Deployment: map[string]string{"queue-sidecar-memory-request": "1Gi"}}, Istio: berth.Istio{Inject: ptr.To(false)}}
	s.delete("services", "m")
	s.settle()
	assert.Equal(t, 5, alone(s.turn()))
}

func TestALimitRangeRefusesBeforeAnythingIsWritten(t *testing.T) {
	const container = "spec.predictor.containers[0].resources."
	for items, field := range map[string]string{
		"{type: Container, max: {cpu: 1}}":                  container + "limits[cpu]",
		"{type: Container, min: {cpu: 2}}":                  container + "requests[cpu]",
		"{type: Container, maxLimitRequestRatio: {cpu: 2}}": container + "limits[cpu]",
		"{type: Pod, max: {memory: 1Gi}}":                   "spec.predictor",
	} {
		s := onNodes(t, trial.Raw, asking(trial.Raw, 1, "", ""), 1).limitRange(items)
		assert.Equal(t, "give m its final settings", s.turn().Step.String(), "what runs already is not judged")
		Invalid(t, s.to(asking(trial.Raw, 2, "requests: {cpu: 1}, limits: {cpu: 4}", "")).refusal(), field)
	}
}

func TestAMistakeInADeviceRefusesBeforeAnythingIsWritten(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s, container := onNodes(t, platform, asking(platform, 1, "", ""), 4), "spec.predictor.containers[0].resources."
		if platform == trial.Knative {
			container = "spec.template.spec.containers[0].resources."
		}
		for resources, field := range map[string]string{
			"limits: {nvidia.com/gpu: 0.5}":                              "limits[nvidia.com/gpu]",
			"requests: {nvidia.com/gpu: 1}":                              "limits[nvidia.com/gpu]",
			"requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 2}": "requests[nvidia.com/gpu]",
			"limits: {gpu: 1}":                                           "limits[gpu]",
			"requests: {Memory: 1Gi}":                                    "requests[Memory]",
			"limits: {memory: 4Gi, hugepages-2Mi: 3Mi}":                  "limits[hugepages-2Mi]",
		} {
			Invalid(t, s.to(asking(platform, 2, resources, "")).refusal(), container+field)
		}
	})
}

func TestANewValueReplacesADefault(t *testing.T) {
	s := onNodes(t, trial.Knative, asking(trial.Knative, 1, "", ""), 1).limitRange("{type: Container, default: {memory: 2Gi}}")
	s.to(asking(trial.Knative, 2, "", "")).finish()
	s.quota("hard: {memory: 60Gi}").to(asking(trial.Knative, 3, "limits: {memory: 3Gi}", ""))
	assert.Equal(t, 12, alone(s.turn()), "3Gi, and 2Gi for queue-proxy")
	assert.Equal(t, 12, alone(Must(s.without("limitranges"))), "the running pod shows the same")
}

func model(version int, fields string) *unstructured.Unstructured {
	return inference(trial.KServe, "", "predictor: {model: {modelFormat: {name: llm}, storageUri: 'pvc://m/%d', %s}}", version, fields)
}

func servingRuntime(kind, name, format string, gpus int) *unstructured.Unstructured {
	return Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: %s, metadata: {name: %s, namespace: %s}, spec: {supportedModelFormats: [{name: llm, %s}],
  containers: [{name: kserve-container, resources: {limits: {nvidia.com/gpu: %d}}}]}}`, kind, name, map[string]string{"ServingRuntime": "ml"}[kind], format, gpus)
}

func TestTheServingRuntimeGivesThePodItsResources(t *testing.T) {
	s := onNodes(t, trial.KServe, noService(), 60).quota("hard: {requests.nvidia.com/gpu: 60}").to(model(1, ""))
	Invalid(t, s.refusal(), "spec.predictor.model")
	assert.True(t, Must(s.without("clusterservingruntimes")).Findings.Has(rollout.CodeNotRead))
	for _, step := range []struct {
		runtime *unstructured.Unstructured
		gpus    int
	}{
		{servingRuntime("ClusterServingRuntime", "a", "autoSelect: true", 2), 2},
		{servingRuntime("ClusterServingRuntime", "b", "autoSelect: true, priority: 2", 3), 3},
		{servingRuntime("ServingRuntime", "manual", "", 5), 3},
		{servingRuntime("ServingRuntime", "own", "autoSelect: true", 4), 4},
	} {
		require.NoError(t, s.Apply(step.runtime))
		assert.Equal(t, 60/step.gpus, alone(s.turn()), step.runtime.GetName())
	}
	assert.Equal(t, 12, alone(s.to(model(1, "runtime: manual")).turn()))
	assert.Equal(t, 10, alone(s.to(model(1, "resources: {limits: {nvidia.com/gpu: 6}}")).turn()))
}

// noService is something to start a cluster with.
func noService() *unstructured.Unstructured {
	return Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml}}")
}

func TestANewValueReplacesThatOfARuntimeWhichWasNotRead(t *testing.T) {
	s := onNodes(t, trial.KServe, model(1, ""), 60).quota("hard: {requests.nvidia.com/gpu: 60}")
	// What KServe makes of a runtime with two GPUs.
	observed := slices.DeleteFunc(s.observedWith(`"limits":{"cpu"`, `"limits":{"nvidia.com/gpu":"2","cpu"`), func(list runtime.Object) bool {
		return strings.HasSuffix(list.GetObjectKind().GroupVersionKind().Kind, "ServingRuntimeList")
	})
	assert.Equal(t, 30, alone(Must(s.to(model(2, "")).Next(observed))))
	assert.Equal(t, 20, alone(Must(s.to(model(2, "resources: {limits: {nvidia.com/gpu: 3}}")).Next(observed))))
}

func TestAScopedQuotaCountsOnlyItsOwnPods(t *testing.T) {
	const class, only = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %s}, value: 0, globalDefault: %t}",
		"hard: {requests.nvidia.com/gpu: 2}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [%s]}]}"
	for name, tc := range map[string]struct {
		old, next, scope string
		fits             bool
	}{
		"both":                         {"priorityClassName: a", "priorityClassName: a", "a", false},
		"both, by default":             {"", "", "usual", false},
		"the old class, by default":    {"priorityClassName: usual", "", "usual", false},
		"only the new pods":            {"priorityClassName: a", "", "usual", true},
		"only the old pods":            {"priorityClassName: a", "", "a", true},
		"only the new pods, by a name": {"", "priorityClassName: a", "a", true},
	} {
		t.Run(name, func(t *testing.T) {
			s := onNodes(t, trial.Knative, noService(), 8).apply(class, "a", false).apply(class, "usual", true)
			s.to(plainly(trial.Knative, 1, 2, "", tc.old)).finish()
			s.quota(fmt.Sprintf(only, tc.scope)).to(plainly(trial.Knative, 2, 2, "", tc.next))
			if tc.fits {
				neverPending(t, s.finish())
			} else {
				assert.Contains(t, s.turn().Step.String(), "nvidia.com/gpu: needs 3, has 2 in the quota")
			}
		})
	}
}

func TestAMissingClassIsRefusedByName(t *testing.T) {
	s := onNodes(t, trial.Raw, noService(), 8).to(asking(trial.Raw, 1, "", "priorityClassName: a, runtimeClassName: b, resourceClaims: [{name: c, resourceClaimTemplateName: d}]"))
	Invalid(t, s.refusal(), "spec.predictor.priorityClassName", "spec.predictor.runtimeClassName", "spec.predictor.resourceClaims")
}

// withQuota returns the turn under a quota as its controller has left it.
func (s *service) withQuota(hard, used string, more ...runtime.Object) rollout.Turn {
	quota := Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: ml}, spec: {hard: {%s}}, status: {hard: {%[1]s}, used: {%s}}}", hard, used)
	return Must(s.Next(append(s.Observe(s), append(more, quota)...)))
}

func TestTheObjectsOfARevisionCount(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 1, "", ""))
		const hard, used = "services: 4, count/deployments.apps: 1, count/replicasets.apps: 1", "services: 3, count/deployments.apps: 1, count/replicasets.apps: 1"
		assert.Equal(t, "give m its final settings", s.withQuota(hard, used).Step.String())
		want := "count/deployments.apps: needs 1, has 0 in the quota; count/replicasets.apps: needs 1, has 0 in the quota; services: needs 2, has 1 in the quota; raise the quota"
		if platform == trial.Raw {
			want = "count/replicasets.apps: needs 1, has 0 in the quota; raise the quota"
		}
		assert.Equal(t, "blocked: no safe rollout from 1 to 1 replicas: "+want, s.to(plainly(platform, 2, 1, "", "")).withQuota(hard, used).Step.String())
	})
}

func TestClaimsCountAgainstTheirQuotas(t *testing.T) {
	const devices = "gpu.example.com.deviceclass.resource.k8s.io/devices"
	const request = "{devices: {requests: [{name: r, exactly: {deviceClassName: gpu.example.com, count: 2}}]}}"
	s := onNodes(t, trial.Raw, asking(trial.Raw, 1, "", ""), 1).
		apply("{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: two, namespace: ml}, spec: {spec: %s}}", request).
		apply("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: shared, namespace: ml}, spec: %s}", request)
	s.apply("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: own, namespace: ml, ownerReferences: [{kind: Pod, name: %s}]}, spec: %s}", s.list("pods")[0].GetName(), request)
	s.to(asking(trial.Raw, 2, "", "resourceClaims: [{name: c, resourceClaimTemplateName: two}]"))
	assert.Contains(t, s.withQuota(devices+": 5", devices+": 4").Step.String(), devices+": needs 4, has 3 in the quota")
	assert.Equal(t, rollout.ActionCreate, s.withQuota(devices+": 6", devices+": 4").Step.Action)

	s.to(asking(trial.Raw, 2, "", "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 2Gi}}}}}}]"))
	assert.Contains(t, s.withQuota("requests.storage: 1Gi", "").Step.String(), "storage: needs 2Gi, has 1Gi in the quota")
}

func TestAPodPastItsGracePeriodIsChargedOnlyToItsNode(t *testing.T) {
	s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 1, "", ""), 4).to(plainly(trial.Knative, 2, 1, "", ""))
	stuck := Object(`{apiVersion: v1, kind: Pod, metadata: {name: stuck, namespace: ml, deletionTimestamp: '2026-01-01T00:00:00Z', deletionGracePeriodSeconds: 30},
  spec: {nodeName: n0, containers: [{name: c, resources: {limits: {nvidia.com/gpu: 1}}}]}}`)
	for seconds, want := range map[int]int{29: 2, 31: 3} {
		s.Options.Now = time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC)
		turn := s.withQuota("requests.nvidia.com/gpu: 3", "", stuck)
		assert.Equal(t, [2]int{3, want}, [2]int{turn.Room[0].Alone, alone(turn)})
	}
}

func TestPodLevelResourcesCountInAnyHost(t *testing.T) {
	s := onNodes(t, trial.Raw, noService(), 1).to(asking(trial.Raw, 1, "", "resources: {requests: {memory: 4Gi}, limits: {memory: 10Gi}}"))
	other := Object("{apiVersion: v1, kind: Pod, metadata: {name: other, namespace: ml}, spec: {resources: {limits: {memory: 20Gi}}, containers: [{name: c}]}}")
	assert.Equal(t, 8, alone(s.withQuota("limits.memory: 100Gi", "", other)))
	assert.Equal(t, 20, alone(s.withQuota("requests.memory: 100Gi", "", other)))
}

func TestACostOfTwoPodsIsTwo(t *testing.T) {
	two := Resources("pods", "2")
	_, err := rollout.NewPlan().From(1).To(1).ResourceCapacity(Resources("pods", "3")).Costs(two, two).Build()
	assert.ErrorContains(t, err, "pods: needs 4, has 3")
	s := deployed(t, trial.Knative, plainly(trial.Knative, 1, 1, "", "")).within(2, 1).to(plainly(trial.Knative, 2, 1, "", ""))
	s.Options.Costs = map[berth.Component]corev1.ResourceList{"": two}
	assert.Contains(t, s.turn().Step.String(), "pods: needs 3, has 2")
}

func TestADefaultThatHasChangedRefusesNothing(t *testing.T) {
	s := onNodes(t, trial.Knative, noService(), 4).limitRange("{type: Container, default: {cpu: 1}}")
	s.to(asking(trial.Knative, 1, "", "")).finish()
	Invalid(t, s.to(asking(trial.Knative, 2, "requests: {cpu: 2}", "")).refusal(), "spec.template.spec.containers[0].resources.requests[cpu]")
	s.limitRange("{type: Container, default: {cpu: 8}}")
	assert.True(t, Must(s.without("limitranges")).Findings.Has(rollout.CodeMayBeRefused))
	assert.Empty(t, codes(s.finish()))
}

func TestIstioIsJudgedFromPodsThatChoseAlike(t *testing.T) {
	s := onNodes(t, trial.Knative, asking(trial.Knative, 1, "", ""), 1).limitRange("{type: Container, max: {cpu: 1}}").to(asking(trial.Knative, 2, "", ""))
	require.NoError(t, s.refusal())
	injected := asking(trial.Knative, 2, "", "")
	require.NoError(t, unstructured.SetNestedField(injected.Object, "true", "spec", "template", "metadata", "labels", "sidecar.istio.io/inject"))
	assert.True(t, s.to(injected).turn().Findings.Has(rollout.CodeMayBeRefused))
	require.NoError(t, s.Apply(noService()))
	assert.ErrorContains(t, s.refusal(), "for the container istio-proxy")

	s = onNodes(t, trial.Raw, bothComponents(trial.Raw, "", 1, 1), 8).quota("hard: {limits.cpu: 9}").to(bothComponents(trial.Raw, "", 2, 1))
	observed := s.Observe(s)
	for _, pod := range observed[2].(*unstructured.UnstructuredList).Items {
		if spec := pod.Object["spec"].(map[string]any); pod.GetLabels()["component"] == "transformer" {
			spec["initContainers"] = *Parse[any]("[{name: istio-proxy, resources: {limits: {cpu: 1}}}]")
		}
	}
	assert.Equal(t, 8, alone(Must(s.Next(observed))), "the predictor has no proxy")
}
