// Package rollouttest is a cluster in memory, for testing rollouts without one.
//
// It answers [rollout.Read]s and takes [berth.Write]s, directly or over HTTP. As the API server and the
// webhooks do, it fills in defaults, drops zero values and unknown fields, respells
// quantities, and refuses stale writes. With each [Cluster.Tick] it plays Knative,
// KServe, the controllers of Deployments, StatefulSets and LeaderWorkerSets, the autoscalers, the quota, the scheduler and the kubelets.
// [Cluster.Crash], [Cluster.LoseNode], [Cluster.ApplyAs] and [Cluster.FailCalls] make trouble.
//
// Without a Load, autoscalers rest at their minimum. No progress deadline passes. ServingRuntimes and resource claims can be
// listed, but reach no pod. No volume is made or attached: apply claims that are bound, with their volumes. Its scheduler and its admission
// count what Berth counts, and it never preempts. The fields of a pod spec are those of the linked k8s.io/api.
package rollouttest

import (
	"cmp"
	"encoding/json"
	"errors"
	"math/rand"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// Options is how a cluster behaves. The zero value has no delays.
type Options struct {
	// Delay is how many ticks a controller takes, on average, to act on an object.
	Delay int
	// Seed chooses the delays. The same seed and calls give the same history.
	Seed int64
	// Ready says whether a pod's containers are healthy, and is asked at each tick. Nil means that all are.
	// It must neither change the pod nor call the cluster.
	Ready func(*corev1.Pod) bool
	// Load is how many pods the requests to a service ask for, or to a KServe component under the name
	// SERVICE-COMPONENT. Knative's revisions share them by their traffic. Nil means none. It must not call the cluster.
	Load func(service string) int
	// Now is the cluster's clock, such as time.Now. Without one, objects have no times, and no grace period runs out.
	Now func() time.Time
}

// Cluster holds every kind that can be rolled out, what their controllers make, and all
// else that a rollout reads. Without a Node, all pods have room. It is safe for concurrent use.
type Cluster struct {
	lock    sync.Mutex
	options Options
	random  *rand.Rand
	store
	// configurations stands for the objects of that name, by the uid of a Knative Service.
	configurations map[string]configuration
	// templates stands for the StatefulSets' ControllerRevisions, by name.
	templates map[string]*corev1.PodTemplateSpec
	leaders   map[types.UID]*leaders
	// counts has each Deployment's replicas as its controller last saw them.
	counts map[types.UID]int32
	// applied has the pods that a test has made, until a controller takes them on.
	applied map[types.UID]bool

	crashes   func(*corev1.Pod) bool
	lostNodes map[string]bool
	failure   atomic.Pointer[func(Call) error]
	// failureChanges is closed, and replaced, at each call of FailCalls.
	failureChanges chan struct{}
}

// New returns an empty cluster.
func New(options Options) *Cluster {
	return &Cluster{
		options: options, random: rand.New(rand.NewSource(options.Seed)), store: store{objects: map[*kind][]metav1.Object{}, plain: map[metav1.Object]map[string]any{}, removed: map[*kind][]removal{}},
		configurations: map[string]configuration{}, templates: map[string]*corev1.PodTemplateSpec{}, leaders: map[types.UID]*leaders{},
		counts: map[types.UID]int32{}, applied: map[types.UID]bool{}, lostNodes: map[string]bool{}, failureChanges: make(chan struct{}),
	}
}

// now is zero without a clock. Like the API server it keeps whole seconds.
func (c *Cluster) now() metav1.Time {
	if c.options.Now == nil {
		return metav1.Time{}
	}
	return metav1.NewTime(c.options.Now().UTC().Truncate(time.Second))
}

// timestamp is nil without a clock.
func (c *Cluster) timestamp() *metav1.Time {
	if c.options.Now == nil {
		return nil
	}
	return ptr.To(c.now())
}

// Apply creates objects, or replaces them whole. They may be typed or unstructured. A new one
// keeps its status, so that a test can start from what a real cluster had. It stops at the first error.
func (c *Cluster) Apply(objects ...runtime.Object) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	for _, obj := range objects {
		k, next, err := decodeAny(obj)
		if err != nil {
			return err
		}
		old := c.get(k, next.GetNamespace(), next.GetName())
		if old != nil {
			next.SetFinalizers(old.GetFinalizers())
			err = c.save(writer{name: "test"}, k, old, next)
		} else {
			err = c.create(k, next)
		}
		if err != nil {
			return err
		}
		if k == pods && old == nil {
			c.applied[next.GetUID()] = true
		}
	}
	return nil
}

func decodeAny(obj runtime.Object) (*kind, metav1.Object, error) {
	k, err := kindWhere(func(k *kind) bool { return !object.IsNil(obj) && k.Has(obj) }, object.KindName(obj))
	if err != nil {
		return nil, nil, err
	}
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, nil, err
	}
	decoded, err := k.decode(data)
	return k, decoded, err
}

// List answers reads in a namespace, with one *unstructured.UnstructuredList for each.
func (c *Cluster) List(namespace string, reads ...rollout.Read) ([]runtime.Object, error) {
	for _, read := range reads {
		if err := c.failureOf(Call{Verb: "list", Resource: read.Resource, Namespace: read.In(namespace)}); err != nil {
			return nil, err
		}
	}
	return c.list(namespace, reads...)
}

func (c *Cluster) list(namespace string, reads ...rollout.Read) ([]runtime.Object, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	var lists []runtime.Object
	for _, read := range reads {
		k, selects, err := selectorOf(namespace, read)
		if err != nil {
			return nil, err
		}
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": k.APIVersion, "kind": k.Name + "List"}}
		list.SetResourceVersion(strconv.Itoa(c.version))
		for _, obj := range c.objects[k] {
			if selects(obj) {
				list.Items = append(list.Items, unstructured.Unstructured{Object: runtime.DeepCopyJSON(c.content(k, obj))})
			}
		}
		lists = append(lists, list)
	}
	return lists, nil
}

func selectorOf(namespace string, read rollout.Read) (*kind, func(metav1.Object) bool, error) {
	k, err := kindAt(read.Resource)
	byLabels, labelErr := labels.Parse(read.Options.LabelSelector)
	byFields, fieldErr := fields.ParseSelector(read.Options.FieldSelector)
	return k, func(obj metav1.Object) bool {
		return (read.ClusterWide || k == nodes || obj.GetNamespace() == namespace) && byLabels.Matches(labels.Set(obj.GetLabels())) && byFields.Matches(fieldsOf(obj))
	}, errors.Join(err, labelErr, fieldErr)
}

func fieldsOf(obj metav1.Object) fields.Set {
	set := fields.Set{"metadata.name": obj.GetName()}
	switch obj := obj.(type) {
	case *corev1.Pod:
		set["status.phase"] = string(obj.Status.Phase)
	case *corev1.Event:
		set["reason"] = obj.Reason
	}
	return set
}

// Write carries out a write. Its errors are those of the API server, so that [berth.Write.Stale] knows them.
func (c *Cluster) Write(write berth.Write) error { return c.WriteAs("host", write) }

// WriteAs is Write under a name, which managedFields list with what it changes.
func (c *Cluster) WriteAs(manager string, write berth.Write) error {
	if err := c.failureOf(Call{Verb: verbs[write.Method], Resource: write.Resource, Namespace: write.Namespace, Name: write.Name}); err != nil {
		return err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	if write.Resource == workload.Configuration.Resource() {
		return c.rewind(write)
	}
	k, old, err := c.subjectOf(write)
	if err != nil {
		return err
	} else if write.Method == http.MethodDelete {
		return c.deleteAsAsked(k, old, write.Body)
	}
	next, _, err := c.outcomeOf(write, k, old)
	if err != nil {
		return err
	}
	return c.save(writer{name: manager}, k, old, next)
}

// save stores a writer's object. old is nil at its creation.
func (c *Cluster) save(w writer, k *kind, old, next metav1.Object) error {
	if slices.Contains(workloads, k) {
		c.noteManager(w, k, old, next)
	}
	if old == nil {
		return c.create(k, next)
	}
	return c.update(k, old, next)
}

// DryRun returns what the cluster would store, or the API server's error. Of a container it refuses the fields that the linked k8s.io/api lacks.
func (c *Cluster) DryRun(dryRun rollout.DryRun) (runtime.Object, error) {
	if err := c.failureOf(Call{Verb: verbs[dryRun.Method], Resource: dryRun.Resource, Namespace: dryRun.Namespace, Name: dryRun.Name, DryRun: true}); err != nil {
		return nil, err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	write := berth.Write{Method: dryRun.Method, Resource: dryRun.Resource, Namespace: dryRun.Namespace, Name: dryRun.Name, Body: dryRun.Body}
	k, old, err := c.subjectOf(write)
	// The webhooks come before the store finds that a name is taken.
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	next, data, refusal := c.outcomeOf(write, k, old)
	if refusal == nil {
		refusal = cmp.Or(k.unknownFieldIn(data), c.admit(next, old))
	}
	if err = cmp.Or(refusal, err); err != nil {
		return nil, err
	}
	defer delete(c.plain, next)
	return &unstructured.Unstructured{Object: c.content(k, next)}, nil
}

// subjectOf returns the object that a write changes, which is nil for a creation.
func (c *Cluster) subjectOf(write berth.Write) (*kind, metav1.Object, error) {
	k, err := kindAt(write.Resource)
	if err != nil {
		return nil, nil, err
	}
	switch old := c.get(k, write.Namespace, write.Name); {
	case write.Method == http.MethodPost && old != nil:
		return k, nil, apierrors.NewAlreadyExists(write.Resource.GroupResource(), write.Name)
	case write.Method == http.MethodPost:
		return k, nil, nil
	case old == nil:
		return k, nil, apierrors.NewNotFound(write.Resource.GroupResource(), write.Name)
	case write.Method != http.MethodPatch && write.Method != http.MethodDelete:
		return k, nil, apierrors.NewMethodNotSupported(write.Resource.GroupResource(), write.Method)
	default:
		return k, old, nil
	}
}

// outcomeOf returns the object that a creation or a patch asks for, and its JSON.
func (c *Cluster) outcomeOf(write berth.Write, k *kind, old metav1.Object) (next metav1.Object, data []byte, err error) {
	data = write.Body
	if old != nil {
		current, _ := json.Marshal(c.content(k, old)) // It is plain data.
		if data, err = jsonpatch.MergePatch(current, data); err != nil {
			return nil, nil, apierrors.NewBadRequest(err.Error())
		}
	}
	if next, err = k.decode(data); err != nil {
		return nil, nil, err
	}
	next.SetNamespace(write.Namespace)
	return next, data, nil
}

func (c *Cluster) deleteAsAsked(k *kind, obj metav1.Object, body []byte) error {
	var options metav1.DeleteOptions
	if err := json.Unmarshal(body, &options); err != nil && len(body) > 0 {
		return apierrors.NewBadRequest(err.Error())
	}
	if p := options.Preconditions; p != nil && (p.UID != nil && *p.UID != obj.GetUID() || p.ResourceVersion != nil && *p.ResourceVersion != obj.GetResourceVersion()) {
		return k.conflict(obj)
	}
	if policy := options.PropagationPolicy; policy != nil && *policy == metav1.DeletePropagationForeground && obj.GetDeletionTimestamp() == nil {
		obj.SetFinalizers(append(obj.GetFinalizers(), metav1.FinalizerDeleteDependents))
	}
	c.delete(k, obj)
	return nil
}

// Tick lets each controller look at each of its objects once, unless it is delayed.
func (c *Cluster) Tick() {
	c.lock.Lock()
	defer c.lock.Unlock()
	reconcile(c, inferenceServices, c.runKServe)
	reconcile(c, services, c.runConfiguration)
	reconcile(c, revisions, c.runRevision)
	reconcile(c, podScalers, c.runAutoscaler)
	reconcile(c, deployments, c.runDeployment)
	reconcile(c, statefulSets, c.runStatefulSet)
	reconcile(c, leaderWorkerSets, c.runLeaderWorkerSet)
	reconcile(c, pods, c.runPod)
	reconcile(c, services, c.runRoute)
	reconcile(c, quotas, c.runQuota)
	reconcile(c, httpRoutes, c.acceptRoute)
	for _, k := range []*kind{inferenceServices, services, revisions, autoscalers, deployments, replicaSets, statefulSets, leaderWorkerSets, pods, leases} {
		reconcile(c, k, func(obj metav1.Object) { c.collect(k, obj) })
	}
}

func reconcile[T any](c *Cluster, k *kind, run func(T)) {
	for _, obj := range all[T](c, k) {
		if c.random.Intn(1+max(c.options.Delay, 0)) == 0 {
			run(obj)
		}
	}
}

func kindAt(resource schema.GroupVersionResource) (*kind, error) {
	return kindWhere(func(k *kind) bool { return k.Resource() == resource }, resource.String())
}

func kindWhere(matches func(*kind) bool, what string) (*kind, error) {
	for _, k := range kinds {
		if matches(k) {
			return k, nil
		}
	}
	return nil, apierrors.NewBadRequest(what + " is of no kind that this cluster has")
}
