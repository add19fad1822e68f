package drive

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

// Options is isvcrollout's, which has all that ksvcrollout's has.
type Options struct {
	Now         time.Time
	Capacity    corev1.ResourceList
	Cluster     sidecar.Cluster
	Replaces    string
	NewPercent  int
	TrueBounds  bool
	Costs       map[berth.Component]corev1.ResourceList
	DefaultMode berth.Mode
}

// Rollout is one look at one service.
type Rollout struct {
	Options
	kind    object.Kind
	policy  rollout.Policy
	knative hidden.Knative
	seen    *observed
	// live is nil if the cluster lacks the service, and replaced if it lacks the one to replace.
	desired, live, replaced *object.Doc
	parts                   []*part
	findings                berth.Findings
}

// Open reads the desired service and the observed objects.
func Open(kind object.Kind, desired runtime.Object, objects []runtime.Object, policy rollout.Policy, options Options) (*Rollout, error) {
	doc, err := object.Open(desired, kind, nil)
	if err != nil {
		return nil, err
	}
	r := &Rollout{Options: options, kind: kind, policy: policy, knative: hidden.Of(options.Cluster), desired: doc}
	doc.Unstore()
	r.checkOptions()
	if err := doc.Err(); err != nil {
		return nil, err
	}
	if r.seen, err = observe(objects, doc.Namespace()); err != nil {
		return nil, err
	}
	r.live, r.replaced = r.seen.named(kind, doc.Name()), r.seen.named(kind, r.Replaces)
	workloads := r.workloads()
	if err := r.err(); err != nil {
		return nil, err
	}
	for _, w := range workloads {
		r.parts = append(r.parts, r.newPart(w))
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	if err := r.checkTuning(); err != nil {
		return nil, err
	}
	for _, p := range r.parts {
		p.measure()
	}
	r.reviewCapacity()
	r.reviewUnwanted()
	return r, r.err()
}

func (r *Rollout) checkOptions() {
	doc := r.desired
	for _, name := range []string{"name", "namespace"} {
		if node := doc.Field("metadata", name); node.Text() == "" {
			doc.Fail(field.Required(node.Path(), ""))
		}
	}
	doc.Fail(check.Range("options.NewPercent", r.NewPercent, 0, 100)...)
	if r.Replaces == "" && r.NewPercent > 0 {
		doc.Fail(field.Required(field.NewPath("options", "Replaces"), "NewPercent is the traffic between two services"))
	}
	if r.Replaces != "" && r.Replaces == doc.Name() {
		doc.Fail(field.Invalid(field.NewPath("options", "Replaces"), r.Replaces, "must be another service; leave it empty to update this one"))
	}
}

func (r *Rollout) workloads() []serving.Workload {
	if r.kind == serving.KnativeService {
		template := serving.Template(r.desired)
		template.Disown()
		checkTraffic(r.desired)
		return []serving.Workload{template}
	}
	mode := serving.ModeOf(r.desired, nil, r.DefaultMode)
	if r.live != nil {
		if liveMode := serving.ModeOf(r.live, nil, r.DefaultMode); !r.desired.Field("metadata", "annotations").Key(serving.ModeAnnotation).Exists() {
			if mode == berth.RawDeployment && liveMode == berth.Serverless && r.seen.first(serving.KnativeService, map[string]string{serving.InferenceServiceLabel: r.desired.Name()}) == nil {
				r.desired.Fail(field.Invalid(field.NewPath("options", "DefaultMode"), string(mode), "the live service is Serverless, and Knative's objects were not read; give Serverless"))
			}
			mode = liveMode
		} else if liveMode != mode {
			r.desired.Fail(field.Forbidden(field.NewPath("metadata", "annotations").Key(serving.ModeAnnotation), "a live service cannot change its mode; deploy it under another name"))
		}
	}
	workloads := serving.Components(r.desired, mode)
	for _, w := range workloads {
		w.Annotation(record.Goal).Delete()
		r.checkComponent(w)
	}
	return workloads
}

func (r *Rollout) checkComponent(w serving.Workload) {
	refuse := func(node object.Node, why string) { r.desired.Fail(field.Forbidden(node.Path(), why)) }
	switch canary := w.Spec.Field("canaryTrafficPercent"); {
	case w.Mode == berth.ModelMesh:
		refuse(w.Spec, "a ModelMesh predictor has no pods of its own to roll out")
	case w.Component == berth.Worker:
		refuse(w.Spec, "KServe rolls a multi-node predictor at twice its size, whatever it is told")
	case canary.Int(100) != 100:
		refuse(canary, "the rollout sets this itself; use the policy's PauseAt to stop at a percent")
	case w.Mode == berth.RawDeployment && r.Replaces != "":
		refuse(w.Spec, "only Serverless services can replace one another in stages")
	case serving.Stopped(r.desired):
		refuse(r.desired.Field("metadata", "annotations").Key(serving.StopAnnotation), "a stopped service has no pods to roll out")
	}
}

func (r *Rollout) err() error {
	return check.Error(append(check.Problems(r.desired.Err()), check.Problems(r.seen.err())...)...)
}

func (r *Rollout) note(code berth.Code, at object.Node, message, cure string) {
	if finding := (berth.Finding{Code: code, Field: at.Path().String(), Message: message, Cure: cure}); !slices.Contains(r.findings, finding) {
		r.findings = append(r.findings, finding)
	}
}

// staged returns the parts that roll in stages. Between two services the
// predictor does, and the other components are there or not as a whole.
func (r *Rollout) staged() []*part {
	if r.Replaces != "" {
		return r.parts[:1]
	}
	return r.parts
}

// Next returns the next turn. Components go one after another, and none begins unless all can finish.
func (r *Rollout) Next() (rollout.Turn, error) {
	var turns []rollout.Turn
	for _, p := range r.staged() {
		turn, err := p.next()
		if err != nil {
			return rollout.Turn{}, p.locate(err)
		}
		turns = append(turns, turn)
	}
	turn := r.choose(turns)
	if unwanted := r.unwantedComponents(); turn.Step.Action == rollout.ActionDone && !r.policy.Aborts() && len(unwanted) > 0 {
		turn.Component, turn.Writes = unwanted[0], r.live.Patch(r.dropComponents)
		turn.Step = rollout.Step{Action: rollout.ActionRemove, Revision: r.nameOf(unwanted[0])}
	}
	if err := r.err(); err != nil {
		return rollout.Turn{}, err
	}
	turn.Findings = r.findings
	return turn, nil
}

func (r *Rollout) choose(turns []rollout.Turn) rollout.Turn {
	first := func(matches func(rollout.Step) bool) int {
		return slices.IndexFunc(turns, func(turn rollout.Turn) bool { return matches(turn.Step) })
	}
	blocked := first(func(s rollout.Step) bool {
		return s.Action == rollout.ActionBlocked && s.Reason != rollout.ReasonNoWayBack
	})
	active := first(func(s rollout.Step) bool { return !s.Ends() })
	ended := first(func(s rollout.Step) bool { return s.Action == rollout.ActionPaused })
	// A paused component keeps both its revisions, so a later one may have to wait for its room.
	if ended >= 0 && ended < blocked && turns[blocked].Step.Reason == rollout.ReasonNoRoom && !r.parts[blocked].begun() {
		return turns[ended]
	}
	switch {
	case blocked >= 0 && (active < 0 || blocked < active || !r.parts[active].begun()):
		return turns[blocked]
	case active >= 0:
		return turns[active]
	}
	if ended < 0 {
		ended = first(func(s rollout.Step) bool { return s.Action == rollout.ActionDone })
	}
	for i, turn := range turns {
		if ended >= 0 && turn.Step.Reason == rollout.ReasonNoWayBack {
			r.note(rollout.CodeNotRolledBack, r.parts[i].Spec, "it was unchanged, or had finished its rollout, and stays as it is", "to go back, roll out the earlier manifest")
		}
	}
	return turns[max(ended, 0)]
}

// Preview returns each staged component's whole plan.
func (r *Rollout) Preview() (map[berth.Component]rollout.Plan, error) {
	plans := map[berth.Component]rollout.Plan{}
	for _, p := range r.staged() {
		// Whatever the first turn would refuse, its preview must too.
		_, refusal := p.next()
		plan, err := rollout.Preview(p.goal, p.state)
		if err = cmp.Or(p.locate(refusal), r.err(), p.locate(err)); err != nil {
			return nil, err
		}
		plans[p.Component] = plan
	}
	return plans, nil
}
