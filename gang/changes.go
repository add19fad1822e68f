package gang

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
)

var (
	nodeKind, podKind             = object.CoreKind("Node"), object.CoreKind("Pod")
	limitRangeKind, namespaceKind = object.CoreKind("LimitRange"), object.CoreKind("Namespace")
	quotaKind                     = object.CoreKind("ResourceQuota")
)

// With returns the snapshot with objects added, each in place of any of its kind and name. The old snapshot stays as it was,
// and the two share nearly all their memory, so an informer's handler may call this for every event.
//
// It takes Nodes, Pods and Namespaces; ResourceQuotas, LimitRanges, RuntimeClasses and PriorityClasses; and PersistentVolumeClaims, PersistentVolumes,
// StorageClasses and CSIDrivers. They come typed or unstructured, or as whole lists, and it passes over other kinds.
// Once it has been given one object of any but the first three kinds, or an empty list, it takes it that it has all of that kind.
//
// It also takes workloads with groups. One that is pinned has a claim: the room for those of its pods that have no node yet
// counts as taken, until all have one. A workload that has ended, or that a person has suspended, has none.
func (s Snapshot) With(objects ...runtime.Object) (Snapshot, error) {
	b, err := s.sortOut(objects, false)
	if err != nil {
		return Snapshot{}, err
	}
	room := b.applyTo(*s.room())
	var ofNodes, ofPods field.ErrorList
	if len(b.nodes) > MaxNodes {
		return Snapshot{}, check.Error(field.TooMany(field.NewPath("nodes"), len(b.nodes), MaxNodes))
	} else if len(b.nodes) > 0 {
		room, ofNodes = room.WithNodes(b.nodes, field.NewPath("nodes"))
	}
	if room.Len() > MaxNodes {
		ofNodes = append(ofNodes, field.TooMany(field.NewPath("nodes"), room.Len(), MaxNodes))
	}
	if len(b.pods) > 0 {
		room, ofPods = room.WithPods(b.pods, field.NewPath("pods"))
	}
	mayMeetClaim := func(pod podcost.Pod) bool {
		return pod.Spec.NodeName != "" && room.HasClaimOf(pod.Namespace, pod.Labels)
	}
	if len(b.claims) > 0 || slices.ContainsFunc(b.pods, mayMeetClaim) {
		room = room.WithoutMetClaims()
	}
	return check.Built(Snapshot(room), slices.Concat(b.Problems, ofNodes, ofPods))
}

// Without returns the snapshot without the objects of these kinds and names, as [Snapshot.With] takes them.
func (s Snapshot) Without(objects ...runtime.Object) (Snapshot, error) {
	b, err := s.sortOut(objects, true)
	if err != nil {
		return Snapshot{}, err
	}
	nodes, pods := map[string]bool{}, make([]types.NamespacedName, len(b.pods))
	for _, node := range b.nodes {
		nodes[node.Name] = true
	}
	for i, pod := range b.pods {
		pods[i] = types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
	}
	room := b.applyTo(s.room().WithoutPods(pods))
	if len(nodes) > 0 {
		room = room.WithoutNodes(nodes)
	}
	return Snapshot(room), nil
}

// ExtendedResourceToleration says whether the API server runs that admission plugin, as GKE's and EKS's do. It lets
// a pod that asks for nvidia.com/gpu tolerate the taint of that name. Until it is told, a snapshot is not certain where this matters.
func (s Snapshot) ExtendedResourceToleration(on bool) Snapshot {
	return Snapshot(s.room().ToleratingDevices(on))
}

// batch is the objects of one change, by kind. Its rules are the snapshot's, changed already.
type batch struct {
	check.Report
	removing bool
	nodes    []*corev1.Node
	pods     []podcost.Pod
	rules    admit.Rules
	// storage has an entry for each kind of which an object or a list has come.
	storage    map[object.Kind][]*object.Doc
	namespaces []*object.Doc
	// workloads are those whose claims end, or give way to the new ones.
	workloads map[snapshot.WorkloadName]bool
	claims    []*snapshot.Claim
}

// applyTo changes all but the nodes and the pods.
func (b *batch) applyTo(room snapshot.Snapshot) snapshot.Snapshot {
	room = room.WithRules(b.rules)
	if len(b.workloads) > 0 {
		room = room.WithClaims(b.workloads, b.claims...)
	}
	for kind, docs := range b.storage {
		room.Storage = room.Storage.With(volume.Change{Kind: kind, Docs: docs, Removes: b.removing})
	}
	return room.WithNamespaces(b.namespaces, b.removing)
}

func (s *Snapshot) sortOut(objects []runtime.Object, removing bool) (*batch, error) {
	if s.room().Keys() == nil {
		return nil, errNoSnapshot()
	}
	b := &batch{removing: removing, rules: s.room().Admission().Rules}
	for i, obj := range objects {
		b.add(obj, func() *field.Path { return field.NewPath("objects").Index(i) })
	}
	return b, b.Err()
}

func errNoSnapshot() error {
	return check.Error(field.Required(field.NewPath("snapshot"), "must come from NewSnapshot"))
}

func (b *batch) add(obj runtime.Object, path func() *field.Path) {
	open := func(kind object.Kind) *object.Doc { return object.Open(&b.Report, obj, kind, path()) }
	node, isNode := obj.(*corev1.Node)
	pod, isPod := obj.(*corev1.Pod)
	slim, isSlim := obj.(podcost.Pod) // The driver's caches hold these.
	switch {
	case object.IsNil(obj):
		b.Fail(field.Required(path(), "the object is nil"))
	case isNode:
		b.nodes = append(b.nodes, node)
	case isPod:
		b.pods = append(b.pods, podcost.PodOf(pod))
	case isSlim:
		b.pods = append(b.pods, slim)
	case nodeKind.Has(obj):
		b.nodes = append(b.nodes, ptr.To(object.Get[corev1.Node](open(nodeKind).Field())))
	case podKind.Has(obj):
		b.pods = append(b.pods, object.Pod(open(podKind)))
	case limitRangeKind.Has(obj):
		change(&b.rules.LimitRanges, open(limitRangeKind), b.removing)
	case quotaKind.Has(obj):
		change(&b.rules.Quotas, open(quotaKind), b.removing)
	case admit.RuntimeClass.Has(obj):
		change(&b.rules.RuntimeClasses, open(admit.RuntimeClass), b.removing)
	case admit.PriorityClass.Has(obj):
		change(&b.rules.PriorityClasses, open(admit.PriorityClass), b.removing)
	case namespaceKind.Has(obj):
		b.namespaces = append(b.namespaces, open(namespaceKind))
	case object.Kind{APIVersion: "v1", Name: "Status", GoPackage: "meta/v1"}.Has(obj):
		b.Forbid(path(), "the objects are incomplete: this is the API server's answer to a call that failed")
	case meta.IsListType(obj):
		b.addList(obj, path())
	default:
		for _, kind := range volume.Kinds {
			if kind.Has(obj) {
				slab.Put(&b.storage, kind, append(b.storage[kind], open(kind)))
			}
		}
		for _, kind := range workload.Grouped {
			if kind.Has(obj) {
				b.addWorkload(kind, obj)
			}
		}
	}
}

// addWorkload finds no fault with one: it is a stranger's, and what cannot be read has no pin of ours.
func (b *batch) addWorkload(kind *workload.Kind, obj runtime.Object) {
	name := nameOf(object.Open(new(check.Report), obj, kind.Kind, nil))
	if b.workloads[name] {
		b.claims = slices.DeleteFunc(b.claims, func(c *snapshot.Claim) bool { return c.Name == name })
	}
	slab.Put(&b.workloads, name, name.Name != "")
	if b.removing {
		return
	}
	if claim := claimOf(obj); claim != nil {
		b.claims = append(b.claims, claim)
	}
}

func (b *batch) addList(list runtime.Object, path *field.Path) {
	if page, err := meta.ListAccessor(list); err == nil && object.HasNextPage(page) {
		b.Forbid(path.Child("metadata", "continue"), "the list is incomplete: it is one page of several")
		return
	}
	know(&b.rules.LimitRanges, limitRangeKind, list)
	know(&b.rules.RuntimeClasses, admit.RuntimeClass, list)
	know(&b.rules.PriorityClasses, admit.PriorityClass, list)
	for _, kind := range volume.Kinds {
		if kind.List().Has(list) {
			slab.Put(&b.storage, kind, b.storage[kind])
		}
	}
	index := -1
	if err := meta.EachListItem(list, func(item runtime.Object) error {
		index++
		b.add(item, func() *field.Path { return path.Child("items").Index(index) })
		return nil
	}); err != nil {
		b.Fail(decode.Problem(path.Child("items"), err))
	}
}

// know makes an unread list an empty one.
func know[T any](known *[]T, kind object.Kind, list runtime.Object) {
	if *known == nil && kind.List().Has(list) {
		*known = []T{}
	}
}

// change replaces a list by one with the object in its place by name, or without it.
func change[T any, P interface {
	*T
	metav1.Object
	DeepCopy() *T
}](list *[]T, doc *object.Doc, removing bool) {
	item := object.Get[T](doc.Field())
	at, found := slices.BinarySearchFunc(*list, doc.Namespace()+"/"+doc.Name(), func(known T, name string) int {
		return strings.Compare(P(&known).GetNamespace()+"/"+P(&known).GetName(), name)
	})
	*list = slices.Clone(*list)
	if found {
		*list = slices.Delete(*list, at, at+1)
	}
	if !removing {
		*list = slices.Insert(*list, at, *P(&item).DeepCopy())
	}
}
