// Package tune applies a [sidecar.Tuning] to a serving workload of any known kind: a Knative Service,
// an InferenceService, an LLMInferenceService, a Deployment, a StatefulSet or a LeaderWorkerSet.
//
// Objects are typed, of any release, or unstructured. Another kind is refused by name.
package tune

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	templates "github.com/berth/berth/internal/tune"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/isvcsidecar"
	"github.com/berth/berth/sidecar/ksvcsidecar"
)

// Options is what cannot be read from the object. The zero value covers all of it, on a stock cluster.
type Options struct {
	// Roles names the templates to tune, as place.Roles does. Empty means all. Where KServe keeps no annotations for
	// a worker, it follows its leader, and an LLMInferenceService's prefill part inherits those of the main one.
	Roles []string
	// Live, Related and DefaultMode are as in package place.
	Live        runtime.Object
	Related     []runtime.Object
	DefaultMode berth.Mode
}

func (o Options) kserve() isvcsidecar.Options {
	options := isvcsidecar.Options{Live: o.Live, DefaultMode: o.DefaultMode, Related: o.Related}
	for _, role := range o.Roles {
		options.Components = append(options.Components, berth.Component(role))
	}
	return options
}

// Apply writes the tuning into each template, as [sidecar.Tuning.Apply] does. Outside Knative and an
// InferenceService only Istio's settings apply, and there is a finding for any other.
func Apply(obj runtime.Object, tuning sidecar.Tuning, options Options) (berth.Findings, error) {
	w, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	chosen := w.Templates
	if len(options.Roles) > 0 {
		chosen = nil
		for i, role := range options.Roles {
			chosen = append(chosen, w.Find(role, field.NewPath("options", "Roles").Index(i))...)
		}
	}
	switch {
	case w.Err() != nil:
	case w.Kind == workload.KnativeService:
		return ksvcsidecar.Apply(obj, tuning, ksvcsidecar.Options{})
	case w.Kind == workload.InferenceService:
		return isvcsidecar.Apply(obj, tuning, options.kserve())
	}
	for _, t := range chosen {
		templates.Apply(t, tuning)
	}
	return w.Commit()
}

// Read returns one template, for [sidecar.FromWorkload] or [sidecar.Cluster.Predict]. The role of an object's only one is empty.
func Read(obj runtime.Object, role string, options Options) (*sidecar.Workload, error) {
	w, err := open(obj, options)
	if err != nil {
		return nil, err
	} else if w.Kind == workload.InferenceService {
		return isvcsidecar.Read(obj, berth.Component(role), options.kserve())
	}
	found := w.Find(role, field.NewPath("role"))
	if len(found) == 0 {
		return nil, w.Err()
	}
	return templates.Export(found[0])
}

func open(obj runtime.Object, options Options) (*workload.Workload, error) {
	kind, err := workload.KindOf(obj, workload.Serving, "tuned")
	if err != nil {
		return nil, err
	}
	w, err := kind.Open(obj, workload.Options{Live: options.Live, DefaultMode: options.DefaultMode, Related: options.Related})
	if err == nil {
		w.Templates = slices.DeleteFunc(w.Templates, func(t workload.Template) bool { return t.SharesMeta })
	}
	return w, err
}
