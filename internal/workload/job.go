package workload

import (
	"strings"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
)

// Job has one template, which makes one group.
var Job = &Kind{
	Kind:      object.Kind{APIVersion: "batch/v1", Name: "Job", GoPackage: "api/batch/v1"},
	hasGroups: true,
	templates: jobTemplates, place: plainPlace, shape: revisionShape, Frozen: "template",
}

func jobTemplates(w *Workload, _ berth.Options) []Template {
	spec := w.Field("spec")
	t := jobTemplate(spec, spec.Field("completionMode").Text() == "Indexed")
	t.Entry, t.Groups, t.Group = spec.Field("parallelism"), 1, &Group{Key: batchv1.JobNameLabel, Value: w.Name(), Size: t.Size}
	if w.Field("metadata", "generateName").Text() == "" {
		w.Field("metadata", "name").Require("")
	}
	// The API server then adds no label.
	if selector := spec.Field("selector", "matchLabels"); object.Get[bool](spec.Field("manualSelector")) {
		if keys := sorted.Keys(selector.Strings()); len(keys) == 1 {
			t.Group.Key, t.Group.Value = keys[0], selector.Key(keys[0]).Text()
		} else {
			selector.Forbid("with manualSelector it must be one label, by which the pods find each other")
		}
	}
	return []Template{t}
}

func jobTemplate(spec object.Node, indexed bool) Template {
	parallelism := spec.Field("parallelism").Int(1)
	return Template{
		Spec: spec.Field("template", "spec"), Meta: spec.Field("template", "metadata"), Size: min(parallelism, spec.Field("completions").Int(parallelism)),
		Job: &Completion{Indexed: indexed, Completions: spec.Field("completions").Int(-1)},
	}
}

// IsJobsLabel reports whether Kubernetes sets a label on the pods of a Job.
func IsJobsLabel(key string) bool {
	return strings.HasPrefix(key, "batch.kubernetes.io/") || key == "job-name" || key == "controller-uid"
}
