package workload

import (
	"cmp"
	"crypto/md5"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
)

// KnativeService has one template, of which each change makes a revision.
var KnativeService = &Kind{
	Kind:       servingKind("Service"),
	serves:     true,
	OwnerLabel: ServiceLabel,
	Makes:      []object.Kind{Revision, PodAutoscaler, Deployment.Kind},
	OwnFields:  []string{"containerConcurrency", "timeoutSeconds", "responseStartTimeoutSeconds", "idleTimeoutSeconds"},
	templates:  knativeTemplates, place: servingPlace, shape: knativeShape, stockDefaults: knativeStockDefaults, otherDefaults: knativeOtherDefaults,

	NamesRevisions: true,
	timeoutField:   "timeoutSeconds",
	steering:       func(t Template) []object.Node { return []object.Node{t.Doc().Field("spec", "traffic")} },
	besidePods:     besideRevisionPods, sameBounds: sameKnativeBounds, progressDeadline: knativeDeadline, lastingLabels: withOwnerLabel,
}

func servingKind(name string) object.Kind {
	return object.Kind{APIVersion: "serving.knative.dev/v1", Name: name, GoPackage: "serving/pkg/apis/serving/v1"}
}

// The kinds that Knative makes of a template.
var (
	Revision      = servingKind("Revision")
	Configuration = servingKind("Configuration")
	PodAutoscaler = object.Kind{APIVersion: "autoscaling.internal.knative.dev/v1alpha1", Name: "PodAutoscaler", GoPackage: "serving/pkg/apis/autoscaling/v1alpha1"}
)

// Knative's labels and annotations.
const (
	ServiceLabel       = "serving.knative.dev/service"
	ConfigurationLabel = "serving.knative.dev/configuration"
	RevisionLabel      = "serving.knative.dev/revision"
	GenerationLabel    = "serving.knative.dev/configurationGeneration"
	RoutingStateLabel  = "serving.knative.dev/routingState"

	AutoscalingPrefix = "autoscaling.knative.dev/"
	AutoscalerClass   = AutoscalingPrefix + "class"
	MinScale          = AutoscalingPrefix + "min-scale"
	MaxScale          = AutoscalingPrefix + "max-scale"
	InitialScale      = AutoscalingPrefix + "initial-scale"
	ActivationScale   = AutoscalingPrefix + "activation-scale"
)

// BoundKeys are the annotations that say how many pods a revision has, in both spellings.
var BoundKeys = []string{MinScale, MaxScale, InitialScale, ActivationScale, oldSpelling(MinScale), oldSpelling(MaxScale), oldSpelling(InitialScale)}

func oldSpelling(key string) string { return strings.Replace(key, "-scale", "Scale", 1) }

// Bound returns one of those, or else the value in Knative's config-autoscaler, or else 0.
func Bound(annotations, autoscaler map[string]string, key string) int {
	text := annotations[key]
	if text == "" {
		text = cmp.Or(annotations[oldSpelling(key)], autoscaler[strings.TrimPrefix(key, AutoscalingPrefix)], "0")
	}
	number, _ := strconv.Atoi(text) // Knative's webhook checks it.
	return number
}

// InitialPods returns how many pods Knative starts before it calls a revision ready, unless its minimum is higher.
func InitialPods(annotations, autoscaler map[string]string) int {
	const key = "initial-scale"
	return Bound(annotations, map[string]string{key: cmp.Or(autoscaler[key], "1")}, InitialScale)
}

func sameKnativeBounds(own, live Template) bool {
	asked, stored := own.Annotations(), live.Annotations()
	return Bound(asked, nil, MinScale) == Bound(stored, nil, MinScale) && Bound(asked, nil, MaxScale) == Bound(stored, nil, MaxScale)
}

func besideRevisionPods(t Template) []object.Node {
	return []object.Node{t.Annotation(record.Revision)}
}

func knativeDeadline(t Template, ofKnative string) (_ time.Duration, cure string) {
	const annotation = "serving.knative.dev/progress-deadline"
	deadline, _ := time.ParseDuration(cmp.Or(t.Annotations()[annotation], ofKnative)) // Knative refuses a bad one.
	return cmp.Or(deadline, defaultDeadline), "raise it with the annotation " + annotation
}

// TemplateOf returns the template of a listed Knative Service, or of a Deployment, which has it in the same place.
func TemplateOf(doc *object.Doc) Template {
	return Template{Kind: KnativeService, Spec: doc.Field("spec", "template", "spec"), Meta: doc.Field("spec", "template", "metadata")}
}

func knativeTemplates(w *Workload, _ berth.Options) []Template {
	entry := w.Field("spec", "template")
	meta := entry.Field("metadata")
	return []Template{{Mode: berth.Serverless, Spec: entry.Field("spec"), Meta: meta, Entry: entry, Groups: Bound(object.Get[map[string]string](meta.Field("annotations")), nil, MinScale), Size: 1}}
}

func servingPlace(t Template, input check.Input) (object.Node, bool) {
	switch input {
	case check.InputName:
		return t.Doc().Field("metadata", "name"), true
	case check.InputRevisionName, check.InputPredictorName:
		return t.Meta.Field("name"), true
	case check.InputTimeout:
		return t.Timeout(), true
	}
	return t.Spec, input == check.InputMode
}

const serviceLinks = "enableServiceLinks"

// KeepServiceLinks copies enableServiceLinks from the live template of a Knative
// Service, and reports whether the two now agree on it. Knative fills it in only
// at creation, so an update without it would make a revision of any template.
func (t Template) KeepServiceLinks(live Template) bool {
	own, stored := t.Spec.Field(serviceLinks), live.Spec.Field(serviceLinks).Raw()
	if t.Kind == KnativeService && !own.Exists() && stored == false {
		own.Set(false)
	}
	return t.Kind != KnativeService || own.Exists() == (stored != nil) && object.Get[bool](own) == (stored == true)
}

func knativeShape(t Template) Shape {
	shape := revisionShape(t)
	shape.at("spec").drop(Shape{serviceLinks: false}) // See KeepServiceLinks.
	if _, adopted := t.Adopted(); !adopted {
		shape["name"] = t.Meta.Field("name").Text()
	}
	return shape
}

func knativeStockDefaults(shape Shape) {
	spec := shape.at("spec")
	spec.drop(Shape{"containerConcurrency": int64(0), "timeoutSeconds": int64(300)})
	for i, container := range spec.each("containers") {
		container.drop(Shape{"name": "user-container"}, Shape{"name": "user-container-" + strconv.Itoa(i)})
		probe := container.at("readinessProbe")
		probe.drop(Shape{"successThreshold": int64(1), "failureThreshold": int64(3), "timeoutSeconds": int64(1)})
		probe.at("tcpSocket").drop(Shape{"port": int64(0)})
		probe.at("httpGet").drop(Shape{"port": int64(0)})
		dropProtocols(container)
	}
}

func knativeOtherDefaults(own, stored Shape) {
	readOnly := map[string]bool{}
	for _, volume := range stored.at("spec").each("volumes") {
		name, _ := volume["name"].(string)
		readOnly[name] = volume["secret"] != nil || volume["configMap"] != nil || volume["projected"] != nil || volume["hostPath"] != nil || volume["csi"] != nil || volume["image"] != nil
	}
	for _, list := range []string{"containers", "initContainers"} {
		ours, theirs := own.at("spec").each(list), stored.at("spec").each(list)
		for i := range min(len(ours), len(theirs)) {
			if ours[i]["name"] == nil {
				theirs[i].omit("name")
			}
			for _, mount := range append(ours[i].each("volumeMounts"), theirs[i].each("volumeMounts")...) {
				if name, _ := mount["name"].(string); readOnly[name] {
					mount.omit("readOnly")
				}
			}
		}
	}
}

// withoutConfigurable drops every field that some configuration of Knative fills in.
func (s Shape) withoutConfigurable() Shape {
	spec := s.at("spec")
	spec.omit("containerConcurrency", "timeoutSeconds", "responseStartTimeoutSeconds", "idleTimeoutSeconds", serviceLinks, "securityContext")
	for _, container := range append(spec.each("containers"), spec.each("initContainers")...) {
		container.omit("name", "resources", "securityContext", "readinessProbe", "livenessProbe", "startupProbe", "volumeMounts")
	}
	return s
}

// DeploymentOf returns the name that Knative gives a revision's Deployment. A long one is hashed.
func DeploymentOf(revision string) string {
	const suffix = "-deployment"
	if len(revision)+len(suffix) <= validation.DNS1035LabelMaxLength {
		return revision + suffix
	}
	hash := fmt.Sprintf("%x", md5.Sum([]byte(revision)))
	return revision[:validation.DNS1035LabelMaxLength-len(hash)-len(suffix)] + hash + suffix
}

// ConfigurationGeneration returns that of the service's Configuration, if that is among the related objects, or else 0.
func (w *Workload) ConfigurationGeneration() int64 {
	if found := w.related.configurations.get(w, indexConfigurations).find(w.Namespace(), w.Name()); len(found) > 0 {
		return found[0]
	}
	return 0
}

func indexConfigurations(c *Catalog, x *index[int64]) {
	for _, doc := range c.open(&x.Report, Configuration) {
		x.add(doc.Namespace(), doc.Name(), int64(doc.Field("metadata", "generation").Int(0)))
	}
}
