// Package ksvcplacement applies a [placement.Spread] to a Knative Service.
//
// A service is a *servingv1.Service of any Knative release, or an
// *unstructured.Unstructured.
package ksvcplacement

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/internal/adapter"
)

// Options is what Apply cannot read from the service. The zero value suits a new one.
type Options struct {
	// Live is the service as the cluster has it, or nil if it has none. A service
	// that was itself read from the cluster needs no Live.
	Live runtime.Object
	// LiveGeneration is metadata.generation of the live Configuration. It makes
	// the prediction independent of the status, and is needed only to go from
	// revisions with names of their own back to generated ones.
	LiveGeneration int64
	// KnativeFeatures is the data of Knative's config-features. If it is not nil,
	// Apply refuses to write constraints that Knative would refuse.
	KnativeFeatures map[string]string
}

// Apply merges the constraints into the service's template, as
// [placement.Spread.Apply] does, for the revision that writing it will make. Call
// it last: any later change to the template would move that revision's number.
func Apply(service runtime.Object, spread placement.Spread, options Options) (berth.Findings, error) {
	w, job, err := open(service, options)
	if err != nil {
		return nil, err
	}
	job.Spread = spread
	job.Run()
	return w.Commit()
}

// Pods returns the identity of the pods that the service has, or that writing it
// will give. Call it after Apply.
func Pods(service runtime.Object, options Options) (placement.Pods, error) {
	_, job, err := open(service, options)
	if err != nil {
		return placement.Pods{}, err
	}
	return job.Identity()
}

func open(service runtime.Object, options Options) (w *workload.Workload, job adapter.Job, err error) {
	if w, err = workload.KnativeService.Open(service, workload.Options{Live: options.Live}); err != nil {
		return nil, job, err
	}
	if options.LiveGeneration < 0 {
		w.Fail(check.Range("options.LiveGeneration", options.LiveGeneration, 0, 1<<31)...)
	}
	job = adapter.Job{Template: w.Templates[0], Features: options.KnativeFeatures, Live: observe(w.Templates[0], w.Live, options.LiveGeneration)}
	job.Disown()
	builder := placement.KnativeService(w.Name()).RevisionName(job.Meta.Field("name").Text()).Labels(job.Labels())
	job.Pods = func(generation int64) (placement.Pods, error) { return builder.Generation(generation).Build() }
	return w, job, nil
}

// created returns the generation of the last created revision, or 0 if its name does not tell.
func created(doc *object.Doc) int64 {
	next, _ := placement.KnativeService(doc.Name()).After(doc.Field("status", "latestCreatedRevisionName").Text()).Build()
	return max(next.Generation()-1, 0)
}

func observe(incoming workload.Template, stored *object.Doc, generation int64) *adapter.Live {
	live := &adapter.Live{Assumed: stored == nil, Generation: generation}
	if doc := incoming.Doc(); live.Assumed {
		if !doc.Stored() && generation == 0 && doc.Field("status", "latestCreatedRevisionName").Text() == "" {
			return nil
		}
		stored = doc.Fork()
	}
	live.Template, live.Created = incoming.In(stored), created(stored)
	if written := stored.Field("metadata", "generation").Int(0); written > 0 {
		live.Settled = stored.Field("status", "observedGeneration").Int(0) >= written
		live.Lagging = !live.Settled
	}
	latest := stored.Field("status", "latestCreatedRevisionName").Text()
	if adoption, adopted := live.Adopted(); adopted || live.Assumed && latest != "" && adoption.Revision == latest {
		live.Generation = max(generation, adoption.Generation)
	} else if live.Meta.Field("name").Text() != "" || live.Created == 0 && latest != "" {
		live.Created, live.Named = 0, true
	}
	return live
}
