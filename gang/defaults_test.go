package gang_test

import (
	"cmp"
	"fmt"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/sidecar"
)

const onGPU = "containers: [{name: c, resources: {limits: {nvidia.com/gpu: 1}}}]"

// training takes annotations, further fields of the spec, and replicated jobs.
func training(annotations, spec string, jobs ...string) *unstructured.Unstructured {
	return Object("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: train, namespace: ml, annotations: {%s}}, spec: {replicatedJobs: [%s], %s}}",
		annotations, strings.Join(jobs, ", "), spec)
}

func jobs(name string, replicas, size int, pod string) string {
	return fmt.Sprintf("{name: %s, replicas: %d, template: {spec: {parallelism: %d, completions: %[3]d, template: {spec: {%s}}}}}", name, replicas, size, pod)
}

// groups returns a LeaderWorkerSet of pairs.
func groups(annotations, spec, template string) *unstructured.Unstructured {
	return Object("{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: big, namespace: ml, annotations: {%s}}, spec: {leaderWorkerTemplate: {size: 2, %s}, %s}}",
		annotations, cmp.Or(template, "workerTemplate: {spec: {"+onGPU+"}}"), spec)
}

const pairs = "parallelism: {data: 2}, template: {" + onGPU + "}, worker: {" + onGPU + "}"

func llm(annotations, spec string) *unstructured.Unstructured {
	return Object("{apiVersion: serving.kserve.io/v1alpha2, kind: LLMInferenceService, metadata: {name: m, namespace: ml, annotations: {%s}}, spec: {%s, %s}}", annotations, pairs, spec)
}

func kueueMarkers(colocation gang.Colocation) gang.Markers {
	return Must(gang.NewMarkers(gang.Kueue).Queue("q").Colocate(colocation).Build())
}

func pin(t *testing.T, obj runtime.Object, snapshot gang.Snapshot, related ...runtime.Object) ([]string, []berth.Code) {
	t.Helper()
	pinning, findings, err := gang.Pin(obj, snapshot, inRacks, berth.Options{Related: related})
	require.NoError(t, err)
	return domains(pinning), Codes(findings)
}

func TestPodsThatCouldNeverBeMadeOrPlacedAreRefused(t *testing.T) {
	const preferred, required = "preferredDuringSchedulingIgnoredDuringExecution", "requiredDuringSchedulingIgnoredDuringExecution"
	for pod, field := range map[string]string{
		"containers: [{name: c, resources: {limits: {nvidia.com/gpu: 500m}}}]":                                                         "containers[0].resources.limits[nvidia.com/gpu]",
		"containers: [{name: c, resources: {requests: {amd.com/gpu: 1}, limits: {amd.com/gpu: 2}}}]":                                   "containers[0].resources.requests[amd.com/gpu]",
		"affinity: {podAntiAffinity: {" + preferred + ": [{weight: 250, podAffinityTerm: {topologyKey: a}}]}}":                         "affinity.podAntiAffinity." + preferred + "[0].weight",
		"affinity: {podAntiAffinity: {" + required + ": [{labelSelector: {}}]}}":                                                       "affinity.podAntiAffinity." + required + "[0].topologyKey",
		"affinity: {podAffinity: {" + required + ": [{topologyKey: a, labelSelector: {matchExpressions: [{key: k, operator: In}]}}]}}": "affinity.podAffinity." + required + "[0].labelSelector.matchExpressions[0].values",
		"affinity: {nodeAffinity: {" + preferred + ": [{weight: 1, preference: {matchExpressions: [{key: k, operator: In}]}}]}}":       "affinity.nodeAffinity." + preferred + "[0].preference.matchExpressions[0]",
		"topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}]":            "topologySpreadConstraints[0]",
	} {
		field = "spec.replicatedJobs[0].template.spec.template.spec." + field
		_, err := gang.Apply(training("", "", jobs("w", 1, 3, pod)), inRacks, berth.Options{})
		Invalid(t, err, field)
		_, _, err = gang.Pin(training("", "", jobs("w", 1, 3, pod)), racksOf(4), inRacks, berth.Options{})
		Invalid(t, err, field)
		_, _, err = gang.Mark(training("", "", jobs("w", 1, 3, pod)), kueueMarkers(inRacks), berth.Options{})
		assert.Error(t, err, pod)
	}
}

func TestAJobKeepsItsRoomFromOneWithALongerName(t *testing.T) {
	running := Must(racksOf(2).With(Object(`{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: ml,
  labels: {jobset.sigs.k8s.io/jobset-name: train, jobset.sigs.k8s.io/replicatedjob-name: w}}, spec: {nodeName: %s, %s}}`, "n0-0", onGPU)))
	for role, fits := range map[string]bool{"w": true, "w-eval": false, "w-2": false} {
		_, _, err := gang.Pin(training("", "", jobs(role, 1, 2, onGPU)), running, inRacks, berth.Options{})
		assert.Equal(t, fits, err == nil, role)
	}
}

func TestWhatControllersAddIsCounted(t *testing.T) {
	const mounting = "containers: [{name: c, volumeMounts: [{name: data, mountPath: /d}]}]"
	notModelled := []berth.Code{gang.CodeNotModelled}
	for name, tc := range map[string]struct {
		obj     *unstructured.Unstructured
		domains []string
		codes   []berth.Code
	}{
		"a JobSet's claims": {training("", "volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}]", jobs("w", 1, 2, mounting)), []string{"rack=r0"}, notModelled},
		"a group's claims":  {groups("", "", "volumeClaimTemplates: [{}], workerTemplate: {spec: {"+onGPU+"}}"), []string{"rack=r0"}, notModelled},
		"a model's claim":   {llm("", `model: {uri: "pvc://weights"}`), []string{"rack=r0"}, notModelled},
		"managed devices":   {llm("serving.kserve.io/exp-dra-device-class: gpu", ""), []string{"rack=r0"}, notModelled},
		"scaling":           {llm("", "scaling: {minReplicas: 2, maxReplicas: 3}"), []string{"rack=r0", "rack=r1", "rack=r2"}, nil},
		"scaling too far":   {llm("", "scaling: {maxReplicas: 9}"), []string{"rack=r0", "rack=r1", "rack=r2"}, []berth.Code{gang.CodeNoRoomForSurge}},
	} {
		t.Run(name, func(t *testing.T) {
			pinned, codes := pin(t, tc.obj, racksOf(2, 2, 2))
			assert.Equal(t, tc.domains, pinned)
			assert.Equal(t, tc.codes, codes)
		})
	}
}

func TestIstiosProxyIsCounted(t *testing.T) {
	node := func(name, rack string) runtime.Object {
		return Object(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {rack: %s}}, status: {allocatable: {cpu: 16, memory: 9Gi, pods: 9}, conditions: [{type: Ready, status: "True"}]}}`, name, rack)
	}
	snapshot := Must(Must(gang.NewSnapshot(nil, nil, "rack")).With(node("a", "small"), node("b", "large"), node("c", "large")))
	set := func() *unstructured.Unstructured {
		return groups("", "", "workerTemplate: {spec: {containers: [{name: c, resources: {requests: {cpu: 7500m}}}]}}")
	}
	tuning := Must(sidecar.NewTuning().IstioResources(corev1.ResourceRequirements{Requests: Resources("cpu", "1")}).Build())
	plain, tuned := set(), set()
	Must(sidecar.Apply(tuned, tuning, berth.Options{}))
	pinned, _ := pin(t, plain, snapshot)
	assert.Equal(t, []string{"rack=small"}, pinned)
	pinned, _ = pin(t, tuned, snapshot)
	assert.Equal(t, []string{"rack=large"}, pinned)

	Must(sidecar.Apply(tuned, tuning, berth.Options{}))
	_, err := sidecar.Apply(plain, tuning, berth.Options{})
	assert.ErrorContains(t, err, "tune first")
}

func TestARuntimesNodeAffinityHoldsBesideTheServices(t *testing.T) {
	const inR2 = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [r2]}]}]}}}"
	const apart = "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: host}}]}},"
	servingRuntime := Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: multi},
  spec: {supportedModelFormats: [{name: huggingface}], %s, workerSpec: {%[1]s}}}`, inR2)
	for _, own := range []string{"", apart} {
		obj := Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, annotations: {serving.kserve.io/deploymentMode: Standard}},
  spec: {predictor: {%s model: {modelFormat: {name: huggingface}, runtime: multi}, workerSpec: {%[1]s pipelineParallelSize: 2}}}}`, own)
		for range 2 {
			pinned, _ := pin(t, obj, racksOf(2, 2, 3), servingRuntime)
			assert.Equal(t, []string{"rack=r2"}, pinned)
		}
	}
}

func TestNoPinWhereTheControllerChoosesTheNodes(t *testing.T) {
	obj := training(`alpha.jobset.sigs.k8s.io/exclusive-topology: rack, alpha.jobset.sigs.k8s.io/node-selector: "true"`, "", jobs("w", 1, 2, onGPU))
	_, findings, err := gang.Pin(obj, racksOf(2), Must(gang.Colocate("rack").Exclusive().Build()), berth.Options{})
	require.NoError(t, err)
	assert.True(t, findings.Has(gang.CodeNotPinned))
	assert.NotContains(t, string(Must(obj.MarshalJSON())), "nodeSelector")

	const subgroups = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
	_, err = gang.Apply(groups(subgroups+": host", "", ""), inRacks, berth.Options{})
	Invalid(t, err, "metadata.annotations["+subgroups+"]")
	Must(gang.Apply(groups(subgroups+": host", "", ""), Must(gang.Colocate("rack").ExclusiveByAnnotation().Build()), berth.Options{}))
}

func TestALeaderWorkerSetExcludesOnlyInItsNamespace(t *testing.T) {
	for namespace, fits := range map[string]bool{"ml": false, "web": true} {
		snapshot := Must(racksOf(2).With(Object(`{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: %s, labels: {leaderworkerset.sigs.k8s.io/name: other}}, spec: {nodeName: %s}}`, namespace, "n0-0")))
		_, _, err := gang.Pin(groups("leaderworkerset.sigs.k8s.io/exclusive-topology: rack", "", ""), snapshot, inRacks, berth.Options{})
		assert.Equal(t, fits, err == nil, namespace)
	}
	findings := Must(gang.Apply(groups("", "", "workerTemplate: {spec: {priorityClassName: high}}"), Must(gang.Colocate("rack").Exclusive().Build()), berth.Options{}))
	assert.Equal(t, gang.CodeBlocksPreemption, findings[0].Code)
	assert.NotContains(t, findings[0].Cure, "Annotation")
}

func TestKueueMayAddTolerations(t *testing.T) {
	tainted := Must(Must(gang.NewSnapshot(nil, nil, "rack")).With(Object(`{apiVersion: v1, kind: Node, metadata: {name: a, labels: {rack: a}},
  spec: {taints: [{key: pool, effect: NoSchedule}]}, status: {allocatable: {nvidia.com/gpu: 2, pods: 9}, conditions: [{type: Ready, status: "True"}]}}`)))
	for _, tc := range []struct {
		queue   map[string]string
		size    int
		certain bool
	}{{nil, 2, true}, {kueueMarkers(inRacks).OwnerLabels(), 2, false}, {kueueMarkers(inRacks).OwnerLabels(), 3, true}} {
		obj := training("", "", jobs("w", 1, tc.size, onGPU))
		obj.SetLabels(tc.queue)
		var noFit *gang.NoFitError
		_, _, err := gang.Pin(obj, tainted, inRacks, berth.Options{})
		require.ErrorAs(t, err, &noFit)
		assert.Equal(t, tc.certain, noFit.Certain, tc)
	}
}

func TestSpreadAndGroupsAgreeInEitherOrder(t *testing.T) {
	spread := Must(placement.NewSpread().Require("zone", 1).Build())
	for name, place := range map[string]func(runtime.Object) error{
		"a pin": func(obj runtime.Object) error {
			_, _, err := gang.Pin(obj, racksOf(2, 2, 2), inRacks, berth.Options{})
			return err
		},
		"Kueue": func(obj runtime.Object) error {
			_, _, err := gang.Mark(obj, kueueMarkers(inRacks), berth.Options{})
			return err
		},
	} {
		obj := groups("", "replicas: 3", "")
		require.NoError(t, place(obj), name)
		assert.Equal(t, []berth.Code{placement.CodeSpreadOnlyPreferred}, Codes(Must(placement.Apply(obj, spread, berth.Options{}))), name)
		assert.NoError(t, place(obj), name)

		obj = groups("", "replicas: 3", "")
		assert.Empty(t, Must(placement.Apply(obj, spread, berth.Options{})), name)
		Invalid(t, place(obj), "spec.leaderWorkerTemplate.workerTemplate.spec.topologySpreadConstraints[0]")
	}
}

func TestAnLLMsAnnotationsGoWhereKServeReadsThem(t *testing.T) {
	const topology = "kueue.x-k8s.io/podset-required-topology"
	obj := llm("", "prefill: {"+pairs+"}")
	_, _, err := gang.Mark(obj, kueueMarkers(inRacks), berth.Options{})
	require.NoError(t, err)
	Must(sidecar.Apply(obj, Must(sidecar.NewTuning().IstioConcurrency(3).Build()), berth.Options{}))
	assert.Equal(t, "rack", At(obj, "spec", "prefill", "annotations", topology))
	assert.Equal(t, "concurrency: 3\n", At(obj, "spec", "prefill", "annotations", "proxy.istio.io/config"))

	_, _, err = gang.Pin(llm(topology+": rack", ""), racksOf(2), inRacks, berth.Options{})
	Invalid(t, err, "metadata.annotations["+topology+"]")
	_, _, err = gang.Mark(llm(topology+": rack", ""), kueueMarkers(Must(gang.Colocate("rack").BestEffort().Build())), berth.Options{})
	Invalid(t, err, "metadata.annotations["+topology+"]")
	_, _, err = gang.Mark(llm("", ""), Must(gang.NewMarkers(gang.Volcano).Queue("team").Build()), berth.Options{})
	Invalid(t, err, "queue")
}

func TestMarkersAndTheirSchedulers(t *testing.T) {
	volcano := Must(gang.NewMarkers(gang.Volcano).Build())
	_, findings, err := gang.Mark(groups("", "startupPolicy: LeaderReady", ""), volcano, berth.Options{})
	require.NoError(t, err)
	assert.Equal(t, "spec.startupPolicy", findings[0].Field)

	_, _, err = gang.Mark(training("", "scheduling: {schedulingPolicy: {gang: {}}}", jobs("w", 2, 2, onGPU)), volcano, berth.Options{})
	Invalid(t, err, "spec.scheduling")

	for class, reserves := range map[string]bool{`""`: true, "high": false} {
		podGroups, _, err := gang.Mark(training("", "", jobs("w", 1, 2, onGPU+", priorityClassName: "+class)), Must(gang.NewMarkers(gang.Coscheduling).Build()), berth.Options{})
		require.NoError(t, err)
		assert.Equal(t, reserves, At(podGroups[0], "spec", "minResources") != nil)
	}

	whole, obj := kueueMarkers(Must(gang.Colocate("rack").WholeJobSet().Build())), training("", "", jobs("leader", 1, 1, onGPU), jobs("w", 2, 3, onGPU))
	_, _, err = gang.Mark(obj, whole, berth.Options{})
	require.NoError(t, err)
	for i := range 2 {
		assert.Equal(t, "group", At(obj, "spec", "replicatedJobs", i, "template", "spec", "template", "metadata", "annotations", "kueue.x-k8s.io/podset-group-name"))
	}
	_, _, err = gang.Mark(training("", "", jobs("a", 1, 2, onGPU), jobs("b", 1, 2, onGPU)), whole, berth.Options{})
	Invalid(t, err, "colocation")
}

func TestKueuesLimitsGoByItsRelease(t *testing.T) {
	splitting := kueueMarkers(Must(gang.Colocate("rack").BestEffort().AllowSplit().Build()))
	on := func(minor int) berth.Options {
		return berth.Options{Cluster: berth.Cluster{Kueue: berth.Version{Minor: minor}}}
	}
	for minor, most := range map[int]int{17: 8, 18: 10, 19: 18} {
		_, findings, err := gang.Mark(training("", "", jobs("w", most, 2, onGPU)), splitting, on(minor))
		require.NoError(t, err)
		assert.False(t, findings.Has(gang.CodeMarkerCaveat))
		_, _, err = gang.Mark(training("", "", jobs("w", most+1, 2, onGPU)), splitting, on(minor))
		Invalid(t, err, "spec.replicatedJobs")
	}
	const group = "kueue.x-k8s.io/podset-group-name: g, kueue.x-k8s.io/podset-required-topology: block"
	for minor, taken := range map[int]bool{19: false, 20: true} {
		obj := groups("", "", "leaderTemplate: {metadata: {annotations: {"+group+"}}, spec: {}}, workerTemplate: {metadata: {annotations: {"+group+
			`, kueue.x-k8s.io/podset-slice-required-topology: rack, kueue.x-k8s.io/podset-slice-size: "1"}}, spec: {}}`)
		_, _, err := gang.Mark(obj, kueueMarkers(gang.Colocation{}), on(minor))
		assert.Equal(t, taken, err == nil, err)
	}
}

func TestASplitLeavesAJobSetThatCanBeStored(t *testing.T) {
	ack := Must(gang.NewMarkers(gang.ACK).Colocate(Must(gang.Colocate("rack").AllowSplit().Build())).Build())
	for length, fits := range map[int]bool{24: true, 25: false} {
		obj := training("", "coordinator: {replicatedJob: workers}", jobs("workers", 2, 2, onGPU))
		obj.SetName(strings.Repeat("n", length))
		_, _, err := gang.Mark(obj, ack, berth.Options{})
		assert.Equal(t, fits, err == nil, err)
	}
	_, _, err := gang.Mark(training("", "", jobs("w", 9000, 1, "containers: [{name: c, args: ["+strings.Repeat("argument, ", 99)+"]}]")), ack, berth.Options{})
	Invalid(t, err, "spec.replicatedJobs")

	obj := training("", "scheduling: {replicatedJobs: [{targetReplicatedJobs: [w]}]}", jobs("w", 2, 2, onGPU))
	_, _, err = gang.Mark(obj, kueueMarkers(Must(gang.Colocate("rack").BestEffort().AllowSplit().Build())), berth.Options{})
	require.NoError(t, err)
	Is(t, "[w-0, w-1]", At(obj, "spec", "scheduling", "replicatedJobs", 0, "targetReplicatedJobs"))
}

func TestEachNodeMayHaveAResourceOfItsOwn(t *testing.T) {
	all := make([]corev1.Node, 10_000)
	for i := range all {
		all[i] = node(fmt.Sprintf("n%d z/r%d 0", i, i))
		all[i].Status.Allocatable[corev1.ResourceName(fmt.Sprintf("example.com/d%d", i))] = resource.MustParse("3")
	}
	const asking = "containers: [{name: c, resources: {limits: {example.com/d9998: 1}}}]"
	var before, after goruntime.MemStats
	goruntime.ReadMemStats(&before)
	snapshot := Must(Must(gang.NewSnapshot(all, nil, "rack")).With(Object("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: n9998, %s}}", asking)))
	pinning, _, err := gang.Pin(training("", "", jobs("w", 1, 2, asking)), snapshot, inRacks, berth.Options{})
	goruntime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Equal(t, []string{"rack=r9998"}, domains(pinning))
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100<<20))
	for _, full := range []gang.Snapshot{pinning.Remaining, Must(snapshot.Without(&all[9998]))} {
		next := training("", "", jobs("w", 1, 1, asking))
		next.SetName("next")
		_, _, err = gang.Pin(next, full, inRacks, berth.Options{})
		assert.ErrorAs(t, err, new(*gang.NoFitError))
	}
}

func TestManyShapesGetNodesOfTheirOwn(t *testing.T) {
	var all []corev1.Node
	var members []gang.Member
	for i := range 2000 {
		all = append(all, node(fmt.Sprintf("n%d z/r 1", i)))
	}
	for i := range 200 {
		members = append(members, shaped(fmt.Sprint("w", i), 1, 2, 1, 1))
		members[i].Template.Spec.Containers[0].Resources.Requests = Resources("cpu", fmt.Sprint(i+1, "m"))
	}
	fit, taken := Must(snapshot(all).Fit(inRacks, members...)), sets.New[string]()
	for i, m := range members {
		assert.Equal(t, []berth.Code{gang.CodeCannotMove}, Codes(Must(fit.Pin(m.Template, i))))
		taken.Insert(check.NodeTerms(m.Template.Spec.Affinity)[0].MatchExpressions[0].Values...)
	}
	assert.Len(t, taken, 400)
}
