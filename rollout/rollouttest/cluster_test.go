package rollouttest_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

var services, pods = schema.GroupVersionResource{Group: "serving.knative.dev", Version: "v1", Resource: "services"}, schema.GroupVersionResource{Version: "v1", Resource: "pods"}

const service = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m}, spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: "3"}},
  spec: {containers: [{image: model, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}`

func list(cluster *rollouttest.Cluster, resource schema.GroupVersionResource) []unstructured.Unstructured {
	return Must(cluster.List("default", rollout.Read{Resource: resource}))[0].(*unstructured.UnstructuredList).Items
}

func TestItRefusesAsTheAPIServerDoes(t *testing.T) {
	cluster := rollouttest.New(rollouttest.Options{})
	require.NoError(t, cluster.Apply(Object(service)))
	for _, tc := range []struct {
		method, name, body string
		is                 func(error) bool
	}{
		{http.MethodPatch, "m", `{"metadata":{"resourceVersion":"0","labels":{"a":"b"}}}`, apierrors.IsConflict},
		{http.MethodDelete, "m", `{"preconditions":{"uid":"another"}}`, apierrors.IsConflict},
		{http.MethodPatch, "other", `{}`, apierrors.IsNotFound},
		{http.MethodPost, "m", `{"metadata":{"name":"m"}}`, apierrors.IsAlreadyExists},
		{http.MethodPatch, "m", `{"spec":{"traffic":[{"percent":99}]}}`, apierrors.IsBadRequest},
		{http.MethodPatch, "m", `{`, apierrors.IsBadRequest},
		{http.MethodPut, "m", `{}`, apierrors.IsMethodNotSupported},
	} {
		before := list(cluster, services)
		err := cluster.Write(berth.Write{Method: tc.method, Resource: services, Namespace: "default", Name: tc.name, Body: []byte(tc.body)})
		assert.True(t, tc.is(err), "%s %s: %v", tc.method, tc.body, err)
		assert.Equal(t, before, list(cluster, services))
	}
	assert.ErrorContains(t, cluster.Apply(Object("{apiVersion: v1, kind: Secret, metadata: {name: s}}")), "v1 Secret is of no kind that this cluster has")
	assert.Error(t, cluster.Apply(nil))
}

func TestPodsNeedANodeAndQuota(t *testing.T) {
	for limit, want := range map[string][2]int{
		"{apiVersion: v1, kind: Node, metadata: {name: a}, status: {conditions: [{type: Ready, status: 'True'}], allocatable: {pods: 110, cpu: 9, nvidia.com/gpu: 2}}}": {3, 2},
		"{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.nvidia.com/gpu: 2}}}":                                                        {2, 2},
	} {
		cluster := rollouttest.New(rollouttest.Options{})
		require.NoError(t, cluster.Apply(Object("%s", limit), Object(service)))
		for range 20 {
			cluster.Tick()
		}
		census := trial.Count(Must(cluster.List("default", rollout.Read{Resource: pods}, rollout.Read{Resource: services})))
		assert.Equal(t, want, [2]int{census.Pods, census.TotalReady()})
		assert.Empty(t, census.Traffic, "the revision is not ready")
	}
}
