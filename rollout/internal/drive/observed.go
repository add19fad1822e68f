// Package drive is what ksvcrollout and isvcrollout share: reading objects into a
// rollout.State, and turning a rollout.Step into writes.
package drive

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/rollout"
)

var (
	deploymentKind = object.Kind{APIVersion: "apps/v1", Name: "Deployment", GoPackage: "api/apps/v1"}
	podKind        = object.Kind{APIVersion: "v1", Name: "Pod", GoPackage: "api/core/v1"}
	quotaKind      = object.Kind{APIVersion: "v1", Name: "ResourceQuota", GoPackage: "api/core/v1"}
)

// Reads lists what to observe for the named services of a kind. Specs come before
// the pods that follow from them, so that no pod is older than its spec.
func Reads(kind object.Kind, onKnative bool, names ...string) []rollout.Read {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	var reads []rollout.Read
	for _, name := range names {
		reads = append(reads, rollout.Read{Resource: kind.Resource(), Options: metav1.ListOptions{FieldSelector: "metadata.name=" + name}})
	}
	label, owned := serving.ServiceLabel, []object.Kind{serving.Revision, serving.PodAutoscaler, deploymentKind}
	if kind == serving.InferenceService {
		label, owned = serving.InferenceServiceLabel, append([]object.Kind{serving.KnativeService}, owned...)
	}
	if !onKnative {
		owned = []object.Kind{deploymentKind}
	}
	for _, kind := range owned {
		reads = append(reads, rollout.Read{Resource: kind.Resource(), Options: metav1.ListOptions{LabelSelector: label + " in (" + strings.Join(names, ",") + ")"}})
	}
	return append(reads, rollout.Read{Resource: podKind.Resource()}, rollout.Read{Resource: quotaKind.Resource()})
}

// observed is the objects of one namespace, sorted by kind and name.
type observed struct {
	docs   map[object.Kind][]*object.Doc
	pods   []corev1.Pod
	quotas []corev1.ResourceQuota

	namespace string
	reader    object.Reader
}

func observe(objects []runtime.Object, namespace string) (*observed, error) {
	o := &observed{docs: map[object.Kind][]*object.Doc{}, namespace: namespace}
	var problems field.ErrorList
	for i, obj := range objects {
		path := field.NewPath("observed").Index(i)
		if object.IsNil(obj) {
			continue
		}
		items := []runtime.Object{obj}
		if meta.IsListType(obj) {
			var err error
			if items, err = meta.ExtractList(obj); err != nil {
				problems = append(problems, tree.Problem(path, err))
			}
		}
		for _, item := range items {
			problems = append(problems, check.Under(path, o.add(item))...)
		}
	}
	for _, docs := range o.docs {
		slices.SortStableFunc(docs, func(a, b *object.Doc) int { return strings.Compare(a.Name(), b.Name()) })
	}
	slices.SortFunc(o.pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	// Lists that overlap must not count a pod twice.
	o.pods = slices.CompactFunc(o.pods, func(a, b corev1.Pod) bool { return a.Name != "" && a.Name == b.Name })
	return o, check.Error(problems...)
}

func (o *observed) add(obj runtime.Object) (err error) {
	if object.IsNil(obj) {
		return nil
	}
	if named, ok := obj.(metav1.Object); ok && named.GetNamespace() != o.namespace {
		return nil
	}
	switch typed := obj.(type) {
	case *corev1.Pod:
		o.pods = append(o.pods, *typed)
		return nil
	case *corev1.ResourceQuota:
		o.quotas = append(o.quotas, *typed)
		return nil
	case runtime.Unstructured:
		if podKind.Has(obj) {
			o.pods = append(o.pods, corev1.Pod{})
			o.pods[len(o.pods)-1], err = o.reader.Pod(typed.UnstructuredContent())
			return err
		} else if quotaKind.Has(obj) {
			o.quotas = append(o.quotas, corev1.ResourceQuota{})
			o.quotas[len(o.quotas)-1], err = object.Decode[corev1.ResourceQuota](&o.reader, typed.UnstructuredContent())
			return err
		}
	}
	for _, kind := range []object.Kind{serving.KnativeService, serving.InferenceService, serving.Revision, serving.PodAutoscaler, deploymentKind} {
		if kind.Has(obj) {
			doc, err := object.Open(obj, kind, field.NewPath("observed").Key(kind.Name))
			if err == nil {
				o.docs[kind] = append(o.docs[kind], doc)
			}
			return err
		}
	}
	return check.Error(field.Invalid(field.NewPath("kind"), fmt.Sprintf("%T %s", obj, obj.GetObjectKind().GroupVersionKind().Kind), "is nothing that Reads asks for"))
}

// named returns the object of a kind with that name, or nil.
func (o *observed) named(kind object.Kind, name string) *object.Doc {
	for _, doc := range o.docs[kind] {
		if doc.Name() == name {
			return doc
		}
	}
	return nil
}

// labelled returns the objects of a kind that have all the labels.
func (o *observed) labelled(kind object.Kind, labels map[string]string) []*object.Doc {
	return slices.DeleteFunc(slices.Clone(o.docs[kind]), func(doc *object.Doc) bool {
		return !hasLabels(doc.Field("metadata", "labels").Strings(), labels)
	})
}

// first returns the first object of a kind that has all the labels, or nil.
func (o *observed) first(kind object.Kind, labels map[string]string) *object.Doc {
	if docs := o.labelled(kind, labels); len(docs) > 0 {
		return docs[0]
	}
	return nil
}

// podsWith returns the pods that have all the labels and hold resources.
func (o *observed) podsWith(labels map[string]string) []*corev1.Pod {
	var pods []*corev1.Pod
	for i := range o.pods {
		if pod := &o.pods[i]; hasLabels(pod.Labels, labels) && !podcost.Finished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func hasLabels(have, want map[string]string) bool {
	for key, value := range want {
		if have[key] != value {
			return false
		}
	}
	return true
}

// err returns the problems met in reading any object.
func (o *observed) err() error {
	var problems field.ErrorList
	for _, kind := range []object.Kind{serving.InferenceService, serving.KnativeService, serving.Revision, serving.PodAutoscaler, deploymentKind} {
		for _, doc := range o.docs[kind] {
			problems = append(problems, check.Problems(doc.Err())...)
		}
	}
	return check.Error(problems...)
}

// condition returns the status and the reason of one of an object's conditions.
func condition(doc *object.Doc, name string) (status, reason string) {
	for _, c := range doc.Field("status", "conditions").Items() {
		if c.Field("type").Text() == name {
			return c.Field("status").Text(), c.Field("reason").Text()
		}
	}
	return "", ""
}

func holds(doc *object.Doc, name string) bool {
	status, _ := condition(doc, name)
	return status == string(corev1.ConditionTrue)
}

func caughtUp(doc *object.Doc) bool {
	return doc.Field("status", "observedGeneration").Int(0) >= doc.Field("metadata", "generation").Int(0)
}

// templateGoal returns the goal that a Deployment's or a Knative Service's template is marked with.
func templateGoal(doc *object.Doc) string {
	return doc.Field("spec", "template", "metadata", "annotations").Key(record.Goal).Text()
}

func deleting(doc *object.Doc) bool { return doc.Field("metadata", "deletionTimestamp").Exists() }

// count adds pods to a revision's counts, and takes its cost from the first.
func count(r *rollout.Revision, pods []*corev1.Pod) {
	for _, pod := range pods {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		switch {
		case pod.DeletionTimestamp != nil:
			r.Terminating++
		case ready:
			r.Ready++
		default:
			r.Starting++
		}
		if r.Cost == nil {
			r.Cost = rollout.PodCost(pod.Spec)
		}
	}
}
