package cluster_test

import (
	"fmt"
	"maps"
	"math/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
)

const jobNameLabel = "batch.kubernetes.io/job-name"

var inQueue = gang.NewMarkers(gang.Kueue).Queue("q")

var onKueue17 = berth.Options{Cluster: berth.Cluster{Kueue: berth.Version{Minor: 17}}}

// addQueue gives the sandbox's nodes to a LocalQueue q, with topology-aware scheduling.
func (s *sandbox) addQueue() *sandbox {
	const head = "{apiVersion: kueue.x-k8s.io/v1beta2, metadata: {name: %s}, kind: "
	s.create(s.manifest(head+"ResourceFlavor, spec: {nodeLabels: {pool: %[1]s}, topologyName: racks}}", s.pool))
	s.create(s.manifest(head+`ClusterQueue, spec: {namespaceSelector: {}, resourceGroups: [{coveredResources: [cpu, nvidia.com/gpu],
  flavors: [{name: %[1]s, resources: [{name: cpu, nominalQuota: 1000}, {name: nvidia.com/gpu, nominalQuota: 100}]}]}]}}`, s.pool))
	s.create(s.manifest(head+"LocalQueue, spec: {clusterQueue: %s}}", "q", s.pool))
	return s
}

// addRoom adds racks r0, r1 and so on, of so many one-GPU nodes.
func (s *sandbox) addRoom(racks ...int) *sandbox {
	for rack, nodes := range racks {
		for i := range nodes {
			s.addNode(fmt.Sprintf("r%d-%d", rack, i), 4, 1, fmt.Sprint("r", rack), "z")
		}
	}
	return s
}

func gpuJob(size int, annotations, own string) string {
	return fmt.Sprintf(`{parallelism: %d, completions: %[1]d, template: {metadata: {annotations: {%s}}, spec: {restartPolicy: Never,
  containers: [{name: c, image: example.com/train, resources: {limits: {nvidia.com/gpu: 1}}}]}}, %s}`, size, annotations, own)
}

func (s *sandbox) plainJob(spec string) *unstructured.Unstructured {
	return s.manifest("{apiVersion: batch/v1, kind: Job, metadata: {name: m}, spec: %s}", spec)
}

func (s *sandbox) jobsOfThree(replicas int) *unstructured.Unstructured {
	return s.manifest("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: m}, spec: {replicatedJobs: [{name: w, replicas: %d, template: {spec: %s}}]}}", replicas, gpuJob(3, "", ""))
}

// start marks an object and creates it, after its PodGroups.
func (s *sandbox) start(obj *unstructured.Unstructured, markers gang.MarkersBuilder) []*unstructured.Unstructured {
	s.Helper()
	podGroups, _, err := gang.Mark(obj, must(markers.Build()), berth.Options{})
	require.NoError(s, err)
	for _, each := range append(podGroups, obj) {
		s.create(each)
	}
	return podGroups
}

// bound returns the racks of each group that has a pod on a node.
func (s *sandbox) bound() []string {
	return slices.DeleteFunc(append(s.groups(jobNameLabel), s.groups(workload.GroupKeyLabel)...), func(racks string) bool { return !strings.Contains(racks, "r") })
}

func kueueAdmitsWhole(t *testing.T) {
	t.Parallel()
	t.Run("a whole JobSet of a leader and its workers", func(t *testing.T) {
		s := newSandbox(t).addRoom(1, 2, 2).addQueue()
		s.start(s.manifest("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: m}, spec: {replicatedJobs: [{name: l, template: {spec: %s}}, {name: w, template: {spec: %s}}]}}",
			gpuJob(1, "", ""), gpuJob(2, "", "")), inQueue.Colocate(must(gang.Colocate("rack").WholeJobSet().Build())))
		s.holds(func(c assert.TestingT) { assert.Empty(c, s.bound()) })
		s.addNode("r2-2", 4, 1, "r2", "z")
		s.awaitReady(3, nil)
		assert.Equal(t, []string{"r2", "r2 r2"}, s.bound())
	})
	preferred := must(gang.Colocate("rack").BestEffort().AllowSplit().Build())
	for name, tc := range map[string]struct {
		object func(*sandbox) *unstructured.Unstructured
		groups int
	}{
		"JobSet":                          {func(s *sandbox) *unstructured.Unstructured { return s.jobsOfThree(1) }, 1},
		"JobSet by slice":                 {func(s *sandbox) *unstructured.Unstructured { return s.jobsOfThree(2) }, 2},
		"Job":                             {func(s *sandbox) *unstructured.Unstructured { return s.plainJob(gpuJob(3, "", "")) }, 1},
		"LeaderWorkerSet":                 {func(s *sandbox) *unstructured.Unstructured { return s.set(set{replicas: 2}) }, 2},
		"LeaderWorkerSet of one template": {func(s *sandbox) *unstructured.Unstructured { return s.set(set{replicas: 1, oneTemplate: true}) }, 1},
	} {
		t.Run(name+", strict", func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 2, 2).addQueue()
			s.start(tc.object(s), inQueue.Colocate(byRacks))
			s.holds(func(c assert.TestingT) { assert.Empty(c, s.bound()) })
			for rack := range tc.groups {
				s.addNode(fmt.Sprintf("r%d-2", rack), 4, 1, fmt.Sprint("r", rack), "z")
			}
			s.awaitReady(3*tc.groups, nil)
			assert.Equal(t, []string{"r0 r0 r0", "r1 r1 r1"}[:tc.groups], s.bound())
		})
		for room, whole := range map[int]bool{2: false, 3: true} {
			t.Run(fmt.Sprint(name, ", best effort in racks of ", room), func(t *testing.T) {
				s := newSandbox(t).addRoom(2, room, room).addQueue()
				obj := tc.object(s)
				_, _, err := gang.Mark(obj, must(inQueue.Colocate(preferred).Build()), onKueue17)
				require.NoError(t, err)
				s.create(obj)
				s.awaitReady(3*tc.groups, nil)
				for _, racks := range s.bound() {
					assert.Equal(t, whole, len(slices.Compact(strings.Fields(racks))) == 1, racks)
				}
			})
		}
		t.Run(name+", control", func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 2, 2).addQueue()
			obj := tc.object(s)
			obj.SetLabels(map[string]string{kueue.QueueLabel: "q"})
			s.create(obj)
			s.awaitReady(3*tc.groups, nil)
			assert.Greater(t, len(slices.Compact(strings.Fields(s.bound()[0]))), 1, "with only a queue, a group starts across racks")
		})
	}
}

func randomKueueAnnotations(random *rand.Rand) string {
	pick := func(values ...string) string { return testkit.Pick(random, values...) }
	choices := map[string]string{
		kueue.Required: pick("rack", "rack", "zone", "not a key"), kueue.Preferred: pick("rack", ""), kueue.Unconstrained: pick("true", "no"), kueue.GroupName: pick("pair", "pair", "7"),
		kueue.Slice: "rack", kueue.SliceSize: pick("1", "2", "4", "0", "two"), kueue.Layers: `[{"topology": "rack", "size": 1}]`,
	}
	keys, entries := slices.Sorted(maps.Keys(choices)), []string{}
	for _, key := range testkit.Pick(random, nil, nil, nil, []string{kueue.GroupName}, []string{kueue.GroupName, kueue.Required}, []string{kueue.Slice, kueue.SliceSize}, []string{pick(keys...)}, slices.Compact([]string{pick(keys...), pick(keys...)})) {
		entries = append(entries, fmt.Sprintf("%s: %q", key, choices[key]))
	}
	return strings.Join(entries, ", ")
}

func (s *sandbox) randomForKueue(random *rand.Rand) *unstructured.Unstructured {
	common := randomKueueAnnotations(random)
	annotations := func() string { return testkit.Pick(random, common, common, randomKueueAnnotations(random)) }
	job := func() string {
		return gpuJob(testkit.Pick(random, 1, 1, 2, 4), annotations(), testkit.Pick(random, "", "completionMode: Indexed", "completionMode: NonIndexed"))
	}
	var obj *unstructured.Unstructured
	switch random.Intn(3) {
	case 0:
		obj = s.plainJob(job())
		obj.SetAnnotations(testkit.Pick(random, nil, nil, map[string]string{kueue.Prefix + "job-completions-equal-parallelism": testkit.Pick(random, "true", "false", "maybe")}))
	case 1:
		var jobs []string
		for i := range 1 + random.Intn(3) {
			jobs = append(jobs, fmt.Sprintf("{name: j%d, replicas: %d, template: {spec: %s}}", i, testkit.Pick(random, 1, 1, 2), job()))
		}
		obj = s.manifest("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: m}, spec: {replicatedJobs: [%s]}}", strings.Join(jobs, ", "))
	default:
		const pod = "{metadata: {annotations: {%s}}, spec: {containers: [{name: c, image: example.com/model}]}}"
		obj = s.manifest("{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: m}, spec: {leaderWorkerTemplate: {size: %d, workerTemplate: "+pod+", %s}}}",
			1+random.Intn(4), annotations(), testkit.Pick(random, "", fmt.Sprintf("leaderTemplate: "+pod, annotations())))
	}
	if random.Intn(8) == 0 {
		obj.SetLabels(map[string]string{kueue.Prefix + testkit.Pick(random, "max-exec-time-seconds", "prebuilt-workload-name"): testkit.Pick(random, "60", "0", "Two")})
	}
	return obj
}

func kueueRefusesNothingOfOurs(t *testing.T) {
	s, random, seen := newSandbox(t), rand.New(rand.NewSource(1)), map[string]int{}
	racks := gang.Colocate("rack")
	accepted := func(obj *unstructured.Unstructured) error {
		err := kube.Create(t.Context(), obj.DeepCopy(), client.DryRunAll)
		require.True(t, err == nil || apierrors.IsForbidden(err) || apierrors.IsInvalid(err), "%v", err)
		return err
	}
	for range 1000 {
		obj, markers, colocated := s.randomForKueue(random), inQueue, random.Intn(2) == 0
		if colocated {
			markers = markers.Colocate(must(testkit.Pick(random, racks, racks.AllowSplit(), racks.BestEffort(), racks.BestEffort().AllowSplit(), racks.Within("zone"), racks.WholeJobSet()).Build()))
		}
		marked := obj.DeepCopy()
		_, _, err := gang.Mark(marked, must(markers.Build()), onKueue17)
		switch {
		case err == nil:
			require.NoError(t, accepted(marked), "%s", must(marked.MarshalJSON()))
			seen[fmt.Sprint("accepted ", obj.GetKind(), colocated)]++
		case !colocated:
			// The control: with only the queue's label, it is the webhook that refuses.
			labels := map[string]string{kueue.QueueLabel: "q"}
			maps.Copy(labels, obj.GetLabels())
			obj.SetLabels(labels)
			require.Error(t, accepted(obj), "%v: %s", err, must(obj.MarshalJSON()))
			seen["refused "+obj.GetKind()]++
		}
	}
	require.Len(t, seen, 9)
	assert.Greater(t, slices.Min(slices.Collect(maps.Values(seen))), 20, seen)
}

func kueuesRefusalComesBeforeAnyWrite(t *testing.T) {
	s := newSandbox(t).addGPUs(8)
	queued := func(version, replicas int) *unstructured.Unstructured {
		return s.shaped(asStatefulSet, version, replicas).with("metadata labels "+kueue.QueueLabel, "q").Unstructured
	}
	s.create(queued(1, 3))
	assert.ErrorContains(t, s.assertWritesNothing(queued(2, 4), policy), "spec.replicas")
}
