package gang_test

import (
	"fmt"
	"math/rand"
	"slices"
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

const exclusive = "leaderworkerset.sigs.k8s.io/exclusive-topology"

var (
	inRacks      = Must(gang.Colocate("rack").Build())
	exclusiveSet = []string{"namespace: ml", "namespace: ml, annotations: {" + exclusive + ": rack}"}
)

// cluster has a rack of so many one-GPU nodes for each number.
func racksOf(sizes ...int) gang.Snapshot {
	var nodes []corev1.Node
	for rack, size := range sizes {
		for i := range size {
			nodes = append(nodes, *Parse[corev1.Node](`{metadata: {name: n%d-%d, labels: {rack: r%[1]d, kubernetes.io/hostname: n%[1]d-%[2]d}},
  status: {allocatable: {cpu: 8, memory: 64Gi, pods: 10, nvidia.com/gpu: 1}, conditions: [{type: Ready, status: "True"}]}}`, rack, i))
		}
	}
	return Must(gang.NewSnapshot(nodes, nil, "rack"))
}

func domains(pinning gang.Pinning) (all []string) {
	for _, placed := range pinning.Groups {
		all = append(all, placed.Domain.String())
	}
	return all
}

func TestEachKindIsPinnedWhole(t *testing.T) {
	surging := []string{"replicas: 2", "replicas: 2\n  rolloutStrategy: {rollingUpdateConfiguration: {maxSurge: 50%, maxUnavailable: 0}}"}
	for name, tc := range map[string]struct {
		obj   *unstructured.Unstructured
		sizes []int
		want  []string
		codes []berth.Code
	}{
		"Job":                 {Sample("job"), []int{2, 3}, []string{"rack=r1"}, nil},
		"LeaderWorkerSet":     {Sample("leaderworkerset"), []int{2, 3, 4}, []string{"rack=r1", "rack=r2"}, nil},
		"in one rack":         {Sample("leaderworkerset"), []int{3, 3, 6}, []string{"rack=r2", "rack=r2"}, nil},
		"exclusive by itself": {Sample("leaderworkerset", exclusiveSet...), []int{3, 2, 6}, []string{"rack=r0", "rack=r2"}, nil},
		"with its surge":      {Sample("leaderworkerset", surging...), []int{3, 3, 3}, []string{"rack=r0", "rack=r1", "rack=r2"}, nil},
		"without its surge":   {Sample("leaderworkerset", surging...), []int{3, 3, 2}, []string{"rack=r0", "rack=r1"}, []berth.Code{gang.CodeNoRoomForSurge}},
		"LLMInferenceService": {Sample("llmisvc"), []int{2, 3}, []string{"rack=r1"}, []berth.Code{gang.CodeNotModelled}},
		"workerSpec":          {Sample("multinode"), []int{2, 3}, []string{"rack=r1"}, []berth.Code{gang.CodeNotModelled}},
	} {
		t.Run(name, func(t *testing.T) {
			pinning, findings, err := gang.Pin(tc.obj, racksOf(tc.sizes...), inRacks, berth.Options{})
			require.NoError(t, err)
			assert.Equal(t, tc.want, domains(pinning))
			assert.Equal(t, tc.codes, Codes(findings))
			assert.NotContains(t, string(Must(tc.obj.MarshalJSON())), corev1.LabelHostname, "only domains are pinned")
			again := tc.obj.DeepCopy()
			_, _, err = gang.Pin(again, racksOf(tc.sizes...), inRacks, berth.Options{})
			require.NoError(t, err)
			Must(gang.Apply(again, inRacks, berth.Options{}))
			assert.Equal(t, tc.obj, again)

			_, _, err = gang.Pin(again, racksOf(2, 2, 2), inRacks, berth.Options{})
			require.ErrorAs(t, err, new(*gang.NoFitError))
			assert.Equal(t, tc.obj, again)
		})
	}
}

func TestGroupsFitExactlyWhenTheRacksHoldThem(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 300 {
		sizes, size, replicas, alone := []int{random.Intn(9), random.Intn(9), 1 + random.Intn(8)}, 1+random.Intn(4), 1+random.Intn(4), random.Intn(2) == 0
		edits, held := []string{"size: 3", fmt.Sprint("size: ", size), "replicas: 2", fmt.Sprint("replicas: ", replicas)}, 0
		apart := 0
		for _, nodes := range sizes {
			apart += min(nodes/size, 1)
			held += min(nodes/size, map[bool]int{false: nodes, true: 1}[alone])
		}
		if alone {
			edits = append(edits, exclusiveSet...)
		}
		_, _, err := gang.Pin(Sample("leaderworkerset", edits...), racksOf(sizes...), inRacks, berth.Options{})
		var noFit *gang.NoFitError
		switch {
		case slices.Max(sizes) >= size*replicas && !alone || apart >= replicas:
			require.NoError(t, err, "%v %v", sizes, edits)
		case held >= replicas:
			Invalid(t, err, "spec.replicas")
		case assert.ErrorAs(t, err, &noFit, "%v %v", sizes, edits):
			assert.True(t, noFit.Certain)
		}
	}
}

func TestANewSetUnderAPartitionNeedsItsSurgeAtOnce(t *testing.T) {
	set := Sample("leaderworkerset", "replicas: 2", "replicas: 6\n  rolloutStrategy: {rollingUpdateConfiguration: {maxSurge: 3, partition: 9}}")
	var noFit *gang.NoFitError
	_, _, err := gang.Pin(set, racksOf(12, 12), inRacks, berth.Options{})
	require.ErrorAs(t, err, &noFit)
	assert.Equal(t, 9, noFit.Groups)
}

func TestAnExclusiveSetLeavesNoRoomBesideIt(t *testing.T) {
	pinning, _, err := gang.Pin(Sample("leaderworkerset", append(exclusiveSet, "replicas: 2", "replicas: 1")...), racksOf(9), inRacks, berth.Options{})
	require.NoError(t, err)
	_, _, err = gang.Pin(Sample("leaderworkerset", "name: giant", "name: second"), pinning.Remaining, inRacks, berth.Options{})
	require.ErrorAs(t, err, new(*gang.NoFitError))
	_, _, err = gang.Pin(Sample("job"), pinning.Remaining, inRacks, berth.Options{})
	assert.NoError(t, err)
}

func TestTheAnnotationComesAndGoes(t *testing.T) {
	for _, name := range []string{"leaderworkerset", "llmisvc"} {
		obj, plainly := Sample(name), Sample(name)
		Must(gang.Apply(obj, Must(gang.Colocate("rack").ExclusiveByAnnotation().Build()), berth.Options{}))
		assert.Equal(t, "rack", obj.GetAnnotations()[exclusive])
		assert.Equal(t, plainly.Object["spec"], obj.Object["spec"])
		Must(gang.Apply(obj, inRacks, berth.Options{}))
		Must(gang.Apply(plainly, inRacks, berth.Options{}))
		assert.Equal(t, plainly, obj)
	}
}

func TestATypedJobGivesTheSame(t *testing.T) {
	loose, typed, want := Sample("job"), &batchv1.Job{}, &batchv1.Job{}
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(loose.Object, typed))
	for _, obj := range []runtime.Object{loose, typed} {
		_, _, err := gang.Pin(obj, racksOf(3), Must(gang.Colocate("rack").Exclusive().Build()), berth.Options{})
		require.NoError(t, err)
	}
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(loose.Object, want))
	assert.Equal(t, want, typed)
}

func TestMarkersOfEachKind(t *testing.T) {
	mark := func(obj runtime.Object, builder gang.MarkersBuilder) ([]*unstructured.Unstructured, berth.Findings) {
		podGroups, findings, err := gang.Mark(obj, Must(builder.Build()), berth.Options{})
		require.NoError(t, err)
		return podGroups, findings
	}
	for _, name := range []string{"job", "multinode"} {
		podGroups, _ := mark(Sample(name), gang.NewMarkers(gang.Coscheduling))
		require.Len(t, podGroups, 1)
		Is(t, `{minMember: 3, minResources: {nvidia.com/gpu: "3"}}`, podGroups[0].Object["spec"])
	}

	set := Sample("leaderworkerset", "replicas: 2", "replicas: 2\n  rolloutStrategy: {rollingUpdateConfiguration: {maxSurge: 2}}")
	_, findings := mark(set, gang.NewMarkers(gang.Kueue).Queue("a").Colocate(inRacks))
	assert.Contains(t, fmt.Sprint(findings), "never admits the groups that an update adds")
	assert.Equal(t, "a", set.GetLabels()["kueue.x-k8s.io/queue-name"])
	for _, template := range []string{"leaderTemplate", "workerTemplate"} {
		assert.Subset(t, At(set.Object, "spec", "leaderWorkerTemplate", template, "metadata", "annotations"),
			map[string]any{"kueue.x-k8s.io/podset-required-topology": "rack", "kueue.x-k8s.io/podset-group-name": "group"})
	}
	podGroups, _ := mark(set, gang.NewMarkers(gang.Volcano).Queue("b"))
	assert.Empty(t, podGroups)
	assert.Empty(t, set.GetLabels())
	assert.Equal(t, "b", set.GetAnnotations()["scheduling.volcano.sh/queue-name"])
	assert.Equal(t, "volcano", At(set.Object, "spec", "leaderWorkerTemplate", "workerTemplate", "spec", "schedulerName"))
	assert.NotContains(t, string(Must(set.MarshalJSON())), "group-name")
}

func TestRefusals(t *testing.T) {
	volcano, kueue := gang.NewMarkers(gang.Volcano), gang.NewMarkers(gang.Kueue).Queue("a")
	const annotation, never = "metadata.annotations[" + exclusive + "]", "restartPolicy: Never"
	jobSet := Object("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: a}, spec: {replicatedJobs: [{name: w, template: {spec: {template: {spec: {workloadRef: {name: g}}}}}}]}}")
	for _, tc := range []struct {
		obj     *unstructured.Unstructured
		markers gang.MarkersBuilder
		field   string
	}{
		{Sample("deployment"), volcano, "kind"},
		{Sample("multinode", "workerSpec: {pipelineParallelSize: 3}", ""), volcano, "spec"},
		{Sample("job", never, "schedulingGroup: {podGroupName: g}"), volcano, "spec.template.spec.schedulingGroup"},
		{Sample("job", never, "workloadRef: {name: g}"), gang.NewMarkers(gang.ACK), "spec.template.spec.workloadRef"},
		{jobSet, volcano, "spec.replicatedJobs[0].template.spec.template.spec.workloadRef"},
		{Sample("job", "namespace: ml", "uid: a"), volcano, "spec.template"},
		{Sample("job", "name: tune", "generateName: tune-"), volcano, "metadata.name"},
		{Sample("leaderworkerset"), gang.NewMarkers(gang.Coscheduling), "scheduler"},
		{Sample("leaderworkerset", exclusiveSet...), volcano, annotation},
		{Sample("leaderworkerset", exclusiveSet...), kueue.Colocate(inRacks), annotation},
		{Sample("llmisvc"), kueue, "metadata.labels[kueue.x-k8s.io/queue-name]"},
		{Sample("multinode"), kueue, "scheduler"},
	} {
		before := tc.obj.DeepCopy()
		_, _, err := gang.Mark(tc.obj, Must(tc.markers.Build()), berth.Options{})
		Invalid(t, err, tc.field)
		assert.Equal(t, before, tc.obj)
	}

	zones := Must(gang.Colocate("zone").Build())
	_, err := gang.Apply(Sample("leaderworkerset", exclusiveSet...), zones, berth.Options{})
	Invalid(t, err, annotation)
	_, err = gang.Apply(Sample("leaderworkerset", append(exclusiveSet, "      spec:\n", "      spec:\n        schedulingGroup: {podGroupName: g}\n")...), inRacks, berth.Options{})
	Invalid(t, err, annotation)
	pinned := Sample("job")
	_, _, err = gang.Pin(pinned, racksOf(3), inRacks, berth.Options{})
	require.NoError(t, err)
	_, err = gang.Apply(pinned, zones, berth.Options{})
	assert.ErrorContains(t, err, "pinned for another colocation")
}

func TestAMaximumPastTheLimitIsTheOnlyProblemOfAPin(t *testing.T) {
	set := Sample("leaderworkerset")
	scaler := Object(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h, namespace: %q},
  spec: {scaleTargetRef: {apiVersion: %s, kind: %s, name: %s}, maxReplicas: 100000}}`, set.GetNamespace(), set.GetAPIVersion(), set.GetKind(), set.GetName())
	snapshot, inARack := Must(gang.NewSnapshot(nil, nil, "rack")), Must(gang.Colocate("rack").Build())
	_, _, err := gang.Pin(set, snapshot, inARack, berth.Options{Related: []runtime.Object{scaler}})
	Invalid(t, err, "spec.replicas")
}
