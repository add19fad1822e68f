package placement

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// job is one template to spread, for the revision that this very write will make.
type job struct {
	workload.Template
	paths  check.Paths
	spread Spread
	pods   podsFunc
	// stored is the template in the live object, or else in this one as it came.
	stored workload.Template
	// live is nil for a workload that the cluster does not have.
	live *liveTemplate
	// isPredicted says that the pods' labels follow from a controller's rules. hasNoRevisions says that those name no revision.
	isPredicted, hasNoRevisions bool
	// review checks what only this kind can get wrong, once the constraints are written. It may be nil.
	review func(job)
	// features is Knative's config-features. It is nil if that is unknown, or if the pods run without Knative.
	features map[string]string
	// doubtful means that the status may be behind, though not surely enough to predict otherwise.
	doubtful bool
}

// podsFunc builds the identity of a generation's pods.
type podsFunc func(generation int64, paths check.Paths) (Pods, error)

// liveTemplate is the stored form of the template.
type liveTemplate struct {
	workload.Template
	// assumed means that it is the incoming object itself, which may hold edits
	// that the cluster has not seen.
	assumed bool
	// created is the generation of the last created revision, and generation that
	// of the Configuration. Either is 0 if unknown.
	created, generation int64
	// named means that the last revision has a name of its own.
	named bool
	// lagging means that the status is known to be behind the spec, and settled that it is known not to be.
	lagging, settled bool
}

// run writes the constraints, recording problems and findings on the document. It reports whether the live revision stays.
func (j job) run() (keepsRevision bool) {
	earlier := j.earlier()
	current, next, certain := j.generations(earlier)
	certain = certain && !j.doubtful
	if j.live != nil && j.KeepServiceLinks(j.live.Template) && current > 0 {
		trial := j
		trial.Template = j.In(j.Doc().Fork())
		if predicts := trial.write(current); trial.Doc().Err() == nil && trial.sameAsLive(earlier, predicts) {
			j.write(current)
			j.keepNotes()
			j.doubt(certain || !predicts)
			return true
		}
	}
	if j.write(max(next, 1)) {
		if next == 0 {
			requireGeneration(j.Doc())
		}
		note := workload.Prediction{Generation: next}
		note.Exact, note.Loose = j.Digests()
		if earlier.Generation == next && j.live != nil && !j.live.assumed {
			note.Attempt = earlier.Attempt + 1
		}
		j.Annotation(record.Revision).Set(record.Encode(note))
		j.doubt(certain)
	} else {
		j.Annotation(record.Revision).Delete()
	}
	if j.live != nil && j.Kind.NamesRevisions {
		j.RefuseReusedName(j.live.Template, j.live.assumed)
	}
	return false
}

// keepNotes restores what Berth has left in the live template, since dropping it would be a change.
func (j job) keepNotes() {
	if adoption, adopted := j.live.Adopted(); adopted {
		j.Meta.Field("name").Set(adoption.Revision)
	}
	for _, key := range []string{record.Revision, record.Adoption, record.Goal} {
		j.Annotation(key).SetText(j.live.Annotation(key).Text())
	}
}

// predictPods returns the pods that the workload has, or that writing it as it stands will give.
// If their number cannot be known, it returns those of the first revision.
func (j job) predictPods() (_ Pods, known bool) {
	earlier := j.earlier()
	current, generation, _ := j.generations(earlier)
	if current > 0 && j.KeepServiceLinks(j.live.Template) && j.sameAsLive(earlier, earlier.Generation > 0) {
		generation = current
	}
	pods, err := j.pods(max(generation, 1), j.paths)
	j.Record(nil, err)
	return pods, generation > 0 || pods.Generation() == 0
}

func requireGeneration(doc *object.Doc) {
	doc.Fail(field.Required(field.NewPath("options", "Related"),
		"the last revision has a name of its own, which does not tell the next number; pass the live Configuration, name the revision, or select by stable labels"))
}

func (j job) earlier() workload.Prediction {
	if j.live == nil {
		return workload.Prediction{}
	}
	return record.At[workload.Prediction](j.live.Annotation(record.Revision))
}

// generations returns the generation of the live template and that which a change
// would get. The first is 0 if there is none, the second if it cannot be known.
func (j job) generations(earlier workload.Prediction) (current, next int64, certain bool) {
	live := j.live
	switch {
	case live == nil:
		return 0, 1, true
	case live.generation > 0 && (live.created == 0 || live.lagging):
		return live.generation, live.generation + 1, true
	case live.generation > 0:
		return live.created, live.generation + 1, true
	case live.named:
		return 0, 0, true
	}
	created := max(live.created, 1)
	pending := !live.settled && (earlier.Generation == created+1 || live.lagging && earlier.Generation > created)
	switch {
	case pending && live.assumed && !live.lagging:
		// Most likely our own output, which the cluster has not seen.
		return created + 1, created + 1, !live.Doc().Stored()
	case pending:
		return earlier.Generation, earlier.Generation + 1, false
	}
	return created, created + 1, !live.lagging && live.created > 0
}

// sameAsLive reports whether the workload, written for the live generation, would leave it be.
func (j job) sameAsLive(earlier workload.Prediction, predicts bool) bool {
	switch {
	case !predicts:
		likeness, sameBounds := j.Compare(j.live.Template)
		return earlier.Generation == 0 && likeness == workload.Same && sameBounds
	case j.live.assumed && earlier.Generation > 0:
		// The digest from before the webhooks tells their defaults from an edit.
		_, loose := j.Digests()
		return loose == earlier.Loose
	}
	// A wrong "same" would leave a dead selector, so no default is assumed here.
	exact := j.Digest()
	if exact == j.live.Digest() {
		return true
	}
	// An earlier release's rollout may have left other bounds in the template, which a write mends with a new revision.
	isNamed := j.Kind.NamesRevisions && j.Meta.Field("name").Exists()
	return exact == earlier.Exact && (isNamed || j.SameBounds(j.live.Template))
}

func (j job) doubt(certain bool) {
	if !certain {
		j.Spec.Field("topologySpreadConstraints").Note(CodeRevisionUncertain,
			"the live status lags behind the last write, and Knative may merge or skip quick edits, so the selector may name the wrong revision",
			"apply again once the status has caught up, or select by stable labels")
	}
}

// write applies the Spread for one generation, and reports whether the result depends on it.
func (j job) write(generation int64) (predicts bool) {
	pods, err := j.pods(generation, j.paths)
	j.Record(nil, err)
	if err != nil {
		return false
	}
	noteKey, constraints := j.RecordKey(record.Spread), j.Spec.Field("topologySpreadConstraints")
	var template corev1.PodTemplateSpec
	template.Annotations = record.Put(nil, record.Spread, j.Annotation(noteKey).Text())
	template.Spec.TopologySpreadConstraints = object.Get[[]corev1.TopologySpreadConstraint](constraints)
	findings, err := j.spread.apply(&template, j.paths, &pods, func() confinement { return j.confinement(&pods) })
	j.Record(findings, err)
	if err != nil {
		return false
	}
	note := template.Annotations[record.Spread]
	object.SetList(constraints, template.Spec.TopologySpreadConstraints)
	j.Annotation(noteKey).SetText(note)
	if note != "" && j.features != nil && !SpreadFlag.EnabledIn(j.features) {
		constraints.Forbid("Knative refuses this unless " + string(SpreadFlag) + " is enabled in config-features")
	}
	return note != "" && j.spread.selecting == onApp && pods.Generation() > 0 && pods.AppLabel() == pods.Revision()
}
