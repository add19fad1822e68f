package placement

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// describeComponent tells a job what an InferenceService's status says of a component's revisions.
func (v *view) describeComponent(j *job) {
	builder := InferenceService(v.Name()).Component(j.Component()).Mode(j.Mode)
	if j.Component() == berth.Predictor || j.Component() == berth.Worker {
		builder = builder.Labels(j.RuntimeLabels).PredictorName(j.Meta.Field("name").Text())
	}
	builder = builder.Labels(j.Labels())

	j.isPredicted, j.review = true, reviewComponent
	j.hasNoRevisions = j.Mode == berth.RawDeployment
	if !j.hasNoRevisions {
		j.features = v.options.Cluster.Knative.Features
	}

	stored, suffixed := j.stored, v.options.Cluster.KServe.DefaultSuffix
	components := v.stored.Field("status", "components")
	latest := components.Key(j.Role).Field("latestCreatedRevision")
	// Stopping a service deletes its Knative Services, so numbers start again.
	exists := j.Mode == berth.Serverless && !workload.Stopped(v.stored) && stored.Spec.Exists()
	switch {
	case exists && latest.Text() != "":
		j.live = &liveTemplate{Template: stored, assumed: v.Live == nil}
		j.live.created, suffixed = v.generationOf(latest, builder)
	case exists && v.Live != nil && v.stored.Stored():
		j.live = &liveTemplate{Template: stored}
	}
	// observedGeneration tells nothing: KServe copies it from one component's Knative Service.
	j.doubtful = exists && v.stored.Stored() && !components.Exists()
	if suffixed {
		builder = builder.DefaultSuffix()
	}
	j.pods = func(generation int64, paths check.Paths) (Pods, error) {
		return builder.Generation(generation).build(paths)
	}
}

// generationOf reads the name of a component's revision.
func (v *view) generationOf(revision object.Node, component KServeBuilder) (generation int64, suffixed bool) {
	if next, err := component.After(revision.Text()).Build(); err == nil {
		return next.Generation() - 1, false
	}
	next, err := component.DefaultSuffix().After(revision.Text()).Build()
	if _, otherFault := component.Build(); err != nil && otherFault == nil {
		v.Fail(field.Invalid(revision.Path(), revision.Text(), "is not a revision of this component, so the next one cannot be told from it"))
	}
	return max(next.Generation()-1, 0), true
}

func reviewComponent(j job) {
	j.checkHostName()
	j.checkCanaries()
}

func (j job) checkHostName() {
	if j.Mode != berth.RawDeployment || j.Component() == berth.Worker {
		return
	}
	pods, err := j.pods(1, j.paths)
	host := strings.TrimPrefix(pods.AppLabel(), rawPrefix) + "-" + cmp.Or(j.Doc().Namespace(), "default")
	if err == nil && len(host) > validation.DNS1123LabelMaxLength {
		j.Doc().Field("metadata", "name").Note(CodeHostNameTooLong,
			fmt.Sprintf("KServe's default domain template needs %q to fit in 63 characters, and otherwise starts no pod", host),
			"shorten the name, or change the cluster's domainTemplate")
	}
}

func (j job) checkCanaries() {
	if j.spread.selecting == onApp && j.Annotation(record.Spread).Exists() && j.hasCanaries() {
		j.Doc().Field("spec", "canary").Note(CodeSelectorMayMatchNothing,
			"a canary inherits the predictor's constraints but has an app label of its own, so its pods are not spread", "select by stable labels")
	}
}
