package rollouttest

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	sigsjson "sigs.k8s.io/json"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/listed"
)

// kind is a kind with the Go type that holds it here. Passing through that type is what drops and respells.
type kind struct {
	object.Kind
	goType reflect.Type
}

var (
	services          = &kind{workload.KnativeService.Kind, reflect.TypeFor[service]()}
	inferenceServices = &kind{workload.InferenceService.Kind, reflect.TypeFor[inferenceService]()}
	revisions         = &kind{workload.Revision, reflect.TypeFor[revision]()}
	autoscalers       = &kind{workload.PodAutoscaler, reflect.TypeFor[metav1.PartialObjectMetadata]()}
	deployments       = &kind{workload.Deployment.Kind, reflect.TypeFor[appsv1.Deployment]()}
	replicaSets       = &kind{object.Kind{APIVersion: "apps/v1", Name: "ReplicaSet", GoPackage: "api/apps/v1"}, reflect.TypeFor[appsv1.ReplicaSet]()}
	statefulSets      = &kind{workload.StatefulSet.Kind, reflect.TypeFor[appsv1.StatefulSet]()}
	leaderWorkerSets  = &kind{workload.LeaderWorkerSet.Kind, reflect.TypeFor[leaderWorkerSet]()}
	podScalers        = &kind{listed.Autoscaler, reflect.TypeFor[autoscalingv2.HorizontalPodAutoscaler]()}
	pods              = &kind{object.CoreKind("Pod"), reflect.TypeFor[corev1.Pod]()}
	quotas            = &kind{object.CoreKind("ResourceQuota"), reflect.TypeFor[corev1.ResourceQuota]()}
	nodes             = &kind{object.CoreKind("Node"), reflect.TypeFor[corev1.Node]()}
	limitRanges       = &kind{object.CoreKind("LimitRange"), reflect.TypeFor[corev1.LimitRange]()}
	priorityClasses   = &kind{admit.PriorityClass, reflect.TypeFor[schedulingv1.PriorityClass]()}
	runtimeClasses    = &kind{admit.RuntimeClass, reflect.TypeFor[nodev1.RuntimeClass]()}
	namespaces        = inertKind(listed.Namespace)
	storageKinds      = []*kind{
		{volume.Claim, reflect.TypeFor[corev1.PersistentVolumeClaim]()},
		{volume.PersistentVolume, reflect.TypeFor[corev1.PersistentVolume]()},
		{volume.Class, reflect.TypeFor[storagev1.StorageClass]()},
		{volume.Driver, reflect.TypeFor[storagev1.CSIDriver]()},
	}
	leases     = inertKind(workload.Lease)
	httpRoutes = &kind{workload.HTTPRoute, reflect.TypeFor[httpRoute]()}

	workloads   = []*kind{services, inferenceServices, deployments, statefulSets, leaderWorkerSets}
	clusterWide = append([]*kind{nodes, priorityClasses, runtimeClasses, namespaces, inertKind(workload.ClusterServingRuntime), inertKind(listed.DeviceClass)}, storageKinds[1:]...)
	kinds       = append([]*kind{
		services, inferenceServices, revisions, autoscalers, deployments, replicaSets, statefulSets, leaderWorkerSets, podScalers,
		pods, quotas, limitRanges, inertKind(workload.ServingRuntime), inertKind(admit.ResourceClaim),
		inertKind(admit.ResourceClaimTemplate), storageKinds[0], {object.CoreKind("Event"), reflect.TypeFor[corev1.Event]()},
		{object.CoreKind("ConfigMap"), reflect.TypeFor[corev1.ConfigMap]()}, leases, httpRoutes, inertKind(workload.VirtualService),
		inertKind(object.Kind{APIVersion: "policy/v1", Name: "PodDisruptionBudget", GoPackage: "api/policy/v1"}),
		inertKind(workload.Job.Kind), inertKind(workload.JobSet.Kind), inertKind(workload.MPIJob.Kind), inertKind(workload.PyTorchJob.Kind),
	}, clusterWide...)
)

// inert is an object that can be listed, and that nothing here acts on.
type inert struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]any `json:"spec"`
}

func inertKind(k object.Kind) *kind { return &kind{k, reflect.TypeFor[inert]()} }

func (k *kind) decode(data []byte) (metav1.Object, error) {
	obj := reflect.New(k.goType).Interface().(metav1.Object)
	if err := utiljson.Unmarshal(data, obj); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if obj.GetName() == "" {
		return nil, apierrors.NewBadRequest("metadata.name is required")
	}
	if !slices.Contains(clusterWide, k) {
		obj.SetNamespace(cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault))
	}
	return obj, nil
}

// unknownFieldIn is strict field validation, within the containers. Elsewhere the types here have too few of the real fields for it.
func (k *kind) unknownFieldIn(data []byte) error {
	problems, _ := sigsjson.UnmarshalStrict(data, reflect.New(k.goType).Interface(), sigsjson.DisallowUnknownFields) // decode has read it.
	for _, problem := range problems {
		if strings.Contains(problem.Error(), "ontainers[") {
			return apierrors.NewBadRequest("strict decoding error: " + problem.Error())
		}
	}
	return nil
}

func (k *kind) conflict(obj metav1.Object) error {
	return apierrors.NewConflict(k.Resource().GroupResource(), obj.GetName(), errors.New("the object has been modified"))
}

// store is the API server's memory. Objects are in the order of their creation.
type store struct {
	objects map[*kind][]metav1.Object
	// plain has the unstructured form of those that have been read since they changed.
	plain   map[metav1.Object]map[string]any
	version int
	// removed and changed are for watches. The channel is closed at the next change.
	removed map[*kind][]removal
	changed chan struct{}
}

type removal struct {
	metav1.Object
	content map[string]any
}

func all[T any](c *Cluster, k *kind) (found []T) {
	for _, obj := range c.objects[k] {
		found = append(found, obj.(T))
	}
	return found
}

func (s *store) get(k *kind, namespace, name string) metav1.Object {
	for _, obj := range s.objects[k] {
		if obj.GetName() == name && obj.GetNamespace() == namespace {
			return obj
		}
	}
	return nil
}

// find returns the object of a name in another's namespace, or the zero T.
func find[T any](c *Cluster, k *kind, beside metav1.Object, name string) T {
	found, _ := c.get(k, beside.GetNamespace(), name).(T)
	return found
}

func (s *store) content(k *kind, obj metav1.Object) map[string]any {
	if s.plain[obj] == nil {
		copied, _ := plain.Copy(obj) // It was JSON before.
		content := copied.(map[string]any)
		content["apiVersion"], content["kind"] = k.APIVersion, k.Name
		s.plain[obj] = plain.WithoutNulls(content).(map[string]any)
	}
	return s.plain[obj]
}

func (s *store) touch(obj metav1.Object) {
	s.version++
	obj.SetResourceVersion(strconv.Itoa(s.version))
	delete(s.plain, obj)
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// set is a controller's write to one field of an object.
func set[T any](c *Cluster, obj metav1.Object, field *T, value T) {
	if !reflect.DeepEqual(*field, value) {
		*field = value
		c.touch(obj)
	}
}

func clone[T any](value T) (copied T) {
	data, _ := json.Marshal(value)
	_ = json.Unmarshal(data, &copied) // It is what Marshal wrote.
	return copied
}

func (c *Cluster) create(k *kind, obj metav1.Object) error {
	if err := c.admit(obj, nil); err != nil {
		return err
	}
	c.touch(obj)
	obj.SetUID(cmp.Or(obj.GetUID(), types.UID("uid-"+obj.GetResourceVersion())))
	obj.SetGeneration(max(obj.GetGeneration(), 1))
	obj.SetCreationTimestamp(cmp.Or(obj.GetCreationTimestamp(), c.now()))
	c.objects[k] = append(c.objects[k], obj)
	return nil
}

func (c *Cluster) update(k *kind, old, next metav1.Object) error {
	if version := next.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
		return k.conflict(old)
	}
	if err := c.admit(next, old); err != nil {
		return err
	}
	stored, incoming := reflect.ValueOf(old).Elem(), reflect.ValueOf(next).Elem()
	next.SetUID(old.GetUID())
	next.SetResourceVersion(old.GetResourceVersion())
	next.SetDeletionTimestamp(old.GetDeletionTimestamp())
	next.SetGeneration(old.GetGeneration())
	next.SetCreationTimestamp(old.GetCreationTimestamp())
	spec := stored.FieldByName("Spec")
	changesSpec := spec.IsValid() && !equality.Semantic.DeepEqual(spec.Interface(), incoming.FieldByName("Spec").Interface())
	if changesSpec || k == deployments && !maps.Equal(old.GetAnnotations(), next.GetAnnotations()) {
		next.SetGeneration(old.GetGeneration() + 1)
	}
	if status := stored.FieldByName("Status"); status.IsValid() && k != nodes {
		incoming.FieldByName("Status").Set(status)
	}
	incoming.FieldByName("TypeMeta").Set(stored.FieldByName("TypeMeta"))
	if !equality.Semantic.DeepEqual(old, next) {
		stored.Set(incoming)
		c.touch(old)
	}
	if old.GetDeletionTimestamp() != nil {
		c.delete(k, old)
	}
	return nil
}

// delete removes an object, or marks it if a finalizer or a kubelet has yet to let it go.
func (c *Cluster) delete(k *kind, obj metav1.Object) {
	if pod, isPod := obj.(*corev1.Pod); len(obj.GetFinalizers()) == 0 && (!isPod || pod.Spec.NodeName == "") {
		c.remove(k, obj)
	} else if obj.GetDeletionTimestamp() == nil {
		obj.SetDeletionTimestamp(c.endOfGrace())
		obj.SetDeletionGracePeriodSeconds(ptr.To[int64](corev1.DefaultTerminationGracePeriodSeconds))
		c.touch(obj)
	}
}

func (c *Cluster) endOfGrace() *metav1.Time {
	if c.options.Now == nil {
		return ptr.To(metav1.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC))
	}
	return &metav1.Time{Time: c.now().Add(corev1.DefaultTerminationGracePeriodSeconds * time.Second)}
}

func (c *Cluster) remove(k *kind, obj metav1.Object) {
	c.objects[k] = slices.DeleteFunc(c.objects[k], func(other metav1.Object) bool { return other == obj })
	c.touch(obj)
	c.removed[k] = append(c.removed[k], removal{obj, c.content(k, obj)})
	delete(c.plain, obj)
}

// ownerOf returns what made an object, which is nil if that is gone, and whether anything did.
func (c *Cluster) ownerOf(k *kind, obj metav1.Object) (owner metav1.Object, owned bool) {
	labels := obj.GetLabels()
	switch revision, inference := labels[workload.RevisionLabel], labels[workload.InferenceServiceLabel]; {
	case c.applied[obj.GetUID()] && revision != "":
		return c.get(deployments, obj.GetNamespace(), workload.DeploymentOf(revision)), true
	case c.applied[obj.GetUID()]:
		return nil, false
	case k == pods || k == replicaSets || k == leases || k == deployments && labels[record.Parked] != "" && c.get(revisions, obj.GetNamespace(), revision) == nil:
		return c.namedOwnerOf(obj)
	case k == revisions:
		return c.get(services, obj.GetNamespace(), labels[workload.ServiceLabel]), true
	case k == autoscalers || k == deployments && revision != "":
		return c.get(revisions, obj.GetNamespace(), revision), true
	case k == services || k == deployments:
		return c.get(inferenceServices, obj.GetNamespace(), inference), inference != ""
	}
	return nil, false
}

// namedOwnerOf is ownerOf for an object that names its owner, or has none.
func (c *Cluster) namedOwnerOf(obj metav1.Object) (owner metav1.Object, owned bool) {
	for _, reference := range obj.GetOwnerReferences() {
		for _, k := range append([]*kind{replicaSets, pods}, workloads...) {
			if candidate := c.get(k, obj.GetNamespace(), reference.Name); candidate != nil && candidate.GetUID() == reference.UID {
				return candidate, true
			}
		}
	}
	return nil, len(obj.GetOwnerReferences()) > 0
}

// collect is the garbage collector.
func (c *Cluster) collect(k *kind, obj metav1.Object) {
	if owner, owned := c.ownerOf(k, obj); owned && (owner == nil || owner.GetDeletionTimestamp() != nil) {
		c.delete(k, obj)
	}
	if !slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents) {
		return
	}
	label := map[*kind]string{inferenceServices: workload.InferenceServiceLabel, services: workload.ServiceLabel, revisions: workload.RevisionLabel}[k]
	if len(c.podsWith(obj, map[string]string{label: obj.GetName()})) == 0 {
		obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == metav1.FinalizerDeleteDependents }))
		c.touch(obj)
		c.delete(k, obj)
	}
}
