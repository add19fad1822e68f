// Package isvcplacement applies a [placement.Spread] to a KServe InferenceService.
//
// A service is a *v1beta1.InferenceService of any KServe release, or an
// *unstructured.Unstructured.
package isvcplacement

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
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
	doc, live, jobs, err := open(service, options)
	if err != nil {
		return nil, err
	}
	var findings berth.Findings
	for _, job := range jobs {
		if job.Mode == berth.ModelMesh {
			findings = append(findings, berth.Finding{
				Code:    placement.CodeModelMeshSkipped,
				Field:   job.Spec.Path().String(),
				Message: "a ModelMesh predictor has no pods of its own, and was left alone",
				Cure:    "spread the ServingRuntime's pods instead",
			})
			continue
		}
		job.Spread = spread
		found, unchanged := job.Run()
		if unchanged {
			job.Annotation(record.Goal).SetText(job.Live.Annotation(record.Goal).Text())
		}
		findings = slices.Concat(findings, found, checkHostName(job), checkCanaries(job))
	}
	return adapter.Finish(doc, live, findings)
}

// Pods returns the identity of the pods that a component has, or that writing the
// service will give. Call it after Apply.
func Pods(service runtime.Object, component berth.Component, options Options) (placement.Pods, error) {
	doc, _, jobs, err := open(service, options)
	if err != nil {
		return placement.Pods{}, err
	}
	for _, job := range jobs {
		if job.Component == component {
			return job.Identity()
		}
	}
	doc.Fail(field.Invalid(field.NewPath("component"), string(component), "the service has no pods of this component"))
	return placement.Pods{}, doc.Err()
}

func open(service runtime.Object, options Options) (doc, live *object.Doc, jobs []adapter.Job, err error) {
	if doc, err = object.Open(service, serving.InferenceService, nil); err != nil {
		return nil, nil, nil, err
	}
	if live, err = serving.OpenLive(options.Live, serving.InferenceService, doc); err != nil {
		return nil, nil, nil, err
	}
	workloads := serving.Components(doc, serving.ModeOf(doc, live, options.DefaultMode))
	if err := doc.Err(); err != nil {
		return nil, nil, nil, err
	}
	stored := live
	if stored == nil {
		stored = doc.Fork()
	}
	for _, w := range workloads {
		jobs = append(jobs, newJob(w, stored, live == nil, options))
	}
	return doc, live, jobs, nil
}

func newJob(w serving.Workload, stored *object.Doc, assumed bool, options Options) adapter.Job {
	job := adapter.Job{Workload: w, Features: options.KnativeFeatures}
	builder := placement.InferenceService(w.Doc().Name()).Component(w.Component).Mode(w.Mode)
	if w.Component == berth.Predictor || w.Component == berth.Worker {
		builder = builder.Labels(options.RuntimeLabels).PredictorName(w.Meta.Field("name").Text())
	}
	builder = builder.Labels(w.Labels())
	suffixed := options.DefaultSuffix

	latest := stored.Field("status", "components").Key(string(w.Component)).Field("latestCreatedRevision")
	// Stopping a service deletes its Knative Services, so numbers start again.
	exists := w.Mode == berth.Serverless && !serving.Stopped(stored) && w.In(stored).Spec.Exists()
	switch {
	case exists && latest.Text() != "":
		next, err := builder.After(latest.Text()).Build()
		if suffixed = err != nil; suffixed {
			next, err = builder.DefaultSuffix().After(latest.Text()).Build()
		}
		if _, otherFault := builder.Build(); err != nil && otherFault == nil {
			w.Doc().Fail(field.Invalid(latest.Path(), latest.Text(), "is not a revision of this component, so the next one cannot be told from it"))
		}
		job.Live = &adapter.Live{Workload: w.In(stored), Assumed: assumed, Created: max(next.Generation()-1, 0)}
	case exists && !assumed && stored.Stored():
		job.Live = &adapter.Live{Workload: w.In(stored)}
	}
	// observedGeneration tells nothing: KServe copies it from one component's Knative Service.
	job.Doubtful = exists && stored.Stored() && !stored.Field("status", "components").Exists()
	if suffixed {
		builder = builder.DefaultSuffix()
	}
	job.Pods = func(generation int64) (placement.Pods, error) { return builder.Generation(generation).Build() }
	return job
}

func checkHostName(job adapter.Job) berth.Findings {
	pods, err := job.Pods(1)
	if err != nil || job.Mode != berth.RawDeployment || job.Component == berth.Worker {
		return nil
	}
	namespace := job.Doc().Namespace()
	if namespace == "" {
		namespace = "default"
	}
	host := strings.TrimPrefix(pods.AppLabel(), "isvc.") + "-" + namespace
	if len(host) <= validation.DNS1123LabelMaxLength {
		return nil
	}
	return berth.Findings{{
		Code:    placement.CodeHostNameTooLong,
		Field:   "metadata.name",
		Message: fmt.Sprintf("KServe's default domain template needs %q to fit in 63 characters, and otherwise starts no pod", host),
		Cure:    "shorten the name, or change the cluster's domainTemplate",
	}}
}

func checkCanaries(job adapter.Job) berth.Findings {
	canaries := job.Doc().Field("spec", "canary")
	if job.Component != berth.Predictor || job.Spread.SelectBy() != placement.ByApp || len(canaries.Items()) == 0 || !job.Annotation(record.Spread).Exists() {
		return nil
	}
	return berth.Findings{{
		Code:    placement.CodeSelectorMayMatchNothing,
		Field:   canaries.Path().String(),
		Message: "a canary inherits the predictor's constraints but has an app label of its own, so its pods are not spread",
		Cure:    "select by stable labels",
	}}
}
