package placement

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// Apply merges the constraints into each pod template of a serving workload, as [Spread.Apply] does, and writes no label.
// Unless the Spread has a [SelectBy], the selector is one that stays true whoever edits the object next.
// Of pods that work in groups the leaders are spread, and a colocation takes the workers along.
//
// Call it after all other changes: on Knative any change to a template moves the number of its revision.
func Apply(obj runtime.Object, spread Spread, options berth.Options) (berth.Findings, error) {
	v, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	if !options.Cluster.IsZero() {
		if spread, err = spread.On(options.Cluster); err != nil {
			return nil, err
		}
	}
	for _, t := range v.chosen {
		if t.HasNoPods() {
			t.Spec.Note(CodeModelMeshSkipped, "a ModelMesh predictor has no pods of its own, and was left alone", "spread the ServingRuntime's pods instead")
			continue
		}
		j := v.jobOf(t)
		// A worker's own constraints still get their selector.
		if !t.Follows || !t.WorksInGroups() {
			j.spread = spread
		}
		if t.RevisionKey != "" && spread.kubernetes.Before(1, 27) {
			j.countAllRevisions()
		}
		if j.isPredicted && spread.by == "" {
			j.spread.selecting = v.lastingSelection(j)
		}
		j.run()
		if j.review != nil {
			j.review(j)
		}
	}
	return v.Commit()
}

// view is an object being read or edited.
type view struct {
	*workload.Workload
	options berth.Options
	chosen  []workload.Template
	// stored is the live object, or else this one as it came.
	stored *object.Doc
}

func open(obj runtime.Object, options berth.Options) (*view, error) {
	w, err := workload.Open(obj, workload.Serving, "spread", options)
	if err != nil {
		return nil, err
	}
	if w.Kind.HasPresets {
		for _, reference := range w.Unseen {
			reference.Note(CodeSelectorMayMatchNothing, "it may add workers or a prefill part, whose pods have other labels than are selected here",
				"write worker, prefill and parallelism in the service itself, and pass the config as a related object")
		}
	}
	v := &view{Workload: w, options: options, chosen: w.Choose(options.Roles), stored: w.Live}
	if v.stored == nil {
		v.stored = w.Fork()
	}
	return v, w.Err()
}

// jobOf returns a job that knows how the template's pods are labelled.
func (v *view) jobOf(t workload.Template) job {
	j := job{Template: t, paths: t.Paths(), stored: t.In(v.stored)}
	switch v.Kind {
	case workload.KnativeService:
		v.describeKnative(&j)
	case workload.InferenceService:
		v.describeComponent(&j)
	default:
		j.pods = labelledPods(t)
	}
	return j
}

// labelledPods is for a template whose pods have the same labels in every generation.
func labelledPods(t workload.Template) podsFunc {
	return func(_ int64, paths check.Paths) (Pods, error) { return labelled(t).build(paths) }
}

func labelled(t workload.Template) LabelledBuilder {
	builder := Labelled(t.Identity).Labels(t.PodLabels()).RevisionKey(t.RevisionKey)
	if t.WorksInGroups() && !t.Follows {
		return builder.InGroups(t.Group.Size, t.Group.LeaderKey, t.Group.LeaderValue)
	}
	return builder
}
