package cluster_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

// stage is a cluster on which a test can make trouble: the real one, or the one in memory.
type stage interface {
	trial.Lister
	Write(berth.Write) error
	config() *rest.Config
	addGPUNode(name string, gpus int)
	// kubectlApply is by the manager that kubectl has without --server-side.
	kubectlApply(*unstructured.Unstructured)
	// crash has the pods that it selects crash, now and later.
	crash(selects func(*corev1.Pod) bool)
	loseNode(name string)
}

const kubectlManager = "kubectl-client-side-apply"

type memoryStage struct {
	*testing.T
	*rollouttest.Cluster
	url string
}

func newMemoryStage(t *testing.T) *memoryStage {
	m := &memoryStage{T: t, Cluster: rollouttest.New(rollouttest.Options{Now: time.Now})}
	server := httptest.NewServer(m.Cluster)
	m.url = server.URL
	go func() {
		for ticks := time.Tick(tick / 2); t.Context().Err() == nil; <-ticks {
			m.Tick()
		}
	}()
	t.Cleanup(server.Close)
	return m
}

func (m *memoryStage) config() *rest.Config { return &rest.Config{Host: m.url} }

func (m *memoryStage) addGPUNode(name string, gpus int) {
	require.NoError(m, m.Apply(trial.GPUNode(name, gpus)))
}

func (m *memoryStage) kubectlApply(obj *unstructured.Unstructured) {
	assert.NoError(m, m.ApplyAs(kubectlManager, obj))
}

func (m *memoryStage) crash(selects func(*corev1.Pod) bool) { m.Crash(selects) }

func (m *memoryStage) loseNode(name string) { require.NoError(m, m.LoseNode(name)) }

type realStage struct{ *sandbox }

func (r realStage) List(namespace string, reads ...rollout.Read) (lists []runtime.Object, _ error) {
	for _, read := range reads {
		list, err := dynamic.New(restClient(admin)).Resource(read.Resource).Namespace(read.In(namespace)).List(context.WithoutCancel(r.Context()), read.Options)
		if err != nil {
			return nil, err
		}
		lists = append(lists, list)
	}
	return lists, nil
}

func (r realStage) Write(write berth.Write) error { return r.sendAs(admin, write) }

func (r realStage) config() *rest.Config { return r.host() }

func (r realStage) addGPUNode(name string, gpus int) { r.addNode(name, 1000, int64(gpus), "a", "z") }

func (r realStage) kubectlApply(obj *unstructured.Unstructured) {
	r.apply(shaped{Unstructured: r.manifest("%s", must(obj.MarshalJSON()))})
}

func (r realStage) annotate(pod *corev1.Pod, key, value string) {
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value))
	_ = kube.Patch(r.Context(), pod, patch) // It may have gone.
}

func (r realStage) crash(selects func(*corev1.Pod) bool) {
	strike := func() {
		for _, pod := range trial.PodsIn(r, r.namespace) {
			if selects(pod) && pod.Annotations[plane.Crashes] == "" {
				r.annotate(pod, plane.Crashes, "segmentation fault")
			}
		}
	}
	strike()
	go func() {
		for ticks := time.Tick(tick); r.Context().Err() == nil; <-ticks {
			strike()
		}
	}()
}

// loseNode does what the node controller would, which this plane does not run.
func (r realStage) loseNode(name string) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	merge := func(patch string) client.Patch { return client.RawPatch(types.StrategicMergePatchType, []byte(patch)) }
	require.NoError(r, kube.Patch(r.Context(), node, merge(`{"spec":{"taints":[{"key":"node.kubernetes.io/unreachable","effect":"NoSchedule"}]}}`)))
	require.NoError(r, kube.Status().Patch(r.Context(), node, merge(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)))
	for _, pod := range trial.PodsIn(r, r.namespace) {
		if pod.Spec.NodeName == name {
			r.annotate(pod, plane.ExitAfter, "1h")
			_ = kube.Status().Patch(r.Context(), pod, merge(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)) // It may have gone.
			_ = kube.Delete(r.Context(), pod)
		}
	}
}
