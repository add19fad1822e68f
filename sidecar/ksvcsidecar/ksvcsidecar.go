// Package ksvcsidecar tunes a Knative Service, and reads its tuning back.
//
// A service is a *servingv1.Service of any Knative release, or an
// *unstructured.Unstructured.
package ksvcsidecar

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/tune"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/sidecar"
)

// Options has no settings yet. It keeps the functions in the shape that they have in every adapter.
type Options struct {
	_ [0]func()
}

// Apply writes the tuning into the service's template, as [sidecar.Tuning.Apply] does.
func Apply(service runtime.Object, tuning sidecar.Tuning, _ Options) (berth.Findings, error) {
	w, err := workload.KnativeService.Open(service, workload.Options{})
	if err != nil {
		return nil, err
	}
	template := w.Templates[0]
	before := template.In(w.Fork())
	if tune.Apply(template, tuning); w.Changed() {
		template.Unname()
		template.RefuseReusedName(before, true)
	}
	return w.Commit()
}

// Read returns the service's template, for [sidecar.FromWorkload] or [sidecar.Cluster.Predict].
func Read(service runtime.Object, _ Options) (*sidecar.Workload, error) {
	w, err := workload.KnativeService.Open(service, workload.Options{})
	if err != nil {
		return nil, err
	}
	return tune.Export(w.Templates[0])
}
