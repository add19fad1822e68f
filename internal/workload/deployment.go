package workload

import (
	"cmp"
	"reflect"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

// Deployment has one template, whose pods its controller replaces by a strategy.
var Deployment = &Kind{
	Kind:      object.Kind{APIVersion: "apps/v1", Name: "Deployment", GoPackage: "api/apps/v1"},
	serves:    true,
	GoType:    reflect.TypeFor[appsv1.Deployment](),
	templates: deploymentTemplates, place: plainPlace, stockDefaults: podDefaults, shape: podShape, progressDeadline: deploymentDeadline,
	Update: &Update{
		Strategy: "strategy", RevisionLabel: HashLabel, MakesReplicaSets: true, CountsAnnotations: true,
		Owns: func(name string, pod *corev1.Pod) bool {
			return controlledBy(pod, "ReplicaSet", name+"-"+pod.Labels[HashLabel])
		},
	},
}

// HashLabel tells a Deployment's revisions apart.
const HashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// defaultDeadline is a Deployment's progress deadline, and Knative's.
const defaultDeadline = 10 * time.Minute

func deploymentDeadline(t Template, _ string) (_ time.Duration, cure string) {
	seconds := t.Doc().Field("spec", "progressDeadlineSeconds").Int(0)
	return cmp.Or(time.Duration(seconds)*time.Second, defaultDeadline), "raise spec.progressDeadlineSeconds, which restarts no pod"
}

// deploymentTemplates reads any kind with a Deployment's spec and an Update.
func deploymentTemplates(w *Workload, _ berth.Options) []Template {
	t := selectedTemplate(w)
	if surges(w.Field("spec", w.Kind.Update.Strategy)) {
		t.RevisionKey = w.Kind.Update.RevisionLabel
	}
	return []Template{t}
}

// selectedTemplate reads spec.template of a kind whose pods are those that spec.selector matches.
func selectedTemplate(w *Workload) Template {
	entry, at := w.Field("spec", "template"), w.Field("spec", "selector")
	t := Template{Spec: entry.Field("spec"), Meta: entry.Field("metadata"), Entry: entry, Groups: w.bounds().Fewest, Size: 1, Identity: map[string]string{}}
	selector, own := object.Get[*metav1.LabelSelector](at), t.Meta.Field("labels").Strings()
	if problems := check.Selector(at.Path(), selector); len(problems) > 0 {
		w.Fail(problems...)
		return t
	}
	for key, value := range own {
		if check.Mentions(selector, key) {
			t.Identity[key] = value
		}
	}
	if parsed, _ := metav1.LabelSelectorAsSelector(selector); !at.Exists() {
		at.Require("")
	} else if len(t.Identity) == 0 || parsed == nil || !parsed.Matches(labels.Set(own)) {
		at.Forbid("must match the template's labels, and name one of them")
	}
	return t
}

// countIn reads a number of replicas, which is 1 if it is left out.
func countIn(node object.Node) int {
	count := node.Int(1)
	node.Doc().Fail(check.RangeAt(node.Path, count, 0, check.MaxReplicas)...)
	return count
}

func plainPlace(t Template, input check.Input) (object.Node, bool) {
	switch input {
	case check.InputName, check.InputValue:
		return t.Doc().Field("metadata", "name"), true
	case check.InputNamespace:
		return t.Doc().Field("metadata", "namespace"), true
	case check.InputReplicas:
		return t.Doc().Field("spec", "replicas"), true
	case check.InputSelector:
		if own := t.Doc().Field("spec", "selector"); own.Exists() {
			return own, true
		}
		return t.Doc().Field("metadata", "name"), true // The controller makes the labels of it.
	}
	return t.Entry, input == check.InputSize
}

// controlledBy goes by the owner, since selectors often overlap.
func controlledBy(pod *corev1.Pod, kind, name string) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == kind && owner.Name == name
}

func surges(strategy object.Node) bool {
	surge := strategy.Field("rollingUpdate", "maxSurge").Raw()
	return surge != int64(0) && surge != "0%"
}

// Surges reports whether an update of a KServe component in RawDeployment mode starts new pods beside the old.
func (t Template) Surges() bool { return surges(t.Meta.Field(StrategyField)) }
