// Package serving finds the pod templates in a Knative Service or an InferenceService.
package serving

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

// The kinds that the serving adapters read.
var (
	KnativeService   = object.Kind{APIVersion: "serving.knative.dev/v1", Name: "Service", GoPackage: "serving/pkg/apis/serving/v1"}
	Revision         = object.Kind{APIVersion: "serving.knative.dev/v1", Name: "Revision", GoPackage: "serving/pkg/apis/serving/v1"}
	PodAutoscaler    = object.Kind{APIVersion: "autoscaling.internal.knative.dev/v1alpha1", Name: "PodAutoscaler", GoPackage: "serving/pkg/apis/autoscaling/v1alpha1"}
	InferenceService = object.Kind{APIVersion: "serving.kserve.io/v1beta1", Name: "InferenceService", GoPackage: "pkg/apis/serving/v1beta1"}
)

// Labels and annotations of Knative and KServe.
const (
	ServiceLabel          = "serving.knative.dev/service"
	ConfigurationLabel    = "serving.knative.dev/configuration"
	RevisionLabel         = "serving.knative.dev/revision"
	GenerationLabel       = "serving.knative.dev/configurationGeneration"
	InferenceServiceLabel = "serving.kserve.io/inferenceservice"
	ComponentLabel        = "component"

	ModeAnnotation       = "serving.kserve.io/deploymentMode"
	StopAnnotation       = "serving.kserve.io/stop"
	AutoscalerAnnotation = "serving.kserve.io/autoscalerClass"
)

// Workload is one pod template.
type Workload struct {
	// Component is empty for a Knative Service.
	Component berth.Component
	// Mode is how these pods run, which for ModelMesh differs by component.
	Mode berth.Mode
	// Spec holds the pod's fields, and Meta its own labels and annotations.
	Spec, Meta object.Node
}

// OpenLive opens the stored form of the object in doc. It returns nil if live is nil.
func OpenLive(live runtime.Object, kind object.Kind, doc *object.Doc) (*object.Doc, error) {
	if object.IsNil(live) {
		return nil, nil
	}
	opened, err := object.Open(live, kind, field.NewPath("live"))
	if err != nil {
		return nil, err
	}
	if opened.Name() != doc.Name() {
		opened.Fail(field.Invalid(opened.Field("metadata", "name").Path(), opened.Name(), "must be the same service, "+doc.Name()))
	}
	// A manifest often leaves its namespace to the client.
	if own, stored := doc.Namespace(), opened.Namespace(); own != "" && stored != "" && own != stored {
		opened.Fail(field.Invalid(opened.Field("metadata", "namespace").Path(), stored, "must be the service's own, "+own))
	}
	return opened, opened.Err()
}

// Template returns the workload of a Knative Service.
func Template(doc *object.Doc) Workload {
	template := doc.Field("spec", "template")
	if !template.Field("spec").Exists() {
		doc.Fail(field.Required(template.Field("spec").Path(), ""))
	}
	return Workload{Mode: berth.Serverless, Spec: template.Field("spec"), Meta: template.Field("metadata")}
}

// ModeOf resolves an InferenceService's mode as KServe does: the status, the
// annotation, then the cluster's default. live may be nil.
func ModeOf(doc, live *object.Doc, fallback berth.Mode) berth.Mode {
	sources := []object.Node{doc.Field("status", "deploymentMode"), doc.Field("metadata", "annotations").Key(ModeAnnotation)}
	if live != nil {
		sources = append([]object.Node{sources[0].In(live)}, sources...)
	}
	parse := func(text string, path *field.Path) berth.Mode {
		mode, err := berth.ParseMode(text)
		for _, problem := range check.Problems(err) {
			problem.Field = path.String()
			doc.Fail(problem)
		}
		return mode
	}
	mode := berth.Serverless
	if fallback != "" {
		mode = parse(string(fallback), field.NewPath("options", "DefaultMode"))
	}
	for i := len(sources) - 1; i >= 0; i-- {
		if text := sources[i].Text(); text != "" {
			mode = parse(text, sources[i].Path())
		}
	}
	return mode
}

// Components returns the workloads of an InferenceService: the predictor, its
// workers, the transformer and the explainer.
func Components(doc *object.Doc, mode berth.Mode) []Workload {
	predictor := doc.Field("spec", "predictor")
	if !predictor.Exists() {
		doc.Fail(field.Required(predictor.Path(), ""))
	}
	workloads := []Workload{{berth.Predictor, mode, predictor, predictor}}
	if workers := predictor.Field("workerSpec"); workers.Exists() {
		workloads = append(workloads, Workload{berth.Worker, mode, workers, predictor})
	}
	if mode == berth.ModelMesh {
		mode = berth.Serverless // ModelMesh hosts predictors only.
	}
	for _, component := range []berth.Component{berth.Transformer, berth.Explainer} {
		if spec := doc.Field("spec", string(component)); spec.Exists() {
			workloads = append(workloads, Workload{component, mode, spec, spec})
		}
	}
	return workloads
}

// In returns the same workload in another document.
func (w Workload) In(doc *object.Doc) Workload {
	w.Spec, w.Meta = w.Spec.In(doc), w.Meta.In(doc)
	return w
}

// Doc returns the document that holds the workload.
func (w Workload) Doc() *object.Doc { return w.Spec.Doc() }

// Annotation returns one of the workload's own annotations.
func (w Workload) Annotation(key string) object.Node { return w.Meta.Field("annotations").Key(key) }

// Labels returns the user's labels that reach the pods.
func (w Workload) Labels() map[string]string { return w.inherited("labels") }

// Annotations returns the user's annotations that reach the template.
func (w Workload) Annotations() map[string]string { return w.inherited("annotations") }

func (w Workload) inherited(name string) map[string]string {
	merged := map[string]string{}
	if w.Component != "" {
		maps.Copy(merged, w.Doc().Field("metadata", name).Strings())
	}
	maps.Copy(merged, w.Meta.Field(name).Strings())
	return merged
}

// Frameworks are the fields in which a KServe component holds its model server
// in place of a list of containers.
var Frameworks = []string{
	"model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton", "onnx",
	"huggingface", "pmml", "lightgbm", "paddle", "alibi", "art",
}

// Model returns the component's model server, if it is not a plain container.
func (w Workload) Model() (object.Node, bool) {
	for _, framework := range Frameworks {
		if model := w.Spec.Field(framework); w.Component != "" && model.Exists() {
			return model, true
		}
	}
	return object.Node{}, false
}

const modelContainer = "kserve-container"

// Containers returns where the containers of PodSpec are written.
func (w Workload) Containers() []object.Node {
	containers := w.Spec.Field("containers").Items()
	if model, ok := w.Model(); ok {
		others := slices.DeleteFunc(containers, func(c object.Node) bool { return c.Field("name").Text() == modelContainer })
		return append([]object.Node{model}, others...)
	}
	return containers
}

// PodSpec returns the pod as the user wrote it, with a KServe model server as
// its first container.
func (w Workload) PodSpec() corev1.PodSpec {
	spec := object.PodSpec(w.Spec)
	if _, ok := w.Model(); ok {
		spec.Containers = nil
		for _, container := range w.Containers() {
			spec.Containers = append(spec.Containers, object.Get[corev1.Container](container))
		}
		spec.Containers[0].Name = modelContainer
	}
	return spec
}

// Stopped reports whether KServe has been told to remove the service's pods.
func Stopped(doc *object.Doc) bool {
	return strings.EqualFold(doc.Field("metadata", "annotations").Key(StopAnnotation).Text(), "true")
}
