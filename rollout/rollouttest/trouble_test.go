package rollouttest_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

func settle(cluster *rollouttest.Cluster) {
	for range 60 {
		cluster.Tick()
	}
}

// serving returns a cluster on which version 1 of a kind has two replicas, and there is room for more.
func serving(t *testing.T, kind trial.Platform) *rollouttest.Cluster {
	cluster := rollouttest.New(rollouttest.Options{})
	for i := range 5 {
		require.NoError(t, cluster.Apply(trial.GPUNode(fmt.Sprint("n", i), kind.PodsOf(1))))
	}
	require.NoError(t, cluster.ApplyAs("first", trial.Model(kind, "m", 1, 2)))
	settle(cluster)
	return cluster
}

func ready(cluster *rollouttest.Cluster) map[int]int {
	byVersion, _ := trial.Serving(cluster, "ml")
	return byVersion
}

func TestEachKindFollowsAPlainUpdateAndItsPodsCrashAndRecover(t *testing.T) {
	for _, kind := range trial.Kinds {
		cluster := serving(t, kind)
		require.NoError(t, cluster.ApplyAs("second", trial.Model(kind, "m", 2, 2)))
		settle(cluster)
		assert.Equal(t, map[int]int{2: kind.PodsOf(2)}, ready(cluster), kind)

		cluster.Crash(func(*corev1.Pod) bool { return true })
		settle(cluster)
		assert.Empty(t, ready(cluster), kind)

		cluster.Crash(nil)
		settle(cluster)
		assert.Equal(t, map[int]int{2: kind.PodsOf(2)}, ready(cluster), kind)
	}
}

func TestServicesHaveAnAddress(t *testing.T) {
	for _, kind := range []trial.Platform{trial.Knative, trial.KServe, trial.Raw} {
		own := workload.InferenceService.Kind
		if kind == trial.Knative {
			own = workload.KnativeService.Kind
		}
		assert.Contains(t, At(trial.Objects(serving(t, kind), "ml", own)[0].Object, "status", "url"), "http://m", kind)
	}
}

func TestARouteWithAFailedRevisionDoesNotMove(t *testing.T) {
	cluster := serving(t, trial.Knative)
	next := trial.Model(trial.Knative, "m", 2, 2)
	require.NoError(t, cluster.ApplyAs("first", next))
	settle(cluster)
	cluster.Crash(func(pod *corev1.Pod) bool { return trial.VersionOf(pod) == 2 })
	settle(cluster)

	percentOfFirst := func(traffic string) any {
		require.NoError(t, unstructured.SetNestedField(next.Object, Object("{apiVersion: v1, kind: X, traffic: %s}", traffic).Object["traffic"], "spec", "traffic"))
		require.NoError(t, cluster.ApplyAs("first", next))
		settle(cluster)
		return trial.Count(Must(cluster.List("ml", rollout.Read{Resource: services}))).Traffic["m-00001"]
	}
	assert.Zero(t, percentOfFirst("[{revisionName: m-00001, percent: 100}, {revisionName: m-00002, percent: 0}]"))
	assert.EqualValues(t, 100, percentOfFirst("[{revisionName: m-00001, percent: 100}]"))
}

func TestThePodOfALostNodeStaysAndIsReplaced(t *testing.T) {
	cluster := serving(t, trial.Deployment)
	require.NoError(t, cluster.LoseNode(trial.PodsIn(cluster, "ml")[0].Spec.NodeName))
	settle(cluster)
	assert.Len(t, trial.PodsIn(cluster, "ml"), 3)
	assert.Equal(t, map[int]int{1: 2}, ready(cluster))
	assert.Error(t, cluster.LoseNode("absent"))
}

func TestAWriterOwnsWhatItChanges(t *testing.T) {
	cluster := serving(t, trial.Deployment)
	require.NoError(t, cluster.ApplyAs("second", trial.Model(trial.Deployment, "m", 1, 3)))
	owned := map[string]string{}
	for _, entry := range trial.Objects(cluster, "ml", workload.Deployment.Kind)[0].GetManagedFields() {
		owned[entry.Manager] = string(entry.FieldsV1.Raw)
	}
	assert.Contains(t, owned["second"], "f:replicas")
	assert.NotContains(t, owned["second"], "f:template")
	assert.NotContains(t, owned["first"], "f:replicas")
}

func TestAnyCallCanFail(t *testing.T) {
	cluster, refusal := serving(t, trial.Knative), errors.New("no")
	cluster.FailCalls(func(call rollouttest.Call) error {
		if call.Verb == "list" && call.Resource == pods {
			return refusal
		}
		return nil
	})
	_, err := cluster.List("ml", rollout.Read{Resource: pods})
	require.ErrorIs(t, err, refusal)
	_, err = cluster.List("ml", rollout.Read{Resource: services})
	require.NoError(t, err)

	cluster.FailCalls(nil)
	assert.Len(t, trial.PodsIn(cluster, "ml"), 2)
}
