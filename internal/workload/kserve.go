package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
)

// InferenceService has a template for its predictor, the predictor's workers, its transformer and its explainer.
var InferenceService = &Kind{
	Kind:   object.Kind{APIVersion: "serving.kserve.io/v1beta1", Name: "InferenceService", GoPackage: "pkg/apis/serving/v1beta1"},
	serves: true, hasGroups: true,
	OwnerLabel: InferenceServiceLabel, RoleLabel: ComponentLabel, SharesMetadata: true, hasModels: true, addedClaims: modelClaims, OwnFields: componentFields,
	Components: []berth.Component{berth.Predictor, berth.Transformer, berth.Explainer},
	Makes:      append([]object.Kind{KnativeService.Kind}, KnativeService.Makes...),
	templates:  kserveTemplates, place: servingPlace, shape: componentShape, stockDefaults: kserveStockDefaults, otherDefaults: kserveOtherDefaults,

	timeoutField: "timeout", passedOn: podFields,
	steering: componentSteering, notOnPods: notOnComponentPods, besidePods: besideRevisionPods,
	progressDeadline: componentDeadline, lastingLabels: withOwnerLabel,
}

// KServe's labels, annotations and fields.
const (
	InferenceServiceLabel = "serving.kserve.io/inferenceservice"
	ComponentLabel        = "component"
	VisibilityLabel       = "networking.knative.dev/visibility"

	ModeAnnotation       = "serving.kserve.io/deploymentMode"
	StopAnnotation       = "serving.kserve.io/stop"
	AutoscalerAnnotation = "serving.kserve.io/autoscalerClass"

	CanaryField   = "canaryTrafficPercent"
	StrategyField = "deploymentStrategy"

	ModelContainer  = "kserve-container"
	WorkerContainer = "worker-container"
)

// BoundFields are those of a component that say how many pods it has, and how they are replaced.
var BoundFields = []string{"minReplicas", "maxReplicas", StrategyField}

// autoscalerFields are those of a component that reach only its autoscaler and its Deployment's strategy, without Knative.
var autoscalerFields = append([]string{"scaleTarget", "scaleMetric", "autoScaling", "containerConcurrency"}, BoundFields...)

// switches are the fields of a component that turn a feature on by being there.
var switches = []string{"batcher", "logger"}

// podFields are those that KServe passes on to a Knative Service or a Deployment as they are.
var podFields = []string{"containers", "initContainers", "volumes", "nodeSelector", "affinity", "tolerations", "serviceAccountName", "containerConcurrency"}

// componentFields are KServe's own, beside those of the pod.
var componentFields = append(strings.Fields(`name storageUris workerSpec pipelineParallelSize tensorParallelSize minReplicas maxReplicas scaleTarget scaleMetric
	scaleMetricType autoScaling containerConcurrency timeout canaryTrafficPercent logger batcher labels annotations deploymentStrategy`), frameworks...)

// frameworks are the fields in which a component holds its model server.
var frameworks = []string{
	"model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton", "onnx",
	"huggingface", "pmml", "lightgbm", "paddle", "alibi", "art",
}

func kserveTemplates(w *Workload, options berth.Options) (templates []Template) {
	mode, predictor := ModeOf(w.Doc, w.Live, options.Cluster.KServe.DefaultMode), w.Field("spec", "predictor")
	templates = make([]Template, 0, 2)
	add := func(role berth.Component, spec, meta object.Node) {
		if role == berth.Predictor || spec.Exists() {
			templates = append(templates, Template{Role: string(role), Mode: mode, Spec: spec, Meta: meta, Entry: spec, Groups: meta.Field("minReplicas").Int(1), Size: 1})
		}
	}
	add(berth.Predictor, predictor, predictor)
	add(berth.Worker, predictor.Field("workerSpec"), predictor)
	if len(templates) > 1 {
		templates[0].Kind, templates[1].Kind = w.Kind, w.Kind
		joinWorkers(w, &templates[0], &templates[1])
	}
	templates[0].Kind = w.Kind
	if len(options.Related) > 0 && templates[0].NeedsRuntime() {
		templates[0].takeRuntime(templates[0].relatedRuntime(w))
	}
	if mode == berth.ModelMesh {
		mode = berth.Serverless // ModelMesh hosts predictors only.
	}
	for _, role := range []berth.Component{berth.Transformer, berth.Explainer} {
		spec := w.Field("spec", string(role))
		add(role, spec, spec)
	}
	return templates
}

// Model returns the field that holds a model server in place of the first container, or "".
func (t Template) Model() string {
	for _, name := range frameworks {
		if t.Kind.hasModels && t.Spec.Field(name).Exists() {
			return name
		}
	}
	return ""
}

// HasFramework reports whether a predictor names its model server in the old way, which the webhook rewrites as a model.
func (t Template) HasFramework() bool {
	return t.Component() == berth.Predictor && t.Model() != "" && t.Model() != "model"
}

// Server returns what chooses a model's ServingRuntime: its format, and the runtime if it names one.
func (t Template) Server() [3]string {
	model := t.Spec.Field(t.Model())
	return [3]string{cmp.Or(model.Field("modelFormat", "name").Text(), t.Model()), model.Field("modelFormat", "version").Text(), model.Field("runtime").Text()}
}

// Stopped reports whether KServe has been told to remove the service's pods.
func Stopped(doc *object.Doc) bool {
	return strings.EqualFold(doc.Annotations().Key(StopAnnotation).Text(), "true")
}

// NeverOnPods are the annotations of an InferenceService whose change makes no revision.
var NeverOnPods = []string{"modelFormat", ModeAnnotation, LastApplied}

// isKServesOwn reports whether a label or annotation is one that KServe adds to an InferenceService.
func isKServesOwn(key string) bool {
	return strings.HasPrefix(key, "internal.serving.kserve.io/") || key == "modelClass" || key == "serviceEnvelope"
}

func componentShape(t Template) Shape {
	shape := revisionShape(t)
	shape.at("annotations").omit(MinScale, MaxScale) // KServe drops them.
	return shape
}

func kserveStockDefaults(shape Shape) {
	spec := shape.at("spec")
	spec.drop(Shape{"automountServiceAccountToken": false})
	containers := spec.each("containers")
	for _, framework := range frameworks {
		if spec.at(framework) == nil {
			continue
		}
		// The webhook rewrites a predictor's framework as a model of that format.
		if framework != "model" && framework != "alibi" && framework != "art" {
			spec.asModel(framework)
			framework = "model"
		}
		model := spec.at(framework)
		containers = append(containers, model)
		if model.at("modelFormat").has("name", "triton") {
			model.drop(Shape{"protocolVersion": "v2"})
		} else {
			model.drop(Shape{"protocolVersion": "v1"})
		}
	}
	for _, container := range containers {
		container.drop(Shape{"name": ModelContainer})
		for _, side := range [...]string{"requests", "limits"} {
			container.at("resources").at(side).drop(Shape{"cpu": "1"})
			container.at("resources").at(side).drop(Shape{"memory": "2147483648"})
		}
		dropProtocols(container)
	}
}

func kserveOtherDefaults(own, stored Shape) {
	for _, name := range []string{"labels", "annotations"} {
		maps.DeleteFunc(stored.at(name), func(key string, _ any) bool { return isKServesOwn(key) && own.at(name)[key] == nil })
	}
	for _, spec := range []Shape{own.at("spec"), stored.at("spec")} {
		// The webhook renames the first container, whatever it was called.
		if containers := spec.each("containers"); len(containers) > 0 {
			containers[0].omit("name")
		}
		for _, container := range spec.each("initContainers") {
			dropProtocols(container)
		}
	}
	ours, theirs := own.at("spec").at("model"), stored.at("spec").at("model")
	runtime, _ := ours["runtime"].(string)
	if format := ours.at("modelFormat")["name"]; ours["protocolVersion"] == nil &&
		(format == "onnx" || format == "huggingface" || format == "vLLM" || strings.HasSuffix(runtime, "mlserver") || strings.HasSuffix(runtime, "tritonserver")) {
		theirs.drop(Shape{"protocolVersion": "v2"})
	}
	for _, name := range []string{"env", "args"} {
		given, _ := ours[name].([]any)
		if list, _ := theirs[name].([]any); len(list) > len(given) {
			theirs[name] = append(list[:len(given)], slices.DeleteFunc(list[len(given):], addedForRuntime)...)
		}
	}
}

// addedForRuntime reports whether a variable or an argument is one that KServe appends for a model server.
func addedForRuntime(item any) bool {
	variable, _ := item.(map[string]any)
	name, _ := variable["name"].(string)
	return item == "--model-control-mode=explicit" || slices.Contains([]string{
		"MLSERVER_MODEL_NAME", "MLSERVER_MODEL_URI", "MLSERVER_LOAD_MODELS_AT_STARTUP", "MLSERVER_MODEL_IMPLEMENTATION", "PROTOCOL_VERSION",
	}, name)
}

// StorageURIs returns the sources in a component's storageUris. It reads Meta, since workers mount the model of their head.
func (t Template) StorageURIs() (uris []string) {
	for _, source := range t.Meta.Field("storageUris").Items() {
		uris = append(uris, source.Field("uri").Text())
	}
	return uris
}

// ModelURIs returns those, and the sources that a component names in any other way.
func (t Template) ModelURIs() []string {
	uris := t.StorageURIs()
	for _, framework := range frameworks {
		if model := t.Meta.Field(framework); model.Exists() {
			uris = append(uris, model.Field("storageUri").Text())
			break // KServe takes only one.
		}
	}
	for _, container := range t.Meta.Field("containers").Items() {
		for _, variable := range object.Get[[]corev1.EnvVar](container.Field("env")) {
			if variable.Name == "STORAGE_URI" {
				uris = append(uris, variable.Value)
			}
		}
	}
	return uris
}

func modelClaims(t Template) []string { return claimsIn(t.ModelURIs()...) }
