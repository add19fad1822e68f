package rollouttest_test

import (
	"context"
	"encoding/json"
	"math/rand"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"knative.dev/pkg/apis"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
)

var services = schema.GroupVersionResource{Group: "serving.knative.dev", Version: "v1", Resource: "services"}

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

func TestTheDriverCreatesATypedService(t *testing.T) {
	memory := rollouttest.New(rollouttest.Options{})
	server := httptest.NewServer(memory)
	defer server.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			memory.Tick()
		}
	}()
	typed := Parse[servingv1.Service]("%s", Must(trial.Model(trial.Knative, "m", 1, 2).MarshalJSON()))
	require.NoError(t, Must(driver.New(&rest.Config{Host: server.URL}, driver.Options{})).Run(ctx, driver.Rollout{Desired: typed}))
	assert.Equal(t, map[string]int{"model:1": 2}, trial.CountPods(memory).Images)
}
