// Package cluster_test runs Berth's output on the real controllers.
package cluster_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	kserve "github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"
	knative "knative.dev/serving/pkg/apis/serving/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

const (
	patience = 3 * time.Minute
	tick     = 400 * time.Millisecond
	// settle is how long something must not happen to count as not happening.
	settle = 4 * time.Second
)

var (
	kube      client.WithWatch
	admin     *rest.Config
	sandboxes atomic.Int32
)

func TestMain(m *testing.M) {
	if os.Getenv("BERTH_E2E_PLANE") == "" {
		log.Fatal("these tests need the control plane that internal/e2e/run starts")
	}
	ctrllog.SetLogger(logr.Discard())
	admin = must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	admin.QPS, admin.WarningHandler = -1, rest.NoWarnings{}
	types := runtime.NewSchemeBuilder(knative.AddToScheme, kserve.AddToScheme, jobset.AddToScheme)
	if err := types.AddToScheme(scheme.Scheme); err != nil {
		log.Fatal(err)
	}
	kube = must(client.NewWithWatch(admin, client.Options{}))
	if file := os.Getenv(followerMarker); file != "" {
		followAll(file)
	}
	os.Exit(m.Run())
}

// draws returns how many of its drawn cases a test tries.
func draws(inFull int) int64 { return int64(testkit.Draws(inFull/4, inFull)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sandbox is a namespace whose pods run only on its own nodes.
type sandbox struct {
	*testing.T
	namespace string
	// pool is the namespace whose nodes it uses.
	pool            string
	hostConfig      *rest.Config
	submitterConfig *rest.Config
	// otherKinds has an object of each further kind of workload that the test has written.
	otherKinds sync.Map
}

func newSandbox(t *testing.T) *sandbox {
	t.Parallel()
	return (&sandbox{T: t}).neighbour()
}

// neighbour returns another namespace on the same nodes.
func (s *sandbox) neighbour() *sandbox {
	// The name has one length, since it counts towards the limit on a service's host name.
	next := &sandbox{T: s.T, namespace: fmt.Sprintf("t%02d-%04d", os.Getpid()%100, sandboxes.Add(1)), pool: s.pool}
	if next.pool == "" {
		next.pool = next.namespace
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: next.namespace, Annotations: map[string]string{"scheduler.alpha.kubernetes.io/node-selector": "pool=" + next.pool},
	}}
	require.NoError(s, kube.Create(s.Context(), namespace))
	s.Cleanup(func() {
		if s.Failed() {
			next.dump()
		}
		next.empty()
	})
	return next
}

// empty frees the controllers for other tests. Deleting the namespace would cost them far more.
func (s *sandbox) empty() {
	ctx := context.WithoutCancel(s.Context())
	kinds := []client.Object{&kserve.InferenceService{}, &knative.Service{}, &jobset.JobSet{}, &autoscalingv2.HorizontalPodAutoscaler{}}
	for _, kind := range s.otherKinds.Range {
		kinds = append(kinds, kind.(client.Object))
	}
	for _, kind := range kinds {
		_ = kube.DeleteAllOf(ctx, kind, client.InNamespace(s.namespace)) // The old Knative's cluster has only one of these.
	}
	assert.NoError(s, kube.DeleteAllOf(ctx, &corev1.Node{}, client.MatchingLabels{"pool": s.namespace}))
}

func (s *sandbox) dump() {
	ctx := context.WithoutCancel(s.Context())
	var pods corev1.PodList
	var events corev1.EventList
	_ = kube.List(ctx, &pods, client.InNamespace(s.namespace))
	_ = kube.List(ctx, &events, client.InNamespace(s.namespace), client.MatchingFields{"type": corev1.EventTypeWarning})
	for _, pod := range pods.Items {
		s.Logf("pod %s on %q, %s, ready %v, terminating %v", pod.Name, pod.Spec.NodeName, pod.Status.Phase, isReady(&pod), pod.DeletionTimestamp != nil)
	}
	warnings := slices.DeleteFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, "the object has been modified") })
	for _, event := range warnings[:min(len(warnings), 8)] {
		s.Logf("warning on %s: %.300s", event.InvolvedObject.Name, event.Message)
	}
}

// addNode adds a node. Its name and its rack are prefixed, since both are cluster-wide.
func (s *sandbox) addNode(name string, cpus, gpus int64, rack, zone string, edits ...func(*corev1.Node)) *corev1.Node {
	node := plane.Node(s.pool+"-"+name, cpus, gpus, map[string]string{"pool": s.pool, "rack": s.pool + "-" + rack, "zone": s.pool + "-" + zone})
	for _, edit := range edits {
		edit(node)
	}
	require.NoError(s, kube.Create(s.Context(), node))
	return node
}

func (s *sandbox) addGPUs(gpus int64) *sandbox {
	s.addNode("n", 1000, gpus, "a", "z")
	return s
}

// parse returns a manifest as an object in the sandbox.
func parse[T any, P interface {
	*T
	client.Object
}](s *sandbox, format string, args ...any) P {
	obj := P(new(T))
	require.NoError(s, yaml.Unmarshal(fmt.Appendf(nil, format, args...), obj))
	obj.SetNamespace(s.namespace)
	return obj
}

func (s *sandbox) manifest(format string, args ...any) *unstructured.Unstructured {
	obj := parse[unstructured.Unstructured](s, format, args...)
	if slices.Contains([]string{"Deployment", "StatefulSet", "LeaderWorkerSet", "LLMInferenceService", "Job", "MPIJob", "PyTorchJob"}, obj.GetKind()) {
		s.otherKinds.Store(obj.GetKind(), obj.DeepCopy())
	}
	return obj
}

// create sends a copy, so that the object stays as it was written.
func (s *sandbox) create(obj client.Object) {
	s.Helper()
	require.NoError(s, kube.Create(s.Context(), obj.DeepCopyObject().(client.Object)))
}

// stored returns the cluster's form of an object.
func stored[T client.Object](s *sandbox, obj T) T {
	s.Helper()
	live := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(T)
	live.GetObjectKind().SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
	require.NoError(s, kube.Get(s.Context(), client.ObjectKeyFromObject(obj), live))
	return live
}

// replace writes what prepare makes of the live object, again if that was stale.
func replace[T client.Object](s *sandbox, obj T, prepare func(live T) T) {
	s.Helper()
	require.NoError(s, retry.RetryOnConflict(wait.Backoff{Duration: tick, Steps: int(patience / tick)}, func() error {
		live := stored(s, obj)
		next := prepare(live.DeepCopyObject().(T))
		next.SetResourceVersion(live.GetResourceVersion())
		next.SetFinalizers(live.GetFinalizers())
		annotations := map[string]string{}
		maps.Copy(annotations, next.GetAnnotations())
		for key, value := range live.GetAnnotations() {
			if strings.HasPrefix(key, "serving.knative.dev/") {
				annotations[key] = value
			}
		}
		next.SetAnnotations(annotations)
		return kube.Update(s.Context(), next)
	}))
}

func restClient(config *rest.Config) *rest.RESTClient {
	return must(rest.UnversionedRESTClientFor(dynamic.ConfigFor(config)))
}

// list and send are for a host's own loop, and have the driver's rights.
func (s *sandbox) list(read rollout.Read) runtime.Object {
	return must(dynamic.New(restClient(s.host())).Resource(read.Resource).Namespace(read.In(s.namespace)).List(s.Context(), read.Options))
}

func (s *sandbox) send(write berth.Write) error { return s.sendAs(s.host(), write) }

func (s *sandbox) sendAs(config *rest.Config, write berth.Write) error {
	return restClient(config).Verb(write.Method).AbsPath(write.Path()).SetHeader("Content-Type", write.ContentType()).Body(write.Body).Do(s.Context()).Error()
}

func (s *sandbox) eventually(check func(c assert.TestingT)) {
	s.Helper()
	require.EventuallyWithT(s, func(c *assert.CollectT) { check(c) }, patience, tick)
}

// holds checks that something becomes true, and is still true a little later.
func (s *sandbox) holds(check func(c assert.TestingT)) {
	s.Helper()
	s.eventually(check)
	time.Sleep(settle)
	check(s)
}

// pods returns the pods that have the labels and are not on their way out.
func (s *sandbox) pods(labels map[string]string) []corev1.Pod {
	var list corev1.PodList
	assert.NoError(s, kube.List(s.Context(), &list, client.InNamespace(s.namespace), client.MatchingLabels(labels)))
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

func (s *sandbox) awaitReady(count int, labels map[string]string) (pods []corev1.Pod) {
	s.Helper()
	s.eventually(func(c assert.TestingT) {
		pods = s.pods(labels)
		assert.Equal(c, [2]int{count, count}, [2]int{len(pods), countReady(pods)}, "pods, and ready ones, with %v", labels)
	})
	return pods
}

// awaitServing waits until an object's Ready condition holds for its present spec.
func (s *sandbox) awaitServing(obj *unstructured.Unstructured) {
	s.Helper()
	s.eventually(func(c assert.TestingT) {
		conditions, _, _ := unstructured.NestedSlice(stored(s, obj).Object, "status", "conditions")
		assert.True(c, slices.ContainsFunc(conditions, func(condition any) bool {
			return condition.(map[string]any)["type"] == "Ready" && condition.(map[string]any)["status"] == "True"
		}), "%v", conditions)
	})
}

func (s *sandbox) revisions() []string {
	var list knative.RevisionList
	assert.NoError(s, kube.List(s.Context(), &list, client.InNamespace(s.namespace)))
	var names []string
	for _, revision := range list.Items {
		names = append(names, revision.Name)
	}
	return names
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func countReady(pods []corev1.Pod) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !isReady(&pod) }))
}

// perNode counts the bound pods on each node, by the node's short name, and the others under "".
func (s *sandbox) perNode(pods []corev1.Pod) map[string]int {
	counts := map[string]int{}
	for _, pod := range pods {
		counts[strings.TrimPrefix(pod.Spec.NodeName, s.pool+"-")]++
	}
	return counts
}

func example(name string) string { return filepath.Join(os.Getenv("BERTH_E2E_BIN"), "examples", name) }

// file saves an object for an example program to read.
func (s *sandbox) file(obj any) string {
	path := filepath.Join(s.TempDir(), "file.yaml")
	require.NoError(s, os.WriteFile(path, must(yaml.Marshal(obj)), 0o600))
	return path
}
