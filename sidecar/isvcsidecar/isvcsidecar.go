// Package isvcsidecar tunes a KServe InferenceService, and reads its tuning back.
//
// A service is a *v1beta1.InferenceService of any KServe release, or an
// *unstructured.Unstructured.
package isvcsidecar

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/tune"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/sidecar"
)

// Options is what cannot be read from the service. The zero value covers the
// whole service on a stock cluster.
type Options struct {
	// Components names the components to tune. Empty means all. Multi-node workers follow their predictor.
	Components []berth.Component
	// Live is the service as the cluster has it, or nil if it has none. It keeps the mode
	// that it was created in, whatever the default is today.
	Live runtime.Object
	// DefaultMode is the cluster's mode for a service that names none. Empty means Serverless.
	DefaultMode berth.Mode
	// Related may hold the ServingRuntime of the model, which fills in its resources.
	Related []runtime.Object
}

// Apply writes the tuning into each component, as [sidecar.Tuning.Apply] does:
// bounds into its fields, and the rest into its own annotations.
func Apply(service runtime.Object, tuning sidecar.Tuning, options Options) (berth.Findings, error) {
	w, err := open(service, options)
	if err != nil {
		return nil, err
	}
	chosen := w.Templates
	if len(options.Components) > 0 {
		chosen = nil
		for i, component := range options.Components {
			chosen = append(chosen, w.Find(string(component), field.NewPath("options", "Components").Index(i))...)
		}
	}
	dropped := map[string][]string{}
	for _, t := range chosen {
		if t.Mode != berth.ModelMesh {
			for _, key := range tune.Apply(t, tuning) {
				dropped[key] = append(dropped[key], t.Role)
			}
		} else if len(tuning.Settings()) > 0 {
			t.Spec.Note(sidecar.CodeModelMeshSkipped, "a ModelMesh predictor has no pods of its own, and was left alone", "tune the ServingRuntime instead")
		}
	}
	for key, roles := range dropped {
		disinherit(w, key, roles)
	}
	return w.Commit()
}

// disinherit takes an annotation off the service, and hands it to the components that still use it.
func disinherit(w *workload.Workload, key string, dropping []string) {
	shared := w.Annotations().Key(key)
	for _, t := range w.Templates {
		if shared.Exists() && !slices.Contains(dropping, t.Role) && !t.Annotation(key).Exists() {
			t.Annotation(key).Set(shared.Text())
		}
	}
	shared.Delete()
}

// Read returns one component, for [sidecar.FromWorkload] or [sidecar.Cluster.Predict].
func Read(service runtime.Object, component berth.Component, options Options) (*sidecar.Workload, error) {
	w, err := open(service, options)
	if err != nil {
		return nil, err
	}
	found := w.Find(string(component), field.NewPath("component"))
	if len(found) == 0 {
		return nil, w.Err()
	}
	if found[0].Mode == berth.ModelMesh {
		found[0].Spec.Forbid("a ModelMesh predictor has no pods of its own")
	}
	return tune.Export(found[0])
}

func open(service runtime.Object, options Options) (*workload.Workload, error) {
	w, err := workload.InferenceService.Open(service, workload.Options{Live: options.Live, DefaultMode: options.DefaultMode, Related: options.Related})
	if err == nil {
		w.Templates = slices.DeleteFunc(w.Templates, func(t workload.Template) bool { return t.Component() == berth.Worker })
	}
	return w, err
}
