// Package ksvcplacement applies a [placement.Spread] to a Knative Service.
//
// A service is a *servingv1.Service of any Knative release, or an
// *unstructured.Unstructured.
package ksvcplacement

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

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
	doc, err := object.Open(service, serving.KnativeService, nil)
	if err != nil {
		return nil, err
	}
	live, err := adapter.OpenLive(options.Live, serving.KnativeService, doc)
	if err != nil {
		return nil, err
	}
	if options.LiveGeneration < 0 {
		doc.Fail(check.Range("options.LiveGeneration", options.LiveGeneration, 0, 1<<31)...)
	}
	job := adapter.Job{Workload: serving.Template(doc), Spread: spread, Features: options.KnativeFeatures}
	job.Live = observe(job.Workload, live, options.LiveGeneration)
	job.Disown()
	builder := describe(job.Workload)
	job.Pods = func(generation int64) (placement.Pods, error) { return builder.Generation(generation).Build() }

	findings, unchanged := job.Run()
	if unchanged {
		keepRolloutNotes(job.Workload, job.Live.Workload)
	} else if job.Live != nil {
		refuseReusedName(job.Workload, job.Live)
	}
	return adapter.Finish(doc, live, findings)
}

// Pods returns the identity of the pods of the service's template: those that
// writing it over Options.Live will give, or else those of its last created revision.
func Pods(service runtime.Object, options Options) (placement.Pods, error) {
	doc, err := object.Open(service, serving.KnativeService, nil)
	if err != nil {
		return placement.Pods{}, err
	}
	live, err := adapter.OpenLive(options.Live, serving.KnativeService, doc)
	if err != nil {
		return placement.Pods{}, err
	}
	job := adapter.Job{Workload: serving.Template(doc)}
	generation := max(created(doc), 1)
	if live != nil {
		stored := observe(job.Workload, live, options.LiveGeneration)
		if generation = cmp.Or(stored.Created, stored.Generation); !sameShape(job.Workload, stored.Workload) {
			generation = max(stored.Created, stored.Generation) + 1
		}
	}
	pods, err := describe(job.Workload).Generation(max(generation, 1)).Build()
	job.Fail(err)
	return pods, doc.Err()
}

func sameShape(a, b serving.Workload) bool {
	return a.LooseShape().Within(b.LooseShape()) && b.LooseShape().Within(a.LooseShape())
}

func describe(w serving.Workload) placement.KnativeBuilder {
	return placement.KnativeService(w.Doc().Name()).RevisionName(w.Meta.Field("name").Text()).Labels(w.Labels())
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

func refuseReusedName(w serving.Workload, live *adapter.Live) {
	name, taken := w.Meta.Field("name"), live.Meta.Field("name")
	if live.Assumed {
		taken = live.Doc().Field("status", "latestCreatedRevisionName")
	}
	if name.Text() != "" && name.Text() == taken.Text() && !w.LooseShape().Within(live.LooseShape()) {
		w.Doc().Fail(field.Invalid(name.Path(), name.Text(), "Knative refuses a changed template under the live revision's name; choose a new one"))
	}
}
