package workload

import (
	"reflect"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
)

// scalingFields are those of a component that reach only its autoscaler and its Deployment's strategy, without Knative.
var scalingFields = append([]string{"scaleTarget", "scaleMetric", "autoScaling", "containerConcurrency"}, BoundFields...)

// RestartsPodsOf reports whether writing the template in place of an earlier one makes new pods.
func (t Template) RestartsPodsOf(earlier Template) bool {
	return !reflect.DeepEqual(t.restartShape(), earlier.restartShape())
}

func (t Template) restartShape() map[string]any {
	shape := t.written()
	if t.Mode == berth.RawDeployment {
		shape.at("spec").omit(scalingFields...)
	}
	var beside []any
	for _, node := range t.besidePods() {
		beside = append(beside, node.Raw())
	}
	all := map[string]any{"own": map[string]any(shape), "beside": beside, "mode": string(t.Mode), "child": t.Child.Name}
	respell(all, "")
	dropEmpty(all, "")
	if t.Kind.stockDefaults != nil {
		t.Kind.stockDefaults(shape)
	} else {
		podDefaults(shape)
	}
	dropEmpty(all, "")
	return all
}

// besidePods returns the fields outside the Shape that cannot change without new pods.
func (t Template) besidePods() []object.Node {
	doc := t.Doc()
	// Kueue copies its label into a template, or refuses to change it on what runs.
	queue := doc.Labels().Key(kueue.QueueLabel)
	switch t.Kind {
	case KnativeService, InferenceService:
		return []object.Node{t.Annotation(record.Revision)}
	case LLMInferenceService:
		return []object.Node{queue, t.Entry, doc.Field("spec", "model"), doc.Field("spec", "baseRefs"), doc.Field("spec", "storageInitializer")}
	case JobSet:
		job := t.Entry.Field("template")
		return []object.Node{
			queue, doc.Annotations().Key(ExclusiveAnnotation), doc.Annotations().Key(NodeSelectorAnnotation),
			t.Entry.Field("replicas"), job.Field("metadata"), job.Field("spec", "parallelism"), job.Field("spec", "completions"),
		}
	}
	return []object.Node{queue}
}
