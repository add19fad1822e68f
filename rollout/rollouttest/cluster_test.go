package rollouttest_test

import (
	"context"
	"encoding/json"
	"math/rand"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/pkg/apis"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

// Whole rollouts on it are compared with the real controllers', in internal/e2e.

var services, pods = servingv1.SchemeGroupVersion.WithResource("services"), schema.GroupVersionResource{Version: "v1", Resource: "pods"}

const service = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m}, spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: "3"}},
  spec: {containers: [{image: model, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}`

func list(cluster *rollouttest.Cluster, resource schema.GroupVersionResource) []unstructured.Unstructured {
	return Must(cluster.List("default", rollout.Read{Resource: resource}))[0].(*unstructured.UnstructuredList).Items
}

func TestItStoresWhatKnativesWebhookWould(t *testing.T) {
	for seed := range int64(200) {
		manifest, cluster := trial.Manifest(rand.New(rand.NewSource(seed)), trial.Knative, 1, 2), rollouttest.New(rollouttest.Options{})
		require.NoError(t, cluster.Apply(manifest))
		want := Parse[servingv1.Service]("%s", Must(json.Marshal(manifest)))
		want.SetDefaults(apis.WithinCreate(context.Background()))
		// The CRD's own default.
		for i := range want.Spec.Template.Spec.Containers[0].Ports {
			want.Spec.Template.Spec.Containers[0].Ports[i].Protocol = "TCP"
		}
		require.Equal(t, At(want, "spec", "template", "spec"), At(list(cluster, services)[0].Object, "spec", "template", "spec"), "seed %d", seed)
	}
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
