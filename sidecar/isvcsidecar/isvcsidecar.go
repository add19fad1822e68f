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
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/internal/adapter"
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
}

// Apply writes the tuning into each component, as [sidecar.Tuning.Apply] does:
// bounds into its fields, and the rest into its own annotations.
func Apply(service runtime.Object, tuning sidecar.Tuning, options Options) (berth.Findings, error) {
	doc, all, err := open(service, options)
	if err != nil {
		return nil, err
	}
	chosen := all
	if len(options.Components) > 0 {
		chosen = nil
		for i, component := range options.Components {
			chosen = append(chosen, find(all, component, field.NewPath("options", "Components").Index(i))...)
		}
	}
	var findings berth.Findings
	dropped := map[string][]berth.Component{}
	for _, w := range chosen {
		if w.Mode == berth.ModelMesh {
			findings = append(findings, skipped(w, tuning)...)
			continue
		}
		found, keys := adapter.Apply(w, tuning)
		for _, finding := range found {
			if !slices.Contains(findings, finding) {
				findings = append(findings, finding)
			}
		}
		for _, key := range keys {
			dropped[key] = append(dropped[key], w.Component)
		}
	}
	for key, components := range dropped {
		disinherit(doc, all, key, components)
	}
	if err := doc.Commit(); err != nil {
		return nil, err
	}
	return findings, nil
}

// disinherit takes an annotation off the service, and hands it to the components that still use it.
func disinherit(doc *object.Doc, all []serving.Workload, key string, dropping []berth.Component) {
	shared := doc.Field("metadata", "annotations").Key(key)
	if !shared.Exists() {
		return
	}
	for _, w := range all {
		if !slices.Contains(dropping, w.Component) && !w.Annotation(key).Exists() {
			w.Annotation(key).Set(shared.Text())
		}
	}
	shared.Delete()
}

func skipped(w serving.Workload, tuning sidecar.Tuning) berth.Findings {
	if len(tuning.Settings()) == 0 {
		return nil
	}
	return berth.Findings{{
		Code:    sidecar.CodeModelMeshSkipped,
		Field:   w.Spec.Path().String(),
		Message: "a ModelMesh predictor has no pods of its own, and was left alone",
		Cure:    "tune the ServingRuntime instead",
	}}
}

// Read returns one component, for [sidecar.FromWorkload] or [sidecar.Cluster.Predict].
func Read(service runtime.Object, component berth.Component, options Options) (*sidecar.Workload, error) {
	doc, all, err := open(service, options)
	if err != nil {
		return nil, err
	}
	var workload *sidecar.Workload
	for _, w := range find(all, component, field.NewPath("component")) {
		if workload = adapter.Read(w); w.Mode == berth.ModelMesh {
			doc.Fail(field.Forbidden(w.Spec.Path(), "a ModelMesh predictor has no pods of its own"))
		}
	}
	if err := doc.Err(); err != nil {
		return nil, err
	}
	return workload, nil
}

func open(service runtime.Object, options Options) (*object.Doc, []serving.Workload, error) {
	doc, err := object.Open(service, serving.InferenceService, nil)
	if err != nil {
		return nil, nil, err
	}
	live, err := serving.OpenLive(options.Live, serving.InferenceService, doc)
	if err != nil {
		return nil, nil, err
	}
	all := serving.Components(doc, serving.ModeOf(doc, live, options.DefaultMode))
	return doc, slices.DeleteFunc(all, func(w serving.Workload) bool { return w.Component == berth.Worker }), doc.Err()
}

// find returns the component, or records that the service has none.
func find(all []serving.Workload, component berth.Component, path *field.Path) []serving.Workload {
	var have []berth.Component
	for i, w := range all {
		if have = append(have, w.Component); w.Component == component {
			return all[i : i+1]
		}
	}
	all[0].Doc().Fail(field.NotSupported(path, string(component), have))
	return nil
}
