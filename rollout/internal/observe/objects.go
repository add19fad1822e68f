package observe

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// objects is what has been listed for one namespace.
type objects struct {
	*check.Report
	namespace string
	docs      map[object.Kind]map[string]*object.Doc
	// listed has the kinds of which a list or an object has come.
	listed map[object.Kind]bool
	rules  admit.Rules
	pods   []*corev1.Pod
	// nodes and foreignPods are kept only if withNodes.
	withNodes   bool
	nodes       []corev1.Node
	foreignPods []*corev1.Pod
	podLists    int
}

// sortOut reads the lists for a service, whose report learns of any problem in them, then or later.
func sortOut(service *object.Doc, lists []runtime.Object, withNodes bool) *objects {
	o := &objects{Report: service.Report, namespace: service.Namespace(), docs: map[object.Kind]map[string]*object.Doc{}, listed: map[object.Kind]bool{}, withNodes: withNodes}
	unfinished := map[string]*field.Error{}
	for i, list := range lists {
		path, items := field.NewPath("observed").Index(i), []runtime.Object{list}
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
	o.rules = admit.Rules{
		Quotas: typed[corev1.ResourceQuota](o, quotaKind), LimitRanges: typed[corev1.LimitRange](o, limitRangeKind),
		PriorityClasses: typed[schedulingv1.PriorityClass](o, admit.PriorityClass), RuntimeClasses: typed[nodev1.RuntimeClass](o, admit.RuntimeClass),
	}
	return o
}

// typed returns all objects of a kind, or nil if it was not read.
func typed[T any](o *objects, kind object.Kind) (all []T) {
	if o.listed[kind] {
		all = []T{}
	}
	for _, doc := range o.labelled(kind, nil) {
		all = append(all, object.Get[T](doc.Field()))
	}
	return all
}

func (o *objects) noteList(list runtime.Object) {
	for _, kind := range readKinds {
		o.listed[kind] = o.listed[kind] || kind.List().Has(list)
	}
	if podKind.List().Has(list) {
		o.podLists++
	}
}

// hasAllPods reports whether the pods of all namespaces have come, beside the list of the service's own.
func (o *objects) hasAllPods() bool { return o.podLists > 1 || len(o.foreignPods) > 0 }

// notePage keeps the lists whose last page has not come. The pages of a list share its version. It reports whether this page is a last one.
func notePage(unfinished map[string]*field.Error, list runtime.Object, path *field.Path) bool {
	page, err := meta.ListAccessor(list)
	if err != nil {
		return true
	}
	name := strings.TrimSpace(fmt.Sprintf("%s %T", list.GetObjectKind().GroupVersionKind().Kind, list))
	if key := name + page.GetResourceVersion(); page.GetContinue() == "" {
		delete(unfinished, key)
	} else {
		unfinished[key] = field.Forbidden(path.Child("metadata", "continue"), "the "+strings.Fields(name)[0]+" is one page of several; list it without a limit, or pass all its pages in order")
	}
	return page.GetContinue() == ""
}

func (o *objects) add(obj runtime.Object, path *field.Path) {
	if object.IsNil(obj) {
		return
	}
	named, isNamed := obj.(metav1.Object)
	foreign, at := isNamed && named.GetNamespace() != o.namespace, slices.IndexFunc(readKinds, func(kind object.Kind) bool { return kind.Has(obj) })
	if at < 0 {
		if !foreign {
			o.Fail(field.Invalid(path.Child("kind"), fmt.Sprintf("%T %s", obj, obj.GetObjectKind().GroupVersionKind().Kind), "is nothing that Reads asks for"))
		}
		return
	}
	switch kind := readKinds[at]; {
	case kind == podKind && !foreign:
		o.pods = append(o.pods, ptr.To(object.Pod(object.Open(o.Report, obj, kind, path))))
	case kind == podKind && o.withNodes:
		o.foreignPods = append(o.foreignPods, ptr.To(object.Pod(object.Open(o.Report, obj, kind, path))))
	case kind == nodeKind && o.withNodes:
		o.listed[kind], o.nodes = true, append(o.nodes, object.Get[corev1.Node](object.Open(o.Report, obj, kind, path).Field()))
	case kind != nodeKind && (!foreign || slices.Contains(clusterKinds, kind)):
		if kind != quotaKind {
			path = field.NewPath("observed").Key(kind.Name)
		}
		doc, docs := object.Open(o.Report, obj, kind, path), o.docs[kind]
		slab.Put(&docs, doc.Name(), doc)
		o.listed[kind], o.docs[kind] = true, docs
	}
}

// labelled returns the objects of a kind that have all the labels, in the order of their names.
func (o *objects) labelled(kind object.Kind, selector labels.ValidatedSetSelector) (docs []*object.Doc) {
	for _, name := range sorted.Keys(o.docs[kind]) {
		if doc := o.docs[kind][name]; selector.Matches(labels.Set(object.Get[map[string]string](doc.Labels()))) {
			docs = append(docs, doc)
		}
	}
	return docs
}

// podsWith returns the pods that have all the labels and hold resources.
func (o *objects) podsWith(selector labels.ValidatedSetSelector) (pods []*corev1.Pod) {
	for _, pod := range o.pods {
		if selector.Matches(labels.Set(pod.Labels)) && !podcost.Finished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// condition returns one of an object's conditions, which is zero if it has none of that type.
func condition(doc *object.Doc, kind string) (status, reason string) {
	for _, c := range doc.Field("status", "conditions").Items() {
		if c.Field("type").Text() == kind {
			return c.Field("status").Text(), c.Field("reason").Text()
		}
	}
	return "", ""
}

func isTrue(doc *object.Doc, kind string) bool {
	status, _ := condition(doc, kind)
	return status == string(corev1.ConditionTrue)
}

func caughtUp(doc *object.Doc) bool {
	return doc.Field("status", "observedGeneration").Int(0) >= doc.Field("metadata", "generation").Int(0)
}

// isGone reports whether an object is absent, or being deleted.
func isGone(doc *object.Doc) bool {
	return doc == nil || doc.Field("metadata", "deletionTimestamp").Exists()
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

// countPod adds a pod to a revision's counts, and takes its cost from the first.
func countPod(r *engine.Revision, pod *corev1.Pod) {
	switch {
	case pod.DeletionTimestamp != nil:
		r.Terminating++
	case isReady(pod):
		r.Ready++
	default:
		r.Starting++
	}
	if r.Cost == nil {
		r.Cost = rollout.PodCost(pod.Spec)
	}
}
