package sidecar

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/startup"
	"github.com/berth/berth/internal/workload"
)

// Apply writes the tuning into each pod template of a serving workload, as [Tuning.Apply] does. On an InferenceService
// the bounds go into each component's fields. Without Knative or KServe only Istio's settings apply, and there is a finding for any other.
//
// Where KServe keeps no annotations for a worker, it follows its leader.
func Apply(obj runtime.Object, tuning Tuning, options berth.Options) (berth.Findings, error) {
	w, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	if !options.Cluster.IsZero() {
		if tuning, err = tuning.On(options.Cluster); err != nil {
			return nil, err
		}
	}
	chosen, before := w.Choose(options.Roles), w.Fork()
	droppedBy := map[string][]string{}
	for _, t := range chosen {
		for _, key := range tuning.applyTo(t) {
			droppedBy[key] = append(droppedBy[key], t.Role)
		}
	}
	if w.Kind.SharesMetadata {
		for key, roles := range droppedBy {
			disinherit(w, key, roles)
		}
	}
	if w.Kind.NamesRevisions && w.Changed() {
		t := w.Templates[0]
		t.Unname()
		t.RefuseReusedName(t.In(before), true)
	}
	return w.Commit()
}

func open(obj runtime.Object, options berth.Options) (*workload.Workload, error) {
	w, err := workload.Open(obj, workload.Serving, "tuned", options)
	if err != nil {
		return nil, err
	}
	w.Templates = slices.DeleteFunc(w.Templates, func(t workload.Template) bool { return t.SharesMeta })
	return w, nil
}

// applyTo tunes one template. It returns the annotations that must go from wherever the template inherits them.
func (t *Tuning) applyTo(template workload.Template) (dropped []string) {
	if template.HasNoPods() {
		if !t.isEmpty() {
			template.Spec.Note(CodeModelMeshSkipped, "a ModelMesh predictor has no pods of its own, and was left alone", "tune the ServingRuntime instead")
		}
		return nil
	}
	before := predict.Read(template)
	if !template.Kind.SharesMetadata {
		defer checkMisplaced(template, before.Has().KnativeAutoscaler)
	}
	if limit := before.HardConcurrency; limit != nil && *limit == 0 && template.Doc().Stored() {
		before.HardConcurrency = nil // Knative's webhook has filled it in.
	}
	after := *before
	findings, err := t.apply(&after)
	template.Record(findings, err)
	if err != nil {
		return nil
	}
	template.Meta.Field("annotations").ChangeStrings(before.Template.Annotations, after.Template.Annotations)
	if template.MayInherit() {
		t.repeat(template, after.Template.Annotations)
	}
	checkPin(template, before, &after, t.settings())
	for key := range before.Template.Annotations {
		if _, kept := after.Template.Annotations[key]; !kept {
			dropped = append(dropped, key)
		}
	}
	if after.HardConcurrency != nil {
		template.Spec.Field("containerConcurrency").Set(*after.HardConcurrency)
	}
	if t.drain > 0 {
		saveDrain(template, before, &after)
	}
	startup.Review(template, &after.Template.Spec, t.settings().ProgressDeadline)
	saveComponent(template, before, &after)
	return dropped
}

// repeat writes the tuned annotations on a template even where it seems to inherit them.
func (t *Tuning) repeat(template workload.Template, annotations map[string]string) {
	for key, value := range annotations {
		if t.governs(key) {
			template.Annotation(key).SetText(value)
		}
	}
}

func (t *Tuning) isEmpty() bool {
	return t.values.Count() == 0 && !t.workers.Set && !t.hardConcurrency.Set && !t.memoryPercent.Set && t.drain == 0
}

// disinherit takes an annotation off the service, and hands it to the components that still use it.
func disinherit(w *workload.Workload, key string, dropping []string) {
	shared := w.Annotations().Key(key)
	for _, t := range w.Templates {
		if shared.Exists() && !slices.Contains(dropping, t.Role) && !t.Annotation(key).Exists() {
			t.Annotation(key).Set(shared.Text())
		}
	}
	shared.Delete()
}

// checkMisplaced finds settings that stand on an object whose annotations do not reach its pods.
func checkMisplaced(t workload.Template, isAutoscaledByKnative bool) {
	annotations, cure := t.Doc().Annotations(), "move it to "+t.Meta.Field("annotations").Path().String()
	for _, key := range sorted.Keys(annotations.Strings()) {
		switch prefix, _, _ := strings.Cut(key, "/"); prefix {
		case "autoscaling.knative.dev":
			if isAutoscaledByKnative {
				annotations.Key(key).Forbid("Knative refuses it here; " + cure)
			}
		case "sidecar.istio.io", "proxy.istio.io", "queue.sidecar.serving.knative.dev":
			annotations.Key(key).Note(CodeIdleSetting, "it does not reach the pods", cure)
		}
	}
}

// checkPin refuses to make pods larger than they were when a domain was chosen for them.
func checkPin(t workload.Template, before, after *predict.Workload, settings *predict.Cluster) {
	if t.Group == nil || !t.Annotation(record.Pin).Exists() {
		return
	}
	requests := func(w *predict.Workload) corev1.ResourceList {
		pod := w.Template
		_ = predict.Inject(settings, t, &pod) // What it refuses was not counted either.
		return podcost.List(podcost.Spec{PodSpec: &pod.Spec, PodLevel: w.PodLevel}, podcost.Requests)
	}
	counted := requests(before)
	for name, amount := range requests(after) {
		if amount.Cmp(counted[name]) > 0 {
			t.Annotation(record.Pin).Forbid("the tuning gives the pods a larger proxy than their pin has counted; tune first, and then pin")
			return
		}
	}
}
