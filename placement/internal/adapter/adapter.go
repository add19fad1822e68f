// Package adapter is what ksvcplacement and isvcplacement share: writing a
// Spread into one workload, for the revision that this very write will make.
package adapter

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/placement"
)

// Job is one workload to spread.
type Job struct {
	serving.Workload
	Spread placement.Spread
	// Pods builds the identity of a generation's pods.
	Pods func(generation int64) (placement.Pods, error)
	// Live is nil for a workload that the cluster does not have.
	Live *Live
	// Features is Knative's config-features, or nil if unknown.
	Features map[string]string
	// Doubtful means that the status may be behind, though not surely enough to predict otherwise.
	Doubtful bool
}

// Live is the stored form of the workload.
type Live struct {
	serving.Workload
	// Assumed means that it is the incoming object itself, which may hold edits
	// that the cluster has not seen.
	Assumed bool
	// Created is the generation of the last created revision, and Generation that
	// of the Configuration. Either is 0 if unknown.
	Created, Generation int64
	// Named means that the last revision has a name of its own.
	Named bool
	// Lagging means that the status is known to be behind the spec, and Settled that it is known not to be.
	Lagging, Settled bool
}

// Run writes the constraints, recording any problem on the document. It reports
// whether the template is known to be the live one.
func (j Job) Run() (findings berth.Findings, unchanged bool) {
	earlier := j.earlier()
	current, next, certain := j.generations(earlier)
	certain = certain && !j.Doubtful
	if j.Live != nil && j.KeepServiceLinks(j.Live.Workload) && current > 0 {
		trial := j
		trial.Workload = j.In(j.Doc().Fork())
		if _, predicts := trial.write(current); trial.Doc().Err() == nil && trial.sameAsLive(earlier, predicts) {
			findings, _ = j.write(current)
			j.Annotation(record.Revision).SetText(j.Live.Annotation(record.Revision).Text())
			return j.doubted(findings, certain || !predicts), true
		}
	}

	findings, predicts := j.write(max(next, 1))
	if !predicts {
		j.Annotation(record.Revision).Delete()
		return findings, false
	}
	j.require(next)
	note := serving.Prediction{Generation: next, Exact: record.Digest(j.Shape()), Loose: record.Digest(j.LooseShape())}
	if earlier.Generation == next && !j.Live.Assumed {
		note.Attempt = earlier.Attempt + 1
	}
	j.Annotation(record.Revision).Set(record.Encode(note))
	return j.doubted(findings, certain), false
}

// Identity returns the pods that the workload has, or that writing it as it stands will give.
func (j Job) Identity() (placement.Pods, error) {
	earlier := j.earlier()
	current, generation, _ := j.generations(earlier)
	if current > 0 && j.KeepServiceLinks(j.Live.Workload) && j.sameAsLive(earlier, earlier.Generation > 0) {
		generation = current
	}
	pods, err := j.Pods(max(generation, 1))
	if j.Fail(err); pods.Generation() > 0 {
		j.require(generation)
	}
	if err := j.Doc().Err(); err != nil {
		return placement.Pods{}, err
	}
	return pods, nil
}

func (j Job) require(generation int64) {
	if generation == 0 {
		j.Doc().Fail(field.Required(field.NewPath("options", "LiveGeneration"),
			"the last revision has a name of its own, which does not tell the next number; give the generation, name the revision, or select by stable labels"))
	}
}

func (j Job) earlier() serving.Prediction {
	if j.Live == nil {
		return serving.Prediction{}
	}
	return j.Live.Predicted()
}

// generations returns the generation of the live template and that which a change
// would get. The first is 0 if there is none, the second if it cannot be known.
func (j Job) generations(earlier serving.Prediction) (current, next int64, certain bool) {
	live := j.Live
	switch {
	case live == nil:
		return 0, 1, true
	case live.Generation > 0 && (live.Created == 0 || live.Lagging):
		return live.Generation, live.Generation + 1, true
	case live.Generation > 0:
		return live.Created, live.Generation + 1, true
	case live.Named:
		return 0, 0, true
	}
	created := max(live.Created, 1)
	pending := !live.Settled && (earlier.Generation == created+1 || live.Lagging && earlier.Generation > created)
	switch {
	case pending && live.Assumed && !live.Lagging:
		// Most likely our own output, which the cluster has not seen.
		return created + 1, created + 1, !live.Doc().Stored()
	case pending:
		return earlier.Generation, earlier.Generation + 1, false
	}
	return created, created + 1, !live.Lagging && live.Created > 0
}

// sameAsLive reports whether the workload, written for the live generation, would leave it be.
func (j Job) sameAsLive(earlier serving.Prediction, predicts bool) bool {
	switch loose := record.Digest(j.LooseShape()); {
	case !predicts:
		return earlier.Generation == 0 && loose == record.Digest(j.Live.LooseShape())
	case j.Live.Assumed && earlier.Generation > 0:
		// The digest from before the webhooks tells their defaults from an edit.
		return loose == earlier.Loose
	}
	// A wrong "same" would leave a dead selector, so no default is assumed here.
	exact := record.Digest(j.Shape())
	return exact == record.Digest(j.Live.Shape()) || exact == earlier.Exact
}

func (j Job) doubted(findings berth.Findings, certain bool) berth.Findings {
	if certain {
		return findings
	}
	return append(findings, berth.Finding{
		Code:    placement.CodeRevisionUncertain,
		Field:   j.Spec.Field("topologySpreadConstraints").Path().String(),
		Message: "the live status lags behind the last write, and Knative may merge or skip quick edits, so the selector may name the wrong revision",
		Cure:    "apply again once the status has caught up, or select by stable labels",
	})
}

// write applies the Spread for one generation, and reports whether the result depends on it.
func (j Job) write(generation int64) (findings berth.Findings, predicts bool) {
	pods, err := j.Pods(generation)
	if err != nil {
		j.Fail(err)
		return nil, false
	}
	noteKey := record.Spread
	if j.Component == berth.Worker {
		noteKey = record.WorkerSpread
	}
	constraints := j.Spec.Field("topologySpreadConstraints")
	var template corev1.PodTemplateSpec
	template.Annotations = record.Put(nil, record.Spread, j.Annotation(noteKey).Text())
	template.Spec.TopologySpreadConstraints = object.Get[[]corev1.TopologySpreadConstraint](constraints)
	findings, err = j.Spread.Apply(&template, pods)
	if err != nil {
		j.Fail(err)
		return nil, false
	}
	for i := range findings {
		findings[i].Field = j.locate(findings[i].Field)
	}
	note := template.Annotations[record.Spread]
	object.SetList(constraints, template.Spec.TopologySpreadConstraints)
	j.Annotation(noteKey).SetText(note)
	if note != "" && j.Mode == berth.Serverless && j.Features != nil && !placement.SpreadFlag.EnabledIn(j.Features) {
		j.Doc().Fail(field.Forbidden(constraints.Path(), "Knative refuses this unless "+string(placement.SpreadFlag)+" is enabled in config-features"))
	}
	return findings, note != "" && j.Spread.SelectBy() == placement.ByApp && pods.Generation() > 0 && pods.AppLabel() == pods.Revision()
}

// Fail records an error of package placement, with its fields' places in the object.
func (j Job) Fail(err error) {
	for _, problem := range check.Problems(err) {
		problem.Field = j.locate(problem.Field)
		j.Doc().Fail(problem)
	}
}

func (j Job) locate(name string) string {
	meta := j.Meta.Path().String()
	switch {
	case name == "name":
		return "metadata.name"
	case name == "mode":
		return j.Spec.Path().String()
	case name == "revisionName" || name == "predictorName":
		return meta + ".name"
	case strings.HasPrefix(name, "labels["):
		key := strings.TrimSuffix(strings.TrimPrefix(name, "labels["), "]")
		if !j.Meta.Field("labels").Key(key).Exists() {
			return "metadata." + name
		}
		return meta + "." + name
	case strings.HasPrefix(name, "metadata."):
		return meta + strings.TrimPrefix(name, "metadata")
	case strings.HasPrefix(name, "spec."):
		return j.Spec.Path().String() + strings.TrimPrefix(name, "spec")
	}
	return name
}

// Finish commits the document, unless it or the live one, which may be nil, has a problem.
func Finish(doc, live *object.Doc, findings berth.Findings) (berth.Findings, error) {
	if live != nil {
		doc.Fail(check.Problems(live.Err())...)
	}
	if err := doc.Commit(); err != nil {
		return nil, err
	}
	return findings, nil
}
