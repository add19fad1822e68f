package main

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/berth/berth/manifest"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
)

const threeGPUs = `
apiVersion: v1
kind: Node
metadata: {name: a}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, nvidia.com/gpu: 3}
  conditions: [{type: Ready, status: "True"}]`

// bench has the Model in controller-runtime's fake client, and its workload in Berth's cluster in memory.
type bench struct {
	*testing.T
	Reconciler
	cluster *rollouttest.Cluster
	model   *Model
}

func newBench(t *testing.T, spec ModelSpec) *bench {
	b := &bench{T: t, model: &Model{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "m", UID: "uid"}, Spec: spec}}
	b.cluster = rollouttest.New(rollouttest.Options{Ready: func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image != "broken" }})
	nodes, err := manifest.Parse([]byte(threeGPUs))
	require.NoError(t, err)
	require.NoError(t, b.cluster.Apply(nodes[0]))
	server := httptest.NewServer(b.cluster)
	t.Cleanup(server.Close)
	b.Driver, err = driver.New(&rest.Config{Host: server.URL}, driver.Options{})
	require.NoError(t, err)
	t.Cleanup(b.Driver.Close)
	scheme, err := newScheme()
	require.NoError(t, err)
	b.Client = fake.NewClientBuilder().WithScheme(scheme).WithObjects(b.model).WithStatusSubresource(b.model).Build()
	b.Events = record.NewFakeRecorder(1000)
	return b
}

// deploy reconciles until no further step is asked for.
func (b *bench) deploy(image string) *metav1.Condition {
	key := client.ObjectKeyFromObject(b.model)
	b.model.Spec.Image = image
	require.NoError(b, b.Client.Update(b.Context(), b.model))
	require.Eventually(b, func() bool {
		b.cluster.Tick()
		result, err := b.Reconcile(b.Context(), ctrl.Request{NamespacedName: key})
		return assert.NoError(b, err) && result.IsZero()
	}, time.Minute, 10*time.Millisecond)
	require.NoError(b, b.Client.Get(b.Context(), key, b.model))
	return meta.FindStatusCondition(b.model.Status.Conditions, rolledOut)
}

func (b *bench) images() (images []string) {
	lists, err := b.cluster.List("ml", rollout.Read{Resource: corev1.SchemeGroupVersion.WithResource("pods")})
	require.NoError(b, err)
	for _, pod := range lists[0].(*unstructured.UnstructuredList).Items {
		containers, _, _ := unstructured.NestedSlice(pod.Object, "spec", "containers")
		images = append(images, containers[0].(map[string]any)["image"].(string))
	}
	return images
}

func TestAModelIsRolledOutAndABrokenOneGoesBack(t *testing.T) {
	for name, kserve := range map[string]bool{"Deployment": false, "InferenceService": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t, ModelSpec{KServe: kserve, Replicas: ptr.To[int32](2), StepTimeout: metav1.Duration{Duration: 5 * time.Second}})
			assert.Equal(t, metav1.ConditionTrue, b.deploy("model:1").Status)
			assert.Equal(t, metav1.ConditionTrue, b.deploy("model:2").Status)
			assert.Equal(t, []string{"model:2", "model:2"}, b.images())

			failed := b.deploy("broken")
			assert.Equal(t, "Failed", failed.Reason)
			assert.Contains(t, failed.Message, "the deadline passed")
			assert.Equal(t, []string{"model:2", "model:2"}, b.images())
		})
	}
}
