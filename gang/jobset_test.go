package gang_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

const (
	annotated = "annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}"
	atOwn     = "metadata.annotations[alpha.jobset.sigs.k8s.io/exclusive-topology]"
)

var (
	shared = Must(racks.Build())
	all    = berth.Options{}
)

// job is a replicated job whose pods take one GPU. own and pod add to it and to its pod spec.
func job(name string, replicas, size int, own, pod string) string {
	return fmt.Sprintf(`{name: %s, replicas: %d, template: {spec: {parallelism: %d, completions: %[3]d, template: {spec: {
  containers: [{name: c, resources: {limits: {nvidia.com/gpu: "1"}}}], %s}}}}, %s}`, name, replicas, size, pod, own)
}

func manifest(metadata, spec string, jobs ...string) string {
	return fmt.Sprintf("apiVersion: jobset.x-k8s.io/v1alpha2\nkind: JobSet\nmetadata: {name: train, namespace: ml, %s}\nspec: {replicatedJobs: [%s], %s}", metadata, strings.Join(jobs, ", "), spec)
}

func jobSet(jobs ...string) *unstructured.Unstructured {
	return Object("%s", manifest("", "", jobs...))
}

func template(obj any, index int, path ...any) any {
	return At(obj, append([]any{"spec", "replicatedJobs", index, "template", "spec", "template"}, path...)...)
}

// cluster has a node of so many GPUs in each of the racks a, b and so on.
func cluster(gpus []int, pods ...corev1.Pod) gang.Snapshot {
	var nodes []corev1.Node
	for i, count := range gpus {
		nodes = append(nodes, *Parse[corev1.Node](`{metadata: {name: %c1, labels: {rack: %[1]c}},
  status: {allocatable: {cpu: 8, pods: 110, nvidia.com/gpu: %d}, conditions: [{type: Ready, status: "True"}]}}`, 'a'+i, count))
	}
	return Must(gang.NewSnapshot(nodes, pods, "rack"))
}

func TestApplyChangesOnlyWhatItOwns(t *testing.T) {
	const ownTerm = "affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: z, future: x}}]}}"
	obj := jobSet(job("w", 1, 2, "future: x", ownTerm), job("d", 1, 1, "", ""))
	before := obj.DeepCopy()
	Must(gang.Apply(obj, Must(racks.Within("zone").Build()), berth.Options{Roles: []string{"w"}}))
	assert.Equal(t, template(before, 1), template(obj, 1))
	assert.Equal(t, "x", At(obj, "spec", "replicatedJobs", 0, "future"))
	assert.Equal(t, "x", template(obj, 0, "spec", "affinity", "podAffinity", "preferredDuringSchedulingIgnoredDuringExecution", 0, "podAffinityTerm", "future"))
}

func TestAnnotationComesAndGoes(t *testing.T) {
	obj, direct := jobSet(job("w", 2, 2, "", "")), jobSet(job("w", 2, 2, "", ""))
	Must(gang.Apply(obj, Must(racks.ExclusiveByAnnotation().Build()), all))
	assert.Equal(t, "rack", At(obj, "spec", "replicatedJobs", 0, "template", "metadata", "annotations", "alpha.jobset.sigs.k8s.io/exclusive-topology"))
	assert.Nil(t, template(obj, 0, "spec", "affinity"))
	Must(gang.Apply(obj, shared, all))
	Must(gang.Apply(direct, shared, all))
	assert.Equal(t, direct, obj)
}

func TestApplyRefuses(t *testing.T) {
	w, in := job("w", 2, 2, "", ""), "spec.replicatedJobs[1].template.spec."
	fixed := func(name, rack string) string { return job(name, 1, 1, "", "nodeSelector: {rack: "+rack+"}") }
	for name, tc := range map[string]struct {
		manifest string
		builder  gang.ColocationBuilder
		chosen   []string
		field    string
	}{
		"another kind":            {"{apiVersion: jobset.x-k8s.io/v1alpha2, kind: Job}", racks, nil, "kind"},
		"no jobs":                 {manifest("", ""), racks, nil, "spec.replicatedJobs"},
		"one name twice":          {manifest("", "", w, w), racks, nil, "spec.replicatedJobs[1].name"},
		"an unknown job":          {manifest("", "", w), racks, []string{"x"}, "options.Roles[0]"},
		"no completions":          {manifest("", "", w, "{name: d, template: {spec: {parallelism: 2, template: {spec: {}}}}}"), racks, nil, in + "completions"},
		"a key in another case":   {manifest("", "", w, job("d", 1, 1, "Replicas: 2", "NodeSelector: {}")), racks, nil, in + "template.spec.NodeSelector"},
		"a name that is too long": {manifest("", "", job(strings.Repeat("w", 48), 1, 1, "", "")), racks, nil, "metadata.name"},
		"a stored JobSet":         {manifest("uid: u", "", w), racks, nil, "spec.replicatedJobs"},
		"whole, annotated":        {manifest(annotated, "", w), racks.WholeJobSet(), nil, atOwn},
		"annotated on other key":  {manifest(annotated, "", w), gang.Colocate("zone").ExclusiveByAnnotation(), nil, atOwn},
		"annotated, NonIndexed":   {manifest(annotated, "", "{name: d, template: {spec: {completionMode: NonIndexed, template: {spec: {}}}}}"), racks, nil, atOwn},
		"part of a whole":         {manifest("", "", w, fixed("d", "a")), racks.WholeJobSet(), []string{"w"}, "options.Roles"},
		"whole, fixed apart":      {manifest("", "", fixed("c", "a"), fixed("d", "b")), racks.WholeJobSet(), nil, in + "template.spec.nodeSelector[rack]"},
		"exclusive, fixed as one": {manifest("", "", fixed("c", "a"), fixed("d", "a")), racks.Exclusive(), nil, in + "template.spec.nodeSelector[rack]"},
	} {
		t.Run(name, func(t *testing.T) {
			obj := Object("%s", tc.manifest)
			_, err := gang.Apply(obj, Must(tc.builder.Build()), berth.Options{Roles: tc.chosen})
			Invalid(t, err, tc.field)
			assert.Equal(t, Object("%s", tc.manifest), obj)
		})
	}
	for _, obj := range []runtime.Object{nil, (*batchv1.Job)(nil), &corev1.Pod{}} {
		_, err := gang.Apply(obj, shared, all)
		Invalid(t, err, "kind")
	}
}

func TestGangsFollowTheStages(t *testing.T) {
	volcano, workers := Must(gang.NewMarkers(gang.Volcano).Build()), job("workers", 2, 2, "", "")
	for text, want := range map[string][]int64{
		manifest("", "", workers, job("launcher", 1, 1, "", "")):                                             {5},
		manifest("", "", workers, job("launcher", 1, 1, "dependsOn: [{name: workers, status: Ready}]", "")):  {4, 1},
		manifest("", "startupPolicy: {startupPolicyOrder: InOrder}", workers, job("launcher", 1, 1, "", "")): {4, 1},
	} {
		obj := Object("%s", text)
		podGroups, _, err := gang.Mark(obj, volcano, all)
		require.NoError(t, err)
		require.Len(t, podGroups, len(want))
		for i, podGroup := range podGroups {
			assert.Equal(t, want[i], At(podGroup, "spec", "minMember"))
			assert.Equal(t, podGroup.GetName(), template(obj, i, "metadata", "annotations", "scheduling.k8s.io/group-name"))
		}
	}
}

func TestMarkersAndTheAnnotation(t *testing.T) {
	w, kueue := job("w", 2, 2, "", ""), gang.NewMarkers(gang.Kueue).Queue("q")
	for _, builder := range []gang.MarkersBuilder{gang.NewMarkers(gang.Coscheduling), kueue.Colocate(shared)} {
		_, _, err := gang.Mark(Object("%s", manifest(annotated, "", w)), Must(builder.Build()), all)
		Invalid(t, err, atOwn)
	}
	obj := Object("%s", manifest(annotated+", labels: {kueue.x-k8s.io/queue-name: other}", "", w))
	_, findings, err := gang.Mark(obj, Must(kueue.Build()), all)
	require.NoError(t, err)
	assert.Equal(t, []berth.Code{gang.CodeMarkerCaveat}, Codes(findings))
	assert.Equal(t, map[string]string{"kueue.x-k8s.io/queue-name": "q"}, obj.GetLabels())
}

func TestPinCountsStagesThatOverlap(t *testing.T) {
	for status, fits := range map[string]bool{"Complete": true, "Ready": false} {
		obj := jobSet(job("prepare", 1, 2, "", ""), job("w", 1, 2, "dependsOn: [{name: prepare, status: "+status+"}]", ""))
		_, _, err := gang.Pin(obj, cluster([]int{2}), shared, all)
		assert.Equal(t, fits, err == nil, "%v", err)
	}
}

func TestPinCountsPodLevelResources(t *testing.T) {
	_, _, err := gang.Pin(jobSet(job("w", 1, 2, "", "resources: {requests: {cpu: 5}}")), cluster([]int{2}), shared, all)
	assert.ErrorContains(t, err, "has room for 1")
}

func TestPinMustCountTheAnnotation(t *testing.T) {
	obj := Object("%s", manifest(annotated, "", job("w", 2, 1, "", "")))
	_, _, err := gang.Pin(obj, cluster([]int{2, 2}), shared, all)
	Invalid(t, err, atOwn)
	pinning, _, err := gang.Pin(obj, cluster([]int{2, 2}), Must(racks.Exclusive().Build()), all)
	require.NoError(t, err)
	Is(t, "jobs: [{replicatedJob: w, replica: 0, domain: {rack: a}}, {replicatedJob: w, replica: 1, domain: {rack: b}}]", pinning)
}

func TestSplitKeepsReferencesRight(t *testing.T) {
	const pod = `initContainers: [{name: i, args: ["train-w-0-1.train,train-w-2-0,train-w-1-$(I)", "retrain-w-0-1"],
    env: [{name: RANK, valueFrom: {fieldRef: {fieldPath: "metadata.labels['jobset.sigs.k8s.io/job-index']"}}}]}],
  topologySpreadConstraints: [{labelSelector: {matchLabels: {jobset.sigs.k8s.io/replicatedjob-name: w}}}]`
	text := manifest("", `coordinator: {replicatedJob: w, jobIndex: 2, podIndex: 1}, successPolicy: {targetReplicatedJobs: [w, d]},
  failurePolicy: {rules: [{targetReplicatedJobs: [w]}]}`, job("w", 3, 2, "", pod), job("d", 1, 1, "dependsOn: [{name: w, status: Ready}]", ""))
	snapshot := cluster([]int{2, 5})
	_, _, err := gang.Pin(Object("%s", text), snapshot, shared, all)
	Invalid(t, err, "spec.replicatedJobs[0].replicas")
	assert.ErrorContains(t, err, "AllowSplit")

	obj := Object("%s", text)
	pinning, findings, err := gang.Pin(obj, snapshot, splitting, berth.Options{})
	require.NoError(t, err)
	assert.Equal(t, []berth.Code{gang.CodeSplit}, Codes(findings))
	Is(t, `[{replicatedJob: w-0, replica: 0, domain: {rack: a}}, {replicatedJob: w-1, replica: 0, domain: {rack: b}},
  {replicatedJob: w-2, replica: 0, domain: {rack: b}}, {replicatedJob: d, replica: 0, domain: {rack: b}}]`, pinning.Groups)
	Is(t, "{replicatedJob: w-2, podIndex: 1}", At(obj, "spec", "coordinator"))
	Is(t, "[w-0, w-1, w-2, d]", At(obj, "spec", "successPolicy", "targetReplicatedJobs"))
	Is(t, "[w-0, w-1, w-2]", At(obj, "spec", "failurePolicy", "rules", 0, "targetReplicatedJobs"))
	Is(t, "[{name: w-0, status: Ready}, {name: w-1, status: Ready}, {name: w-2, status: Ready}]", At(obj, "spec", "replicatedJobs", 3, "dependsOn"))
	Is(t, `{name: i, args: ["train-w-0-0-1.train,train-w-2-0-0,train-w-1-0-$(I)", "retrain-w-0-1"], env: [{name: RANK, value: "1"}]}`, template(obj, 1, "spec", "initContainers", 0))
	Is(t, "[{key: jobset.sigs.k8s.io/replicatedjob-name, operator: In, values: [w-0, w-1, w-2]}]", template(obj, 1, "spec", "topologySpreadConstraints", 0, "labelSelector", "matchExpressions"))

	inOrder := Object("%s", manifest("", "startupPolicy: {startupPolicyOrder: InOrder}", job("w", 3, 2, "", "")))
	_, _, err = gang.Pin(inOrder, snapshot, splitting, berth.Options{})
	Invalid(t, err, "spec.startupPolicy.startupPolicyOrder")
}

func TestASplitPastTheLimitIsRefused(t *testing.T) {
	markers := Must(gang.NewMarkers(gang.ACK).Colocate(splitting).Build())
	_, _, err := gang.Mark(jobSet(job("w", 40_000, 1, "", "")), markers, berth.Options{})
	assert.ErrorContains(t, err, "spec.replicatedJobs: Forbidden: would be 40000 after the split")
}

func TestAnswersSurviveJSON(t *testing.T) {
	obj, snapshot := Object("%s", manifest("", "", job("w", 1, 2, "", ""))), cluster([]int{2, 3})
	Is(t, "[{replicatedJob: w, replicas: 1, size: 2, rooms: [{domain: {rack: a}, pods: 2}, {domain: {rack: b}, pods: 3}]}]", Must(gang.Demands(obj, snapshot, shared, all)))
	pinning, _, err := gang.Pin(obj, snapshot, shared, all)
	require.NoError(t, err)
	failed := Parse[gang.Pinning]("%s", Must(json.Marshal(pinning))).Groups[0].Domain
	assert.Equal(t, "rack=a", failed.String())
	pinning, _, err = gang.Pin(obj, snapshot.Avoiding(failed), shared, all)
	require.NoError(t, err)
	assert.Equal(t, "rack=b", pinning.Groups[0].Domain.String())
}

var splitting = Must(racks.AllowSplit().Build())

func TestAPinStaysWithinItsNamespacesNodeSelector(t *testing.T) {
	tighter, allowed := nodeIn("a", "4"), nodeIn("b", "8")
	allowed.Labels["pool"] = "ml"
	namespace := Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml, annotations: {scheduler.alpha.kubernetes.io/node-selector: pool=ml}}}")
	confined := Must(Must(gang.NewSnapshot([]corev1.Node{tighter, allowed}, nil, "rack")).With(namespace))
	for rack, snapshot := range map[string]gang.Snapshot{"rack=b": confined, "rack=a": Must(confined.Without(namespace))} {
		pinning, _, err := gang.Pin(newJobSet(), snapshot, Must(gang.Colocate("rack").Build()), berth.Options{})
		require.NoError(t, err)
		assert.Equal(t, rack, pinning.Groups[0].Domain.String())
	}
}

func TestOnlyANamespacesNodeSelectorIsNoReasonToRefuseForGood(t *testing.T) {
	namespace := Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml, annotations: {scheduler.alpha.kubernetes.io/node-selector: pool=gone}}}")
	for room, isForGood := range map[string]bool{"4": false, "3": true} {
		snapshot := Must(Must(gang.NewSnapshot([]corev1.Node{nodeIn("a", room)}, nil, "rack")).With(namespace))
		for range 2 { // The first call must leave the snapshot as it was.
			_, _, err := gang.Pin(newJobSet(), snapshot, Must(gang.Colocate("rack").Build()), berth.Options{})
			var noFit *gang.NoFitError
			require.ErrorAs(t, err, &noFit)
			assert.Equal(t, isForGood, noFit.Never)
			assert.Equal(t, !isForGood, strings.Contains(err.Error(), "the namespace's node selector, pool=gone"), err)
		}
	}
}
