package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

var byZone = Must(placement.NewSpread().Require("zone", 1).Build())

const setName, leaders = "leaderworkerset.sigs.k8s.io/name", `leaderworkerset.sigs.k8s.io/worker-index: "0"`

func TestSpreadSelectsEachKindsPods(t *testing.T) {
	const byRevision = ", matchLabelKeys: [pod-template-hash]"
	pod := []any{"spec", "template", "spec"}
	for name, tc := range map[string]struct {
		obj          *unstructured.Unstructured
		at           []any
		labels, keys string
	}{
		"Deployment":                 {Sample("deployment"), pod, "app: ranker, track: stable", byRevision},
		"Deployment without a surge": {Sample("deployment", "replicas: 4", "strategy: {rollingUpdate: {maxSurge: 0}}"), pod, "app: ranker, track: stable", ""},
		"StatefulSet":                {Sample("statefulset"), pod, "app: index", ""},
		"LeaderWorkerSet":            {Sample("leaderworkerset"), []any{"spec", "leaderWorkerTemplate", "leaderTemplate", "spec"}, setName + ": giant, " + leaders, ""},
		"decode":                     {Sample("llmisvc"), []any{"spec", "template"}, setName + ": poet-kserve-mn, " + leaders, ""},
		"prefill": {
			Sample("llmisvc"), []any{"spec", "prefill", "template"}, "app.kubernetes.io/name: poet, app.kubernetes.io/component: llminferenceservice-workload-prefill", byRevision,
		},
		"workerSpec": {Sample("multinode"), []any{"spec", "predictor", "workerSpec"}, "app: isvc.sage-predictor-worker", byRevision},
	} {
		t.Run(name, func(t *testing.T) {
			before := Must(placement.Roles(tc.obj, berth.Options{}))
			assert.Empty(t, Must(placement.Apply(tc.obj, byZone, berth.Options{})))
			Is(t, "[{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {"+tc.labels+"}}"+tc.keys+"}]",
				At(tc.obj.Object, append(tc.at, "topologySpreadConstraints")...))
			assert.Equal(t, before, Must(placement.Roles(tc.obj, berth.Options{})), "no label is written")
			again := tc.obj.DeepCopy()
			Must(placement.Apply(again, byZone, berth.Options{}))
			assert.Equal(t, tc.obj, again)
			Must(placement.Apply(again, placement.Spread{}, berth.Options{}))
			assert.Nil(t, At(again.Object, append(tc.at, "topologySpreadConstraints")...))
		})
	}
}

func TestTypedGivesTheSameAsUnstructured(t *testing.T) {
	for name, typed := range map[string]runtime.Object{"deployment": &appsv1.Deployment{}, "statefulset": &appsv1.StatefulSet{}} {
		loose, want := Sample(name), typed.DeepCopyObject()
		require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(loose.Object, typed))
		Must(placement.Apply(loose, byZone, berth.Options{}))
		Must(placement.Apply(typed, byZone, berth.Options{}))
		require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(loose.Object, want))
		assert.Equal(t, want, typed)
	}
}

func TestRefusals(t *testing.T) {
	const queued = "namespace: ml, labels: {kueue.x-k8s.io/queue-name: a}"
	live, pipeline := berth.Options{Live: Sample("llmisvc")}, []string{"data: 6, dataLocal: 2", "pipeline: 2"}
	for field, tc := range map[string]struct {
		obj     runtime.Object
		options berth.Options
	}{
		"kind":                           {obj: Object("{apiVersion: batch/v1, kind: CronJob}")},
		"apiVersion":                     {obj: Sample("llmisvc", "v1alpha2", "v1alpha1")},
		"spec.selector":                  {obj: Sample("deployment", "track: stable", "track: beta")},
		"spec.replicas":                  {obj: Sample("statefulset", "replicas: 3", "replicas: 100001")},
		"spec.leaderWorkerTemplate.size": {obj: Sample("leaderworkerset", "size: 3", "size: 0")},
		"spec.parallelism.pipeline":      {obj: Sample("llmisvc", pipeline...)},
		"spec.parallelism":               {obj: Sample("llmisvc", "data: 6, dataLocal: 2", "tensor: 2")},
		"spec.prefill.labels[tier]":      {Sample("llmisvc", "replicas: 2", "labels: {tier: a}"), live},

		"metadata.labels[kueue.x-k8s.io/queue-name]": {Sample("llmisvc", "namespace: ml", queued), live},
	} {
		before := tc.obj.DeepCopyObject()
		_, err := placement.Apply(tc.obj, byZone, tc.options)
		Invalid(t, err, field)
		assert.Equal(t, before, tc.obj)
	}
	_, err := placement.Apply(&batchv1.Job{}, byZone, berth.Options{})
	assert.ErrorContains(t, err, `"*v1.Job": only these can be spread`)
	clashing := corev1.TopologySpreadConstraint{TopologyKey: "zone", MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"track": "beta"}}}
	_, err = placement.Apply(Sample("deployment"), Must(placement.NewSpread().Add(clashing).Build()), berth.Options{})
	Invalid(t, err, "topologySpreadConstraints[0].labelSelector.matchLabels[track]")

	preset := Object("{apiVersion: serving.kserve.io/v1alpha2, kind: LLMInferenceServiceConfig, metadata: {name: kserve-config-llm-decode-worker-pipeline-parallel}}")
	assert.Equal(t, 1, Must(placement.Roles(Sample("llmisvc", pipeline...), berth.Options{Related: []runtime.Object{preset}}))[1].Size)
}

func TestABaseRefIsADoubtUntilItIsSeen(t *testing.T) {
	for spec, doubts := range map[string]int{"model: {name: a}": 0, "worker: {}": 1} {
		obj := Sample("llmisvc", "  model:", "  baseRefs: [{name: base}]\n  model:")
		assert.Equal(t, []berth.Code{placement.CodeSelectorMayMatchNothing}, Codes(Must(placement.Apply(obj, byZone, berth.Options{}))))
		config := Object("{apiVersion: serving.kserve.io/v1alpha2, kind: LLMInferenceServiceConfig, metadata: {name: base}, spec: {%s}}", spec)
		assert.Len(t, Must(placement.Apply(obj, byZone, berth.Options{Related: []runtime.Object{config}})), doubts)
	}
}

func TestBudgets(t *testing.T) {
	half := Must(placement.NewBudget().MinAvailable(intstr.FromString("50%")).Build())
	for name, want := range map[string]string{
		"deployment":      "{ranker: {minAvailable: 50%, selector: {matchLabels: {app: ranker, track: stable}}}}",
		"leaderworkerset": "{giant: {maxUnavailable: 1, selector: {matchLabels: {" + setName + ": giant}}}}",
		"llmisvc": `{poet-main: {maxUnavailable: 0, selector: {matchLabels: {` + setName + `: poet-kserve-mn}}},
  poet-prefill: {minAvailable: 50%, selector: {matchLabels: {app.kubernetes.io/name: poet, app.kubernetes.io/component: llminferenceservice-workload-prefill}}}}`,
		"multinode": `{sage-predictor: {minAvailable: 50%, selector: {matchLabels: {app: isvc.sage-predictor}}},
  sage-worker: {minAvailable: 50%, selector: {matchLabels: {app: isvc.sage-predictor-worker}}}}`,
	} {
		budgets, findings, err := placement.Budgets(Sample(name), half, berth.Options{})
		require.NoError(t, err)
		specs := map[string]any{}
		for _, budget := range budgets {
			specs[budget.Name] = budget.Spec
		}
		Is(t, want, specs)
		assert.Equal(t, name == "llmisvc" || name == "multinode", findings.Has(placement.CodeBudgetBlocksEviction), name)
	}
}

func TestLabelledPodsNeedNoAllocation(t *testing.T) {
	pods := Must(placement.Roles(Sample("deployment"), berth.Options{}))[0].Pods
	var buffer placement.Buffer
	NoAllocations(t, func() { _, _ = byZone.ConstraintsInto(&buffer, pods) })
	assert.Equal(t, Must(byZone.Constraints(pods)), Must(byZone.ConstraintsInto(&buffer, pods)))
}

func TestANameThatNoLabelCanHoldIsAnErrorAboutTheName(t *testing.T) {
	for _, kind := range []string{"leaderworkerset", "llmisvc"} {
		obj := Sample(kind)
		obj.SetName(a(64))
		_, err := placement.Roles(obj, berth.Options{})
		Invalid(t, err, "metadata.name")
	}
}
