// Package adapter is what ksvcplacement and isvcplacement share: writing a
// Spread into one workload, for the revision that this very write will make.
package adapter

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
)

// Job is one workload to spread.
type Job struct {
	workload.Template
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
	workload.Template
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

// Run writes the constraints, recording problems and findings on the document.
func (j Job) Run() {
	earlier := j.earlier()
	current, next, certain := j.generations(earlier)
	certain = certain && !j.Doubtful
	if j.Live != nil && j.KeepServiceLinks(j.Live.Template) && current > 0 {
		trial := j
		trial.Template = j.In(j.Doc().Fork())
		if predicts := trial.write(current); trial.Doc().Err() == nil && trial.sameAsLive(earlier, predicts) {
			j.write(current)
			j.keepNotes()
			j.doubt(certain || !predicts)
			return
		}
	}
	if j.write(max(next, 1)) {
		j.require(next)
		note := workload.Prediction{Generation: next}
		note.Exact, note.Loose = j.Digests()
		if earlier.Generation == next && j.Live != nil && !j.Live.Assumed {
			note.Attempt = earlier.Attempt + 1
		}
		j.Annotation(record.Revision).Set(record.Encode(note))
		j.doubt(certain)
	} else {
		j.Annotation(record.Revision).Delete()
	}
	if j.Live != nil && j.Kind == workload.KnativeService {
		j.RefuseReusedName(j.Live.Template, j.Live.Assumed)
	}
}

// keepNotes restores what Berth has left in the live template, since dropping it would be a change.
func (j Job) keepNotes() {
	if adoption, adopted := j.Live.Adopted(); adopted {
		j.Meta.Field("name").Set(adoption.Revision)
	}
	for _, key := range []string{record.Revision, record.Adoption, record.Goal} {
		j.Annotation(key).SetText(j.Live.Annotation(key).Text())
	}
}

// Identity returns the pods that the workload has, or that writing it as it stands will give.
func (j Job) Identity() (placement.Pods, error) {
	earlier := j.earlier()
	current, generation, _ := j.generations(earlier)
	if current > 0 && j.KeepServiceLinks(j.Live.Template) && j.sameAsLive(earlier, earlier.Generation > 0) {
		generation = current
	}
	pods, err := j.Pods(max(generation, 1))
	if j.Record(nil, err); pods.Generation() > 0 {
		j.require(generation)
	}
	return check.Built(pods, j.Doc().Problems)
}

func (j Job) require(generation int64) {
	if generation == 0 {
		j.Doc().Fail(field.Required(field.NewPath("options", "LiveGeneration"),
			"the last revision has a name of its own, which does not tell the next number; give the generation, name the revision, or select by stable labels"))
	}
}

func (j Job) earlier() workload.Prediction {
	if j.Live == nil {
		return workload.Prediction{}
	}
	return record.At[workload.Prediction](j.Live.Annotation(record.Revision))
}

// generations returns the generation of the live template and that which a change
// would get. The first is 0 if there is none, the second if it cannot be known.
func (j Job) generations(earlier workload.Prediction) (current, next int64, certain bool) {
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
func (j Job) sameAsLive(earlier workload.Prediction, predicts bool) bool {
	switch {
	case !predicts:
		likeness, sameBounds := j.Compare(j.Live.Template)
		return earlier.Generation == 0 && likeness == workload.Same && sameBounds
	case j.Live.Assumed && earlier.Generation > 0:
		// The digest from before the webhooks tells their defaults from an edit.
		_, loose := j.Digests()
		return loose == earlier.Loose
	}
	// A wrong "same" would leave a dead selector, so no default is assumed here.
	exact := j.Digest()
	if exact == j.Live.Digest() {
		return true
	}
	// An earlier release's rollout may have left other bounds in the template, which a write mends with a new revision.
	return exact == earlier.Exact && (j.SameBounds(j.Live.Template) || j.Kind == workload.KnativeService && j.Meta.Field("name").Exists())
}

func (j Job) doubt(certain bool) {
	if !certain {
		j.Spec.Field("topologySpreadConstraints").Note(placement.CodeRevisionUncertain,
			"the live status lags behind the last write, and Knative may merge or skip quick edits, so the selector may name the wrong revision",
			"apply again once the status has caught up, or select by stable labels")
	}
}

// write applies the Spread for one generation, and reports whether the result depends on it.
func (j Job) write(generation int64) (predicts bool) {
	pods, err := j.Pods(generation)
	if j.Record(nil, err); err != nil {
		return false
	}
	noteKey, constraints := j.RecordKey(record.Spread), j.Spec.Field("topologySpreadConstraints")
	var template corev1.PodTemplateSpec
	template.Annotations = record.Put(nil, record.Spread, j.Annotation(noteKey).Text())
	template.Spec.TopologySpreadConstraints = object.Get[[]corev1.TopologySpreadConstraint](constraints)
	findings, err := j.Spread.Apply(&template, pods)
	if j.Record(findings, err); err != nil {
		return false
	}
	note := template.Annotations[record.Spread]
	object.SetList(constraints, template.Spec.TopologySpreadConstraints)
	j.Annotation(noteKey).SetText(note)
	if note != "" && j.Mode == berth.Serverless && j.Features != nil && !placement.SpreadFlag.EnabledIn(j.Features) {
		constraints.Forbid("Knative refuses this unless " + string(placement.SpreadFlag) + " is enabled in config-features")
	}
	return note != "" && j.Spread.SelectBy() == placement.ByApp && pods.Generation() > 0 && pods.AppLabel() == pods.Revision()
}
