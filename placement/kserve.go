package placement

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

const rawPrefix = "isvc."

// KServeBuilder describes the pods of one component of an InferenceService.
type KServeBuilder struct {
	name, predictorName string
	component           berth.Component
	mode                berth.Mode
	defaultSuffix       bool
	revision            revision
	labels              map[string]string
}

// InferenceService starts from the predictor of the named service. The mode must
// be given, since its default is the cluster's choice.
func InferenceService(name string) KServeBuilder {
	return KServeBuilder{name: name, component: berth.Predictor}
}

// Component chooses the component.
func (b KServeBuilder) Component(component berth.Component) KServeBuilder {
	b.component = component
	return b
}

// Predictor chooses the predictor.
func (b KServeBuilder) Predictor() KServeBuilder { return b.Component(berth.Predictor) }

// Transformer chooses the transformer. One that runs inside the predictor's pod has no label of its own.
func (b KServeBuilder) Transformer() KServeBuilder { return b.Component(berth.Transformer) }

// Explainer chooses the explainer.
func (b KServeBuilder) Explainer() KServeBuilder { return b.Component(berth.Explainer) }

// Worker chooses the workers of a multi-node predictor.
func (b KServeBuilder) Worker() KServeBuilder { return b.Component(berth.Worker) }

// Mode sets the service's mode, in either of KServe's spellings.
func (b KServeBuilder) Mode(mode berth.Mode) KServeBuilder {
	b.mode = mode
	return b
}

// Serverless sets the mode that KServe also calls Knative.
func (b KServeBuilder) Serverless() KServeBuilder { return b.Mode(berth.Serverless) }

// RawDeployment sets the mode that KServe also calls Standard.
func (b KServeBuilder) RawDeployment() KServeBuilder { return b.Mode(berth.RawDeployment) }

// DefaultSuffix ends the component's name in "-default", as KServe 0.10 does,
// and 0.11 to 0.15 do for a service that was created by 0.10.
func (b KServeBuilder) DefaultSuffix() KServeBuilder {
	b.defaultSuffix = true
	return b
}

// PredictorName sets spec.predictor.name, which KServe has from 0.20.
func (b KServeBuilder) PredictorName(name string) KServeBuilder {
	b.predictorName = name
	return b
}

// Generation is [KnativeBuilder.Generation] for the component's Knative Service.
// RawDeployment labels do not depend on it.
func (b KServeBuilder) Generation(generation int64) KServeBuilder {
	b.revision = revision{generation: generation, explicit: true}
	return b
}

// After is [KnativeBuilder.After] for the component's Knative Service.
func (b KServeBuilder) After(latestCreatedRevision string) KServeBuilder {
	b.revision = revision{after: latestCreatedRevision}
	return b
}

// Labels adds labels, later ones winning. KServe's order is the ServingRuntime's,
// the InferenceService's, then the component's.
func (b KServeBuilder) Labels(labels map[string]string) KServeBuilder {
	b.labels = merged(b.labels, labels)
	return b
}

// Build checks the names, the mode and the labels.
func (b KServeBuilder) Build() (Pods, error) { return b.build(check.Paths{}) }

func (b KServeBuilder) build(paths check.Paths) (Pods, error) {
	mode, problems := b.resolveMode(paths)
	problems = append(problems, checkName(paths, check.InputName, b.name)...)
	pods := Pods{name: b.name, component: b.component}
	infix, suffix := "", ""
	if b.component == berth.Worker {
		pods.component, suffix = berth.Predictor, "-worker"
	}
	if b.defaultSuffix {
		suffix = "-default" + suffix
	}
	if b.predictorName != "" && pods.component == berth.Predictor {
		infix = b.predictorName + "-"
		problems = append(problems, checkName(paths, check.InputPredictorName, "a"+infix+"a")...)
	}
	if len(problems) > 0 {
		return pods.withLabels(b.labels, paths, problems)
	}

	longest := ""
	if mode == berth.RawDeployment {
		pods.app = rawPrefix + b.name + "-" + infix + string(pods.component) + suffix
		longest = pods.app
	} else {
		service := b.name + "-" + infix + string(pods.component) + suffix
		pods.generation, problems = b.revision.resolve(service)
		// The two names share their memory unless the revision's is hashed.
		pods.revision = revisionName(service, pods.generation)
		if strings.HasPrefix(pods.revision, service) {
			pods.service = pods.revision[:len(service)]
		} else {
			pods.service = strings.Clone(service)
		}
		pods.app, longest = pods.revision, pods.service
	}
	if excess := len(longest) - maxLabel; excess > 0 {
		detail := fmt.Sprintf("may have %d characters at most: KServe accepts it, then fails to create %q", len(b.name)-excess, longest)
		problems = append(problems, field.Invalid(paths.Input(check.InputName), b.name, detail))
	}
	return pods.withLabels(b.labels, paths, problems)
}

func (b *KServeBuilder) resolveMode(paths check.Paths) (berth.Mode, field.ErrorList) {
	mode, err := berth.ParseMode(string(b.mode))
	problems := check.Problems(err)
	switch b.component {
	case berth.Predictor:
		if mode == berth.ModelMesh {
			problems = append(problems, field.Forbidden(paths.Input(check.InputMode), "a ModelMesh predictor shares its pods with other models, and has no label of its own"))
		}
	case berth.Worker:
		if err == nil && mode != berth.RawDeployment {
			problems = append(problems, field.Invalid(paths.Input(check.InputMode), string(b.mode), "multi-node workers run only in RawDeployment mode"))
		}
	}
	return mode, append(problems, check.OneOf("component", b.component, berth.Predictor, berth.Transformer, berth.Explainer, berth.Worker)...)
}
