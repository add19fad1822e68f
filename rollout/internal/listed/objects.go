// Package listed sorts the objects that a host or the driver has listed, and reads their status.
package listed

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/sorted"
)

// Objects is what has been listed for one namespace.
type Objects struct {
	*check.Report
	Namespace string
	// Rules are those by which the API server admits a pod.
	Rules admit.Rules

	docs map[object.Kind]map[string]*object.Doc
	// listed has the kinds of which a list or an object has come.
	listed map[object.Kind]bool
	pods   []*corev1.Pod
	// stuck are the pods that have been set aside.
	stuck []*corev1.Pod
	// podLevel has the pod-level resources of those pods that have any, by name.
	podLevel map[string]*corev1.ResourceRequirements
	// nodes and foreignPods are kept only if withNodes.
	withNodes   bool
	nodes       []*corev1.Node
	foreignPods []podcost.Pod
	podLists    int
}

// Sort reads the lists for a service, whose report learns of any problem in them, then or later.
func Sort(service *object.Doc, lists []runtime.Object, withNodes bool) *Objects {
	o := &Objects{Report: service.Report, Namespace: service.Namespace(), docs: map[object.Kind]map[string]*object.Doc{}, listed: map[object.Kind]bool{}, withNodes: withNodes}
	unfinished := map[string]*field.Error{}
	for i, list := range lists {
		path, items := o.PathOf("observed").Index(i), []runtime.Object{list}
		if !object.IsNil(list) && meta.IsListType(list) {
			var err error
			if items, err = meta.ExtractList(list); err != nil {
				o.Fail(decode.Problem(path, err))
			}
			if notePage(unfinished, list, path) {
				o.noteList(list)
			}
		}
		for _, item := range items {
			o.add(item, path)
		}
	}
	for _, name := range sorted.Keys(unfinished) {
		o.Fail(unfinished[name])
	}
	// Lists that overlap must not count a pod twice. The earlier list is the one that is in order with the specs.
	slices.SortStableFunc(o.pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	o.pods = slices.CompactFunc(o.pods, func(a, b *corev1.Pod) bool { return a.Name != "" && a.Name == b.Name })
	o.Rules = admit.Rules{
		Quotas: typed[corev1.ResourceQuota](o, Quota), LimitRanges: typed[corev1.LimitRange](o, LimitRange),
		PriorityClasses: typed[schedulingv1.PriorityClass](o, admit.PriorityClass), RuntimeClasses: typed[nodev1.RuntimeClass](o, admit.RuntimeClass),
	}
	return o
}

// typed returns all objects of a kind, or nil if it was not read.
func typed[T any](o *Objects, kind object.Kind) (all []T) {
	if o.listed[kind] {
		all = []T{}
	}
	for _, doc := range o.Labelled(kind, nil) {
		all = append(all, object.Get[T](doc.Field()))
	}
	return all
}

func (o *Objects) noteList(list runtime.Object) {
	for _, kind := range kinds {
		o.listed[kind] = o.listed[kind] || kind.List().Has(list)
	}
	if Pod.List().Has(list) {
		o.podLists++
	}
}

// notePage keeps the lists whose last page has not come. The pages of a list share its version. It reports whether this page is a last one.
func notePage(unfinished map[string]*field.Error, list runtime.Object, path *field.Path) bool {
	page, err := meta.ListAccessor(list)
	if err != nil {
		return true
	}
	name := strings.TrimSpace(fmt.Sprintf("%s %T", list.GetObjectKind().GroupVersionKind().Kind, list))
	if key := name + page.GetResourceVersion(); !object.HasNextPage(page) {
		delete(unfinished, key)
	} else {
		unfinished[key] = field.Forbidden(path.Child("metadata", "continue"), "the "+strings.Fields(name)[0]+" is one page of several; list it without a limit, or pass all its pages in order")
	}
	return !object.HasNextPage(page)
}

func (o *Objects) add(obj runtime.Object, path *field.Path) {
	if object.IsNil(obj) {
		return
	}
	if slim, isSlim := obj.(podcost.Pod); isSlim {
		o.addPod(slim)
		return
	}
	named, isNamed := obj.(metav1.Object)
	isForeign := isNamed && named.GetNamespace() != o.Namespace
	at := slices.IndexFunc(kinds, func(kind object.Kind) bool { return kind.Has(obj) })
	if at < 0 {
		if !isForeign {
			o.Fail(field.Invalid(path.Child("kind"), fmt.Sprintf("%T %s", obj, obj.GetObjectKind().GroupVersionKind().Kind), "is nothing that Reads asks for"))
		}
		return
	}
	switch kind := kinds[at]; {
	case kind == Pod && (!isForeign || o.withNodes):
		o.addPod(object.Pod(object.Open(o.Report, obj, kind, path)))
	case kind == Node && o.withNodes:
		o.listed[kind] = true
		node := object.Get[corev1.Node](object.Open(o.Report, obj, kind, path).Field())
		o.nodes = append(o.nodes, &node)
	case kind != Node && (!isForeign || IsClusterScoped(kind)):
		if kind != Quota {
			path = o.PathOf("observed").Key(kind.Name)
		}
		doc, docs := object.Open(o.Report, obj, kind, path), o.docs[kind]
		slab.Put(&docs, doc.Name(), doc)
		o.listed[kind], o.docs[kind] = true, docs
	}
}

func (o *Objects) addPod(pod podcost.Pod) {
	if pod.Namespace != o.Namespace {
		o.foreignPods = append(o.foreignPods, pod)
		return
	}
	o.pods = append(o.pods, pod.Pod)
	if pod.PodLevel != nil {
		slab.Put(&o.podLevel, pod.Name, pod.PodLevel)
	}
}

// Full returns a pod of the namespace with its pod-level resources.
func (o *Objects) Full(pod *corev1.Pod) podcost.Pod {
	return podcost.Pod{Pod: pod, PodLevel: o.podLevel[pod.Name]}
}

// AllFull is Full for several.
func (o *Objects) AllFull(pods []*corev1.Pod) (full []podcost.Pod) {
	for _, pod := range pods {
		full = append(full, o.Full(pod))
	}
	return full
}

// CostOf returns what a quota charges for a pod of the namespace.
func (o *Objects) CostOf(pod *corev1.Pod) corev1.ResourceList { return o.Full(pod).FullSpec().Cost() }

// Has reports whether a kind was read, even if it has no object.
func (o *Objects) Has(kind object.Kind) bool { return o.listed[kind] }

// Named returns an object, or nil.
func (o *Objects) Named(kind object.Kind, name string) *object.Doc { return o.docs[kind][name] }

// Pods returns all those of the namespace, finished or not, but for the stuck ones.
func (o *Objects) Pods() []*corev1.Pod { return o.pods }

// SetStuckAside takes the pods that terminate without end out of the others, so that nothing waits for them. Their node is
// down, or their grace period has run out. The nodes may be nil, and the time zero.
func (o *Objects) SetStuckAside(nodes *snapshot.Snapshot, now time.Time) {
	const slack = 30 * time.Second
	o.pods = slices.DeleteFunc(o.pods, func(pod *corev1.Pod) bool {
		if !IsExiting(pod) || podcost.Finished(pod) {
			return false
		}
		isStuck := now.After(pod.DeletionTimestamp.Add(slack)) || nodes != nil && nodes.IsDown(pod.Spec.NodeName)
		if isStuck {
			o.stuck = append(o.stuck, pod)
		}
		return isStuck
	})
}

// Stuck returns those of the pods that have been set aside for which the function holds.
func (o *Objects) Stuck(matches func(*corev1.Pod) bool) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(o.stuck), func(pod *corev1.Pod) bool { return !matches(pod) })
}

// Labelled returns the objects of a kind that have all the labels, in the order of their names.
func (o *Objects) Labelled(kind object.Kind, selector labels.ValidatedSetSelector) (docs []*object.Doc) {
	for _, name := range sorted.Keys(o.docs[kind]) {
		if doc := o.docs[kind][name]; selector.Matches(labels.Set(object.Get[map[string]string](doc.Labels()))) {
			docs = append(docs, doc)
		}
	}
	return docs
}

// PodsWith returns the pods that have all the labels and hold resources.
func (o *Objects) PodsWith(selector labels.ValidatedSetSelector) (pods []*corev1.Pod) {
	for _, pod := range o.pods {
		if selector.Matches(labels.Set(pod.Labels)) && !podcost.Finished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Snapshot returns the room on the nodes, or nil unless they and the pods of all namespaces have come.
func (o *Objects) Snapshot() *snapshot.Snapshot {
	hasAllPods := o.podLists > 1 || len(o.foreignPods) > 0
	if !o.listed[Node] || !hasAllPods {
		return nil
	}
	path := o.PathOf("observed")
	if len(o.nodes) > gang.MaxNodes {
		o.Fail(field.TooMany(path.Key(Node.Name), len(o.nodes), gang.MaxNodes))
		return nil
	}
	room, _ := snapshot.New(nil, nil, nil, nil) // An empty one has no problem.
	room, ofNodes := room.WithNodes(o.nodes, path.Child("nodes"))
	room, ofPods := room.WithPods(slices.Concat(o.AllFull(o.pods), o.foreignPods), path.Child("pods"))
	o.Fail(append(ofNodes, ofPods...)...)
	return &room
}

// Completed returns a snapshot with the storage and the namespaces that have been listed, in place of its own.
func (o *Objects) Completed(room snapshot.Snapshot) *snapshot.Snapshot {
	for _, kind := range volume.Kinds {
		if o.listed[kind] {
			room.Storage = room.Storage.With(volume.Change{Kind: kind, Docs: o.Labelled(kind, nil), Replaces: true})
		}
	}
	room.Namespaces = maps.Clone(room.Namespaces)
	for name, doc := range o.docs[Namespace] {
		slab.Put(&room.Namespaces, name, doc.Labels().Strings())
	}
	return &room
}
