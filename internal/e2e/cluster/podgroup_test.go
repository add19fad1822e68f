package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
)

// addVolcanoQueue adds one of the sandbox's name, and opens it as Volcano's controller would.
func (s *sandbox) addVolcanoQueue(gpus int) {
	queue := s.manifest("{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: %s}, spec: {capability: {nvidia.com/gpu: %d}}}", s.pool, gpus)
	s.create(queue)
	require.NoError(s, kube.Status().Patch(s.Context(), queue, client.RawPatch(types.MergePatchType, []byte(`{"status":{"state":"Open"}}`))))
}

func podGroupsStartWhole(t *testing.T) {
	t.Parallel()
	for _, scheduler := range []gang.Scheduler{gang.Volcano, gang.Coscheduling} {
		for _, kind := range []string{"JobSet", "Job"} {
			t.Run(fmt.Sprint(scheduler, ", ", kind), func(t *testing.T) {
				s, markers := newSandbox(t).addRoom(2), gang.NewMarkers(scheduler).Colocate(byRacks)
				obj := map[string]*unstructured.Unstructured{"JobSet": s.jobsOfThree(1), "Job": s.plainJob(gpuJob(3, "", ""))}[kind]
				if scheduler == gang.Volcano {
					s.addVolcanoQueue(100)
					markers = markers.Queue(s.pool)
				}
				podGroups := s.start(obj, markers)
				s.holds(func(c assert.TestingT) { assert.Equal(c, []string{"- - -"}, s.groups(jobNameLabel)) })
				s.addNode("r0-2", 4, 1, "r0", "z")
				s.awaitReady(3, nil)

				for _, write := range must(gang.Adopt(stored(s, obj), podGroups...)) {
					require.NoError(t, s.sendAs(admin, write))
				}
				require.NoError(t, kube.Delete(t.Context(), obj, client.PropagationPolicy("Background")))
				s.eventually(func(c assert.TestingT) {
					assert.True(c, apierrors.IsNotFound(kube.Get(t.Context(), client.ObjectKeyFromObject(podGroups[0]), podGroups[0])))
				})
			})
		}
	}
	t.Run("control", func(t *testing.T) {
		s := newSandbox(t).addRoom(2)
		s.create(s.jobsOfThree(1))
		s.holds(func(c assert.TestingT) { assert.Equal(c, []string{"- r0 r0"}, s.groups(jobNameLabel)) })
	})
}

func volcanoRunsStages(t *testing.T) {
	t.Parallel()
	for _, control := range []bool{false, true} {
		t.Run(fmt.Sprint("control ", control), func(t *testing.T) {
			s := newSandbox(t).addRoom(8)
			s.addVolcanoQueue(4)
			queue := "scheduling.volcano.sh/queue-name: " + s.pool
			obj := s.manifest(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: m}, spec: {replicatedJobs: [{name: fetch, template: {spec: %s}},
  {name: fold, dependsOn: [{name: fetch, status: Complete}], template: {spec: %s}}]}}`, gpuJob(1, queue, ""), gpuJob(4, queue, ""))
			podGroups, _, err := gang.Mark(obj, must(gang.NewMarkers(gang.Volcano).Build()), berth.Options{})
			require.NoError(t, err)
			if control {
				require.NoError(t, unstructured.SetNestedField(podGroups[1].Object, "4", "spec", "minResources", "nvidia.com/gpu"))
			}
			// The later stage comes first, as it may.
			s.create(podGroups[1])
			s.eventually(func(c assert.TestingT) {
				assert.Contains(c, fmt.Sprint(stored(s, podGroups[1]).Object["status"]), "Inqueue")
			})
			s.create(podGroups[0])
			s.create(obj)
			if control {
				s.holds(func(c assert.TestingT) { assert.Equal(c, []string{"-"}, s.groups(jobNameLabel)) })
				return
			}
			first := s.awaitReady(1, nil)[0]
			require.NoError(t, kube.Status().Patch(t.Context(), &first, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`))))
			s.awaitReady(4, map[string]string{jobNameLabel: "m-fold-0"})
		})
	}
}
