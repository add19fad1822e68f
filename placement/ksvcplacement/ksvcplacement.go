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
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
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
	job, live, err := open(service, options)
	if err != nil {
		return nil, err
	}
	job.Spread = spread
	findings, unchanged := job.Run()
	if unchanged {
		keepRolloutNotes(job.Workload, job.Live.Workload)
	} else if job.Live != nil {
		job.RefuseReusedName(job.Live.Workload, job.Live.Assumed)
	}
	return adapter.Finish(job.Doc(), live, findings)
}

// Pods returns the identity of the pods that the service has, or that writing it
// will give. Call it after Apply.
func Pods(service runtime.Object, options Options) (placement.Pods, error) {
	job, _, err := open(service, options)
	if err != nil {
		return placement.Pods{}, err
	}
	return job.Identity()
}

func open(service runtime.Object, options Options) (job adapter.Job, live *object.Doc, err error) {
	doc, err := object.Open(service, serving.KnativeService, nil)
	if err != nil {
		return job, nil, err
	}
	if live, err = serving.OpenLive(options.Live, serving.KnativeService, doc); err != nil {
		return job, nil, err
	}
	if options.LiveGeneration < 0 {
		doc.Fail(check.Range("options.LiveGeneration", options.LiveGeneration, 0, 1<<31)...)
	}
	job = adapter.Job{Workload: serving.Template(doc), Features: options.KnativeFeatures}
	job.Live = observe(job.Workload, live, options.LiveGeneration)
	job.Disown()
	builder := placement.KnativeService(doc.Name()).RevisionName(job.Meta.Field("name").Text()).Labels(job.Labels())
	job.Pods = func(generation int64) (placement.Pods, error) { return builder.Generation(generation).Build() }
	return job, live, nil
}

// created returns the generation of the last created revision, or 0 if its name does not tell.
func created(doc *object.Doc) int64 {
	next, _ := placement.KnativeService(doc.Name()).After(doc.Field("status", "latestCreatedRevisionName").Text()).Build()
	return max(next.Generation()-1, 0)
}

func observe(incoming serving.Workload, stored *object.Doc, generation int64) *adapter.Live {
	live := &adapter.Live{Assumed: stored == nil, Generation: generation}
	if doc := incoming.Doc(); live.Assumed {
		if !doc.Stored() && generation == 0 && doc.Field("status", "latestCreatedRevisionName").Text() == "" {
			return nil
		}
		stored = doc.Fork()
	}
	live.Workload, live.Created = incoming.In(stored), created(stored)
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

// keepRolloutNotes restores what a rollout left in the live template, since
// dropping it would be a change.
func keepRolloutNotes(w, live serving.Workload) {
	if adoption, adopted := live.Adopted(); adopted {
		w.Meta.Field("name").Set(adoption.Revision)
	}
	for _, key := range []string{record.Adoption, record.Goal} {
		w.Annotation(key).SetText(live.Annotation(key).Text())
	}
}
