package observe

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

var (
	knativeKind, podKind, quotaKind = workload.KnativeService.Kind, object.CoreKind("Pod"), object.CoreKind("ResourceQuota")

	// readKinds has specs before the pods that follow from them, so that no pod is older than its spec.
	readKinds = []object.Kind{workload.InferenceService.Kind, knativeKind, workload.Revision, workload.PodAutoscaler, workload.Deployment, podKind, quotaKind}
)

// Reads lists what to observe for the desired service, and for the one that it replaces.
func Reads(kind *workload.Kind, desired runtime.Object, options Options) ([]rollout.Read, error) {
	w, err := open(kind, desired, options)
	if err != nil {
		return nil, err
	}
	var reads []rollout.Read
	names := slices.DeleteFunc([]string{w.Name(), options.Replaces}, func(name string) bool { return name == "" })
	for _, name := range names {
		reads = append(reads, rollout.Read{Resource: kind.Resource(), Options: metav1.ListOptions{FieldSelector: "metadata.name=" + name}})
	}
	for _, read := range readKinds[slices.Index(readKinds, kind.Kind)+1:] {
		if read == podKind || read == quotaKind {
			reads = append(reads, rollout.Read{Resource: read.Resource()})
		} else if read == workload.Deployment || !w.Templates[0].IsRaw() {
			reads = append(reads, rollout.Read{Resource: read.Resource(), Options: metav1.ListOptions{LabelSelector: kind.OwnerLabel + " in (" + strings.Join(names, ",") + ")"}})
		}
	}
	return reads, nil
}

// objects is what has been listed in one namespace.
type objects struct {
	*check.Report
	namespace string
	docs      map[object.Kind]map[string]*object.Doc
	pods      []corev1.Pod
	quotas    []corev1.ResourceQuota
}

// sortOut reads the lists for a service, whose report learns of any problem in them, then or later.
func sortOut(service *object.Doc, lists []runtime.Object) *objects {
	o := &objects{Report: service.Report, namespace: service.Namespace(), docs: map[object.Kind]map[string]*object.Doc{}}
	for _, kind := range readKinds {
		o.docs[kind] = map[string]*object.Doc{}
	}
	unfinished := map[string]*field.Error{}
	for i, list := range lists {
		path, items := field.NewPath("observed").Index(i), []runtime.Object{list}
		if !object.IsNil(list) && meta.IsListType(list) {
			var err error
			if items, err = meta.ExtractList(list); err != nil {
				o.Fail(tree.Problem(path, err))
			}
			notePage(unfinished, list, path)
		}
		for _, item := range items {
			o.add(item, path)
		}
	}
	for _, name := range tree.SortedKeys(unfinished) {
		o.Fail(unfinished[name])
	}
	slices.SortFunc(o.pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	// Lists that overlap must not count a pod twice.
	o.pods = slices.CompactFunc(o.pods, func(a, b corev1.Pod) bool { return a.Name != "" && a.Name == b.Name })
	return o
}

// notePage keeps the lists whose last page has not come. The pages of a list share its version.
func notePage(unfinished map[string]*field.Error, list runtime.Object, path *field.Path) {
	page, err := meta.ListAccessor(list)
	if err != nil {
		return
	}
	name := strings.TrimSpace(fmt.Sprintf("%s %T", list.GetObjectKind().GroupVersionKind().Kind, list))
	if key := name + page.GetResourceVersion(); page.GetContinue() == "" {
		delete(unfinished, key)
	} else {
		unfinished[key] = field.Forbidden(path.Child("metadata", "continue"), "the "+strings.Fields(name)[0]+" is one page of several; list it without a limit, or pass all its pages in order")
	}
}

func (o *objects) add(obj runtime.Object, path *field.Path) {
	if named, ok := obj.(metav1.Object); object.IsNil(obj) || ok && named.GetNamespace() != o.namespace {
		return
	}
	switch at := slices.IndexFunc(readKinds, func(kind object.Kind) bool { return kind.Has(obj) }); {
	case at < 0:
		o.Fail(field.Invalid(path.Child("kind"), fmt.Sprintf("%T %s", obj, obj.GetObjectKind().GroupVersionKind().Kind), "is nothing that Reads asks for"))
	case readKinds[at] == podKind:
		o.pods = append(o.pods, object.Pod(object.Open(o.Report, obj, podKind, path)))
	case readKinds[at] == quotaKind:
		o.quotas = append(o.quotas, object.Get[corev1.ResourceQuota](object.Open(o.Report, obj, quotaKind, path).Field()))
	default:
		doc := object.Open(o.Report, obj, readKinds[at], field.NewPath("observed").Key(readKinds[at].Name))
		o.docs[doc.Kind][doc.Name()] = doc
	}
}

// labelled returns the objects of a kind that have all the labels, in the order of their names.
func (o *objects) labelled(kind object.Kind, selector labels.ValidatedSetSelector) (docs []*object.Doc) {
	for _, name := range tree.SortedKeys(o.docs[kind]) {
		if doc := o.docs[kind][name]; selector.Matches(labels.Set(object.Get[map[string]string](doc.Labels()))) {
			docs = append(docs, doc)
		}
	}
	return docs
}

// podsWith returns the pods that have all the labels and hold resources.
func (o *objects) podsWith(selector labels.ValidatedSetSelector) (pods []*corev1.Pod) {
	for i := range o.pods {
		if pod := &o.pods[i]; selector.Matches(labels.Set(pod.Labels)) && !podcost.Finished(pod) {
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

// countPod adds a pod to a revision's counts, and takes its cost from the first.
func countPod(r *rollout.Revision, pod *corev1.Pod) {
	ready := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	switch {
	case pod.DeletionTimestamp != nil:
		r.Terminating++
	case slices.ContainsFunc(pod.Status.Conditions, ready):
		r.Ready++
	default:
		r.Starting++
	}
	if r.Cost == nil {
		r.Cost = rollout.PodCost(pod.Spec)
	}
}
