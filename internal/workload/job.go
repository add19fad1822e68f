package workload

import (
	"strconv"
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
	Controller: &Controller{Name: "Job", Adds: IsJobsLabel},
	Batch:      &Batch{Suspend: []string{"suspend"}, Succeeded: string(batchv1.JobComplete), Unfinished: jobUnfinished, IsOwnJob: true},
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
	awaitsExit := spec.Field("podReplacementPolicy").Text() == string(batchv1.Failed) || spec.Field("podFailurePolicy").Exists()
	return Template{
		Spec: spec.Field("template", "spec"), Meta: spec.Field("template", "metadata"), Size: min(parallelism, spec.Field("completions").Int(parallelism)),
		Job: &Completion{Indexed: indexed, Completions: spec.Field("completions").Int(-1), AwaitsExit: awaitsExit},
	}
}

func jobUnfinished(w *Workload) map[string]int {
	t, finished := w.Templates[0], w.Field("status", "succeeded").Int(0)+FailedIndexes(w.Doc)
	left := max(t.Job.Completions, t.Size) - finished
	return map[string]int{t.Role: min(t.Size, max(left, 0))}
}

// FailedIndexes counts those of a Job that get no more pods. The status lists them as in "1,3-5".
func FailedIndexes(job *object.Doc) (count int) {
	for _, span := range strings.Split(job.Field("status", "failedIndexes").Text(), ",") {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(to) // A single index has no end.
		if err == nil {
			count += 1 + max(last-first, 0)
		}
	}
	return count
}

// IsJobsLabel reports whether Kubernetes sets a label on the pods of a Job.
func IsJobsLabel(key string) bool {
	return strings.HasPrefix(key, "batch.kubernetes.io/") || key == "job-name" || key == "controller-uid"
}
