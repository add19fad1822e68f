// Package isvcplacement applies a [placement.Spread] to a KServe InferenceService.
//
// A service is a *v1beta1.InferenceService of any KServe release, or an
// *unstructured.Unstructured.
package isvcplacement

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/internal/adapter"
)

// Options is what Apply cannot read from the service. The zero value suits a new
// one on a stock cluster.
type Options struct {
	// Live is the service as the cluster has it, or nil if it has none. A service
	// that was itself read from the cluster needs no Live.
	Live runtime.Object
	// DefaultMode is the cluster's mode for a service that names none. Empty means Serverless.
	DefaultMode berth.Mode
	// DefaultSuffix says that component names end in "-default", as under KServe
	// 0.10. For a live Serverless component the status decides.
	DefaultSuffix bool
	// RuntimeLabels are the pod labels of the predictor's ServingRuntime, which
	// can hold an app label that the service does not show.
	RuntimeLabels map[string]string
	// KnativeFeatures is the data of Knative's config-features. If it is not nil,
	// Apply refuses to write constraints that Knative would refuse.
	KnativeFeatures map[string]string
}

// Apply merges the constraints into each component, as [placement.Spread.Apply]
// does, for the revision that writing the service will make. Call it last: any
// later change to a component, or to the service's labels or annotations, would
// move that revision's number.
func Apply(service runtime.Object, spread placement.Spread, options Options) (berth.Findings, error) {
	w, err := open(service, options)
	if err != nil {
		return nil, err
	}
	stored := cmp.Or(w.Live, w.Fork())
	for _, t := range w.Templates {
		if t.Mode == berth.ModelMesh {
			t.Spec.Note(placement.CodeModelMeshSkipped, "a ModelMesh predictor has no pods of its own, and was left alone", "spread the ServingRuntime's pods instead")
			continue
		}
		job := newJob(t, stored, w.Live == nil, options)
		job.Spread = spread
		job.Run()
		checkHostName(job)
		checkCanaries(job)
	}
	return w.Commit()
}

// Pods returns the identity of the pods that a component has, or that writing the
// service will give. Call it after Apply.
func Pods(service runtime.Object, component berth.Component, options Options) (placement.Pods, error) {
	w, err := open(service, options)
	if err != nil {
		return placement.Pods{}, err
	}
	found := w.Find(string(component), field.NewPath("component"))
	if len(found) == 0 {
		return placement.Pods{}, w.Err()
	}
	return newJob(found[0], cmp.Or(w.Live, w.Fork()), w.Live == nil, options).Identity()
}

func open(service runtime.Object, options Options) (*workload.Workload, error) {
	return workload.InferenceService.Open(service, workload.Options{Live: options.Live, DefaultMode: options.DefaultMode})
}

func newJob(t workload.Template, stored *object.Doc, assumed bool, options Options) adapter.Job {
	job := adapter.Job{Template: t, Features: options.KnativeFeatures}
	builder := placement.InferenceService(t.Doc().Name()).Component(t.Component()).Mode(t.Mode)
	if t.Component() == berth.Predictor || t.Component() == berth.Worker {
		builder = builder.Labels(options.RuntimeLabels).PredictorName(t.Meta.Field("name").Text())
	}
	builder = builder.Labels(t.Labels())
	suffixed := options.DefaultSuffix

	latest := stored.Field("status", "components").Key(t.Role).Field("latestCreatedRevision")
	// Stopping a service deletes its Knative Services, so numbers start again.
	exists := t.Mode == berth.Serverless && !workload.Stopped(stored) && t.In(stored).Spec.Exists()
	switch {
	case exists && latest.Text() != "":
		next, err := builder.After(latest.Text()).Build()
		if suffixed = err != nil; suffixed {
			next, err = builder.DefaultSuffix().After(latest.Text()).Build()
		}
		if _, otherFault := builder.Build(); err != nil && otherFault == nil {
			t.Doc().Fail(field.Invalid(latest.Path(), latest.Text(), "is not a revision of this component, so the next one cannot be told from it"))
		}
		job.Live = &adapter.Live{Template: t.In(stored), Assumed: assumed, Created: max(next.Generation()-1, 0)}
	case exists && !assumed && stored.Stored():
		job.Live = &adapter.Live{Template: t.In(stored)}
	}
	// observedGeneration tells nothing: KServe copies it from one component's Knative Service.
	job.Doubtful = exists && stored.Stored() && !stored.Field("status", "components").Exists()
	if suffixed {
		builder = builder.DefaultSuffix()
	}
	job.Pods = func(generation int64) (placement.Pods, error) { return builder.Generation(generation).Build() }
	return job
}

func checkHostName(job adapter.Job) {
	pods, err := job.Pods(1)
	host := strings.TrimPrefix(pods.AppLabel(), "isvc.") + "-" + cmp.Or(job.Doc().Namespace(), "default")
	if err == nil && job.Mode == berth.RawDeployment && job.Component() != berth.Worker && len(host) > validation.DNS1123LabelMaxLength {
		job.Doc().Field("metadata", "name").Note(placement.CodeHostNameTooLong,
			fmt.Sprintf("KServe's default domain template needs %q to fit in 63 characters, and otherwise starts no pod", host),
			"shorten the name, or change the cluster's domainTemplate")
	}
}

func checkCanaries(job adapter.Job) {
	canaries := job.Doc().Field("spec", "canary")
	if job.Component() == berth.Predictor && job.Spread.SelectBy() == placement.ByApp && len(canaries.Items()) > 0 && job.Annotation(record.Spread).Exists() {
		canaries.Note(placement.CodeSelectorMayMatchNothing,
			"a canary inherits the predictor's constraints but has an app label of its own, so its pods are not spread", "select by stable labels")
	}
}
