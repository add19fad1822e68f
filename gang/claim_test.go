package gang_test

import (
	"fmt"
	"math/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
)

// free returns the room for a stranger's pods in each rack.
func free(s gang.Snapshot) (pods []int) {
	stranger := gang.Member{Pods: Must(gang.ReplicatedJob("stranger", "w").Build()), Template: shaped("w", 1, 1, 1, 0).Template}
	for _, room := range Must(s.Rooms(shared, stranger)) {
		pods = append(pods, room.Pods)
	}
	return pods
}

// trainPod is one of the replicated job w.
func trainPod(name, node string, overlay ...string) *corev1.Pod {
	p := Parse[corev1.Pod](`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: ml, labels: {jobset.sigs.k8s.io/jobset-name: train, jobset.sigs.k8s.io/replicatedjob-name: w, jobset.sigs.k8s.io/job-key: k}},
  spec: {nodeName: %q, %s}}`, name, node, onGPU)
	for _, text := range overlay {
		p = Parse[corev1.Pod]("%s", Must(Patched(p, Must(yaml.YAMLToJSON([]byte(text)))).MarshalJSON()))
	}
	return p
}

func named(name string, obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj.SetName(name)
	return obj
}

func pinnedOn(s gang.Snapshot, obj *unstructured.Unstructured, builder gang.ColocationBuilder) (*unstructured.Unstructured, gang.Pinning) {
	pinning, _, err := gang.Pin(obj, s, Must(builder.Build()), all)
	return obj, Must(pinning, err)
}

func TestAClaimCountsOnceUntilItsPodsHaveNodes(t *testing.T) {
	empty := cluster([]int{4})
	obj, pinning := pinnedOn(empty, jobSet(job("w", 1, 2, "", "")), racks)
	for name, s := range map[string]gang.Snapshot{"Remaining": pinning.Remaining, "With": Must(empty.With(obj)), "both": Must(pinning.Remaining.With(obj, obj))} {
		rooms := [][]int{free(empty), free(s)}
		for _, event := range []*corev1.Pod{
			trainPod("p0", ""), trainPod("p0", "a1"), trainPod("p1", "a1"), trainPod("p0", "a1", "status: {phase: Succeeded}"), trainPod("p1", "a1", "status: {phase: Succeeded}"),
		} {
			s = Must(s.With(event))
			rooms = append(rooms, free(s))
		}
		assert.Equal(t, [][]int{{4}, {2}, {2}, {2}, {2}, {3}, {4}}, rooms, name)
	}
	assert.Equal(t, []int{4}, free(Must(pinning.Remaining.Without(obj))))
	_, again := pinnedOn(Must(cluster([]int{2}).With(obj)), obj, racks)
	assert.Equal(t, []int{0}, free(again.Remaining), "its own claim is not in its way")
}

func TestWhatHasAClaim(t *testing.T) {
	empty := cluster([]int{3, 3, 5})
	pin := func(obj *unstructured.Unstructured, builder gang.ColocationBuilder, patch string) *unstructured.Unstructured {
		pinnedOn(empty, obj, builder)
		return Patched(obj, Must(yaml.YAMLToJSON([]byte(patch))))
	}
	pair := func() *unstructured.Unstructured { return jobSet(job("w", 1, 2, "", "")) }
	released := jobSet(job("w", 2, 2, "", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [a, c]}]}]}}}`))
	digest := record.Digest([]corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "rack", Operator: "In", Values: []string{"a", "c"}}}}})
	text := fmt.Sprintf(`{"v":1,"data":{"nodeTerms":%q}}`, digest)
	released = Object("%s", strings.Replace(string(Must(released.MarshalJSON())), `"template":{"spec":{"affinity"`, fmt.Sprintf(`"template":{"metadata":{"annotations":{%q:%q}},"spec":{"affinity"`, record.Pin, text), 1))
	for name, tc := range map[string]struct {
		obj  runtime.Object
		want []int
	}{
		"no pin":                      {pair(), []int{3, 3, 5}},
		"a rack for each Job":         {pin(jobSet(job("w", 3, 2, "", "")), racks, "{}"), []int{1, 1, 3}},
		"the same from the release":   {released, []int{1, 3, 3}},
		"a preferred rack":            {pin(jobSet(job("w", 1, 4, "", "")), racks.BestEffort(), "{}"), []int{3, 3, 1}},
		"an exclusive rack":           {pin(pair(), racks.Exclusive(), "{}"), []int{0, 3, 5}},
		"the same by annotation":      {pin(pair(), racks.ExclusiveByAnnotation(), "{}"), []int{0, 3, 5}},
		"suspended by a person":       {pin(pair(), racks, "spec: {suspend: true}"), []int{3, 3, 5}},
		"completed":                   {pin(pair(), racks, `status: {conditions: [{type: Completed, status: "True"}]}`), []int{3, 3, 5}},
		"being deleted":               {pin(pair(), racks, `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`), []int{3, 3, 5}},
		"one Job of two has finished": {pin(jobSet(job("w", 2, 1, "", "")), racks, "status: {replicatedJobsStatus: [{name: w, succeeded: 1}]}"), []int{2, 3, 5}},
		"a Job's last pod":            {pin(Sample("job"), racks, "status: {succeeded: 2}"), []int{2, 3, 5}},
		"a JobSet's own Job":          {pin(Sample("job"), racks, "metadata: {labels: null, ownerReferences: [{kind: JobSet, name: train, controller: true}]}"), []int{3, 3, 5}},
		"one that a launcher owns":    {pin(pair(), racks, "metadata: {ownerReferences: [{kind: Job, name: launcher, controller: true}]}"), []int{1, 3, 5}},
		"its pods have all run":       {pin(pair(), racks, "status: {replicatedJobsStatus: [{name: w, ready: 1}]}"), []int{3, 3, 5}},
		"a Job's failed indexes":      {pin(Sample("job"), racks, `status: {failedIndexes: "0-1"}`), []int{2, 3, 5}},
		"an MPIJob":                   {pin(Sample("mpijob"), racks, "{}"), []int{0, 3, 5}},
		"a PyTorchJob":                {pin(Sample("pytorchjob"), racks, "{}"), []int{0, 3, 5}},
		"a stranger's broken one":     {Object("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: x}, spec: {replicatedJobs: 7}}"), []int{3, 3, 5}},
	} {
		assert.Equal(t, tc.want, free(Must(empty.With(tc.obj))), name)
	}
}

func TestAClaimCountsItsLargestStage(t *testing.T) {
	obj, pinning := pinnedOn(cluster([]int{6}), jobSet(job("w", 1, 2, "", ""), job("v", 1, 3, "dependsOn: [{name: w, status: Complete}]", "")), racks)
	assert.Equal(t, []int{3}, free(pinning.Remaining))
	assert.Equal(t, []int{3}, free(Must(pinning.Remaining.With(obj, trainPod("p0", "a1"), trainPod("p1", "a1")))))
}

func TestPodsFromBeforeAMoveDoNotMeetTheClaim(t *testing.T) {
	obj, _ := pinnedOn(cluster([]int{1, 2}), jobSet(job("w", 1, 2, "", "")), racks)
	assert.Equal(t, []int{0, 0}, free(Must(cluster([]int{1, 2}, *trainPod("old", "a1")).With(obj))))
}

func TestAFitBesideClaimsAllocatesNothing(t *testing.T) {
	_, pinning := pinnedOn(cluster([]int{2, 2}), named("other", jobSet(job("w", 1, 2, "", ""))), racks)
	buffer, m := new(gang.Buffer), member("w", 1, 2, "")
	NoAllocations(t, func() { Must(pinning.Remaining.FitInto(buffer, shared, m)) })
	charged := Must(pinning.Remaining.Charge(Must(pinning.Remaining.Fit(shared, m))))
	assert.Equal(t, []int{0, 0}, free(charged))
}

func TestNoFitTellsNeverFromNotNow(t *testing.T) {
	quota := func(hard, used int) runtime.Object {
		return Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus, namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: %d}}, status: {used: {requests.nvidia.com/gpu: %d}}}", hard, used)
	}
	busy := pod("b", "metadata: {name: p, labels: {jobset.sigs.k8s.io/jobset-name: busy, batch.kubernetes.io/job-name: busy-w-0}}")
	small, large := node("a z/a 2"), node("b z/b 3")
	_, claimed := pinnedOn(snapshot(nodes("a z/a 3", "b z/b 3")), named("first", jobSet(job("w", 1, 3, "", ""))), racks)
	for name, tc := range map[string]struct {
		snapshot gang.Snapshot
		cluster  berth.Cluster
		want     string
	}{
		"too large":             {snapshot(nodes("a z/a 1", "b z/b 2")), berth.Cluster{}, "never, certain, zone=z,rack=b, [], "},
		"in use":                {snapshot([]corev1.Node{small, large, node("c z/c 2")}, busy, pod("a", "metadata: {name: elsewhere}")), berth.Cluster{}, "later, certain, zone=z,rack=b, [{[] other busy}], "},
		"cordoned":              {snapshot([]corev1.Node{node("b z/b 3", "spec: {unschedulable: true}")}), berth.Cluster{}, "later, certain, zone=z,rack=b, [], "},
		"not ready":             {snapshot([]corev1.Node{node("b z/b 3", "status: {conditions: []}")}), berth.Cluster{}, "later, certain, zone=z,rack=b, [], "},
		"claimed":               {Must(claimed.Remaining.Without(&large)), berth.Cluster{}, "later, certain, zone=z,rack=a, [{[] ml first}], "},
		"a pool at zero":        {snapshot([]corev1.Node{node("cpu z/a 0", "metadata: {labels: {karpenter.sh/nodepool: cpu}}")}), berth.Cluster{}, "later, doubtful, none, [], "},
		"a cluster that grows":  {snapshot(nil), berth.Cluster{NodesCanBeAdded: true}, "later, doubtful, none, [], "},
		"too small a quota":     {Must(snapshot([]corev1.Node{large}).With(quota(2, 0))), berth.Cluster{}, "never, certain, none, [], gpus"},
		"a quota in use":        {Must(snapshot([]corev1.Node{large}).With(quota(4, 2))), berth.Cluster{}, "later, certain, none, [], gpus"},
		"a quota that is owed":  {Must(claimed.Remaining.With(quota(5, 0))), berth.Cluster{}, "later, certain, none, [], gpus"},
		"nodes cannot fix that": {Must(snapshot(nil).With(quota(2, 0))), berth.Cluster{NodesCanBeAdded: true}, "never, certain, none, [], gpus"},
	} {
		_, _, err := gang.Pin(jobSet(job("w", 1, 3, "", "")), tc.snapshot, shared, berth.Options{Cluster: tc.cluster})
		var e *gang.NoFitError
		require.ErrorAs(t, err, &e, name)
		best := "none"
		if e.Best != nil {
			best = e.Best.Domain.String()
		}
		when, how := map[bool]string{true: "never", false: "later"}[e.Never], map[bool]string{true: "certain", false: "doubtful"}[e.Certain]
		assert.Equal(t, tc.want, fmt.Sprintf("%s, %s, %s, %v, %s", when, how, best, e.Holders, e.Quota), name)
	}
}

func TestAllWithin(t *testing.T) {
	inAZone := Must(racks.AllWithin("zone").Build())
	room := snapshot(nodes("a x/a 2", "b x/b 3", "c y/c 2", "d y/d 2", "e y/e 2", "f z/f 2", "g z/g 2", "h z/h 3"))
	members := []gang.Member{member("v", 1, 2, ""), member("w", 2, 2, "")}
	assert.Equal(t, "[y/c y/d y/e]", where(Must(room.Fit(inAZone, members...)), members...))
	buffer := new(gang.Buffer)
	NoAllocations(t, func() { Must(room.FitInto(buffer, inAZone, members...)) })

	tooMany := member("w", 4, 2, "")
	_, err := room.Fit(inAZone, tooMany)
	assert.ErrorContains(t, err, "room for 3 of those Jobs")
	Must(room.Fit(Must(racks.AllWithin("zone").BestEffort().Build()), tooMany))
	_, err = cluster([]int{2}).Fit(inAZone, tooMany)
	Invalid(t, err, "allWithin")
	for _, key := range []string{"rack", "", "not a key", corev1.LabelHostname} {
		_, err = racks.AllWithin(key).Build()
		Invalid(t, err, "allWithin")
	}

	findings := Must(gang.Apply(jobSet(job("w", 3, 2, "", "")), inAZone, all))
	assert.Equal(t, []berth.Code{gang.CodeFirstPodChooses, gang.CodeBestEffortIsWeak}, Codes(findings))
}

func TestAllWithinFitsWhereSomeZoneAloneDoes(t *testing.T) {
	t.Parallel()
	fits := 0
	for seed := range int64(3000) {
		p, every, members, builder := randomPuzzle(rand.New(rand.NewSource(seed)))
		if p.withinZone {
			continue
		}
		someZoneDoes := false
		for _, other := range []string{"z0", "z1"} {
			_, err := snapshot(every).Avoiding(gang.NewDomain(map[string]string{"zone": other})).Fit(Must(builder.Build()), members...)
			someZoneDoes = someZoneDoes || err == nil
		}
		fit, err := snapshot(every).Fit(Must(builder.AllWithin("zone").Build()), members...)
		require.Equal(t, someZoneDoes, err == nil, "seed %d: %v", seed, err)
		for i := 0; i < len(members) && err == nil; i++ {
			require.Equal(t, fit.Domain(0, 0).Labels()["zone"], fit.Domain(i, 0).Labels()["zone"], "seed %d", seed)
			fits++
		}
	}
	assert.Greater(t, fits, 500)
}

func TestKubeflowsKinds(t *testing.T) {
	room := cluster([]int{2, 3, 4})
	for name, tc := range map[string]struct {
		obj   *unstructured.Unstructured
		racks map[string]any
		codes []berth.Code
	}{
		"a launcher stands apart": {Sample("mpijob"), map[string]any{"Launcher": nil, "Worker": "b"}, nil},
		"one with a GPU does not": {Sample("mpijob", "requests: {cpu: 500m}", "limits: {nvidia.com/gpu: 1}"), map[string]any{"Launcher": "c", "Worker": "c"}, nil},
		"a master":                {Sample("pytorchjob"), map[string]any{"Master": "b", "Worker": "b"}, nil},
		"in lower case":           {Sample("pytorchjob", "Master:", "master:"), map[string]any{"master": "b", "Worker": "b"}, nil},
		"elastic": {Sample("pytorchjob", "  pytorchReplicaSpecs:", "  elasticPolicy: {minReplicas: 1, maxReplicas: 2}\n  pytorchReplicaSpecs:"),
			map[string]any{"Master": nil, "Worker": nil}, []berth.Code{gang.CodeNotPinned, gang.CodeFirstPodChooses}},
	} {
		_, findings, err := gang.Pin(tc.obj, room, shared, all)
		require.NoError(t, err, name)
		assert.Equal(t, tc.codes, Codes(findings), name)
		for role, rack := range tc.racks {
			field := map[string]string{"MPIJob": "mpiReplicaSpecs", "PyTorchJob": "pytorchReplicaSpecs"}[tc.obj.GetKind()]
			assert.Equal(t, rack, At(tc.obj, "spec", field, role, "template", "spec", "nodeSelector", "rack"), "%s: %s", name, role)
		}
	}
	_, err := gang.Apply(Sample("pytorchjob", "replicas: 2", "replicas: -2"), shared, all)
	assert.ErrorContains(t, err, "spec.pytorchReplicaSpecs[Worker].replicas")
	_, err = gang.Apply(Object("{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {name: m}, spec: {}}"), shared, all)
	Invalid(t, err, "spec.pytorchReplicaSpecs[Worker]")
	_, err = gang.Apply(Sample("mpijob", "v2beta1", "v1"), shared, all)
	Invalid(t, err, "apiVersion")
}
