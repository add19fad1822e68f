package workload

import (
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

// This file has what differs between the modes of an InferenceService.

// ModeOf resolves an InferenceService's mode as KServe does: the status, the
// annotation, then the cluster's default. live may be nil.
func ModeOf(doc, live *object.Doc, fallback berth.Mode) berth.Mode {
	mode := berth.Serverless
	parse := func(text string, path func() *field.Path) {
		var err error
		if mode, err = berth.ParseMode(text); err != nil {
			doc.Fail(check.Parsed(path(), text, err)...)
		}
	}
	if fallback != "" {
		parse(string(fallback), func() *field.Path { return doc.PathOf("cluster", "defaultMode") })
	}
	sources := []object.Node{doc.Annotations().Key(ModeAnnotation), doc.Field("status", "deploymentMode")}
	if live != nil {
		sources = append(sources, sources[1].In(live))
	}
	for _, source := range sources {
		if text := source.Text(); text != "" {
			parse(text, source.Path)
		}
	}
	return mode
}

// HasNoPods reports whether the template is a ModelMesh predictor, whose model runs in pods that it shares.
func (t Template) HasNoPods() bool { return t.Mode == berth.ModelMesh }

// scalingFields returns those of the template's spec that make no new pods.
func (t Template) scalingFields() []string {
	if t.Mode == berth.RawDeployment {
		return autoscalerFields
	}
	return nil
}

func componentSteering(t Template) []object.Node {
	switch {
	case t.Group != nil:
		return nil // Any change to a multi-node predictor replaces its pods.
	case t.Mode == berth.RawDeployment:
		return t.fields(BoundFields)
	}
	return t.fields([]string{CanaryField})
}

func notOnComponentPods(t Template) []object.Node {
	switch {
	case t.Group != nil:
		return nil
	case t.Mode == berth.RawDeployment:
		return t.fields(autoscalerFields)
	}
	return []object.Node{t.Doc().Labels().Key(VisibilityLabel)}
}

func componentDeadline(t Template, ofKnative string) (_ time.Duration, cure string) {
	if t.Mode == berth.RawDeployment {
		return defaultDeadline, "shorten the start, or run it as a Deployment of your own, since KServe fixes that time"
	}
	return knativeDeadline(t, ofKnative)
}
