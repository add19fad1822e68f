package submit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// run is one call for one job.
type run struct {
	*Submitter
	job      Job
	name     gang.Workload
	manifest *unstructured.Unstructured
	marked   marked
	sources  *sources

	// uid is the job's, once it has been seen.
	uid types.UID
	// checked is the job's record as it was before the others' claims were last read afresh.
	checked string
	// thought is how long the last decision took.
	thought time.Duration
	told    map[berth.Finding]bool
	last    Event
}

func (s *Submitter) start(ctx context.Context, job Job) (*run, error) {
	if s == nil || s.client == nil {
		return nil, check.Error(field.Required(field.NewPath("submitter"), "must come from New"))
	}
	w, err := workload.Open(job.Object, workload.Batched, "submitted", berth.Options{})
	if err != nil {
		return nil, err
	}
	w.Field("metadata", "namespace").Require("")
	w.Field("metadata", "name").Require("a job is found again by its name, so generateName cannot be used")
	if err := w.Err(); err != nil {
		return nil, err
	}
	// Both go into paths and selectors.
	w.Fail(check.Each(field.NewPath("metadata", "namespace"), w.Namespace(), validation.IsDNS1123Label(w.Namespace()))...)
	w.Fail(check.Each(field.NewPath("metadata", "name"), w.Name(), slices.Concat(validation.IsDNS1123Subdomain(w.Name()), validation.IsValidLabelValue(w.Name())))...)
	if err := w.Err(); err != nil {
		return nil, err
	}
	content, _ := w.Unstored().Field().Raw().(map[string]any)
	r := &run{
		Submitter: s, job: job, manifest: &unstructured.Unstructured{Object: content}, told: map[berth.Finding]bool{},
		name: gang.Workload{Kind: w.Kind.Name, Namespace: w.Namespace(), Name: w.Name()}, uid: cmp.Or(job.UID, types.UID(w.Field("metadata", "uid").Text())),
	}
	if r.marked, err = r.mark(w); err != nil {
		return nil, err
	}
	r.sources, err = s.subscribe(ctx, w, job.Colocation.MayRemake())
	return r, err
}

func (r *run) close() { r.sources.close() }

// mostTurns bounds a step in which every write meets a conflict.
const mostTurns = 8

// step takes turns until one has nothing to write.
func (r *run) step(ctx context.Context) (Event, error) {
	var findings berth.Findings
	for count := range mostTurns {
		turn, err := r.turn(ctx, count > 0)
		if errors.Is(err, kube.ErrStale) {
			continue
		}
		if err != nil {
			return Event{}, err
		}
		event := r.report(turn)
		findings = append(findings, event.Findings...)
		if len(turn.Writes) == 0 || turn.Resumes {
			event.Findings = findings
			return event, nil
		}
	}
	return Event{UID: r.uid, State: cmp.Or(r.last.State, gang.StateStarting), Message: "others keep writing to it", Findings: findings, Next: leastRest}, nil
}

// turn decides, and sends the writes.
func (r *run) turn(ctx context.Context, afresh bool) (gang.Turn, error) {
	seen, err := r.observe(ctx, afresh)
	if err != nil {
		return gang.Turn{}, err
	}
	if seen.live == nil {
		return r.create(ctx, seen)
	}
	if err := r.adoptPodGroups(ctx, seen.live); err != nil {
		return gang.Turn{}, err
	}
	turn, err := r.decide(seen.live, seen)
	// A cached pod that has since got its node must not cost a healthy job its run.
	if err == nil && len(turn.Writes) > 0 && !afresh {
		return r.turn(ctx, true)
	}
	if own := seen.live.GetAnnotations()[record.Gang]; err == nil && turn.Resumes && r.checked != own {
		if err := r.readClaimsAfresh(ctx, own); err != nil {
			return gang.Turn{}, err
		}
		turn, err = r.decide(seen.live, seen)
	}
	if err != nil {
		return gang.Turn{}, err
	}
	r.board.noteAhead(r.name, turn.Ahead, time.Now())
	return turn, r.send(ctx, turn.Writes)
}

// observe also tells whether the job is still the one that the call began with.
func (r *run) observe(ctx context.Context, afresh bool) (observed, error) {
	seen, err := r.sources.read(ctx, afresh)
	if err != nil {
		return seen, err
	}
	isGone := seen.live == nil || seen.live.GetDeletionTimestamp() != nil
	if isGone && !afresh && r.uid != "" {
		return r.observe(ctx, true)
	}
	switch {
	case seen.isBeingRemade:
		r.uid = ""
	case seen.live == nil && r.uid == "":
	case isGone || r.uid != "" && r.uid != seen.live.GetUID():
		return r.observeEnd(ctx, seen.live)
	default:
		r.uid = seen.live.GetUID()
	}
	return seen, nil
}

// observeEnd finds a job that has ended and was then deleted, as ttlSecondsAfterFinished does.
func (r *run) observeEnd(ctx context.Context, last *unstructured.Unstructured) (observed, error) {
	if last == nil || last.GetUID() != r.uid {
		last = r.sources.self.Deleted(ctx)
	}
	if last == nil || last.GetUID() != r.uid {
		return observed{}, ErrDeleted
	}
	w, err := workload.Open(last, workload.Batched, "submitted", berth.Options{})
	if err != nil {
		return observed{}, err
	}
	if outcome, _ := w.Outcome(); outcome == "" {
		return observed{}, ErrDeleted
	}
	return observed{live: last}, nil
}

func (r *run) submission(obj *unstructured.Unstructured, seen observed) gang.Submission {
	options := berth.Options{Cluster: r.options.Cluster, Related: seen.related}
	return gang.Submission{Object: obj, Colocation: r.job.Colocation, Options: options, StuckAfter: r.job.StuckAfter, Overtakes: r.board.absentJobs()}
}

func (r *run) decide(obj *unstructured.Unstructured, seen observed) (gang.Turn, error) {
	snapshot, err := r.board.snapshot(r.sources, r.job.Colocation.TopologyKeys())
	if err != nil {
		return gang.Turn{}, err
	}
	began := time.Now()
	defer func() { r.thought = time.Since(began) }()
	return gang.Next(r.submission(obj, seen), seen.pods, snapshot, began)
}

// readClaimsAfresh follows a read, or a write, of the job with this record.
func (r *run) readClaimsAfresh(ctx context.Context, ownRecord string) error {
	if err := r.sources.catchUpOnClaims(ctx); err != nil {
		return err
	}
	r.checked = ownRecord
	return nil
}

func (r *run) send(ctx context.Context, writes []berth.Write) error {
	for _, write := range writes {
		if write.Resource == workload.Lease.Resource() {
			r.uid = "" // The job is being made anew.
		}
		if err := r.client.WriteStrictly(ctx, write); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) report(turn gang.Turn) Event {
	event := Event{UID: r.uid, State: turn.State, Message: turn.Message, Groups: turn.Groups, Obstacle: turn.Obstacle, Ahead: turn.Ahead, Next: nextAfter(turn)}
	for _, finding := range slices.Concat(r.sources.findings, r.marked.findings, turn.Findings) {
		if !r.told[finding] {
			r.told[finding], event.Findings = true, append(event.Findings, finding)
		}
	}
	isNews := event.gist() != r.last.gist() || len(event.Findings) > 0
	if isNews && r.job.OnEvent != nil {
		r.job.OnEvent(event)
	}
	r.last = event
	return event
}

// create makes the job. One that is refused for good is looked at again with the nodes as they are now.
func (r *run) create(ctx context.Context, seen observed) (gang.Turn, error) {
	turn, created, err := r.decideCreation(seen)
	if errors.As(err, new(*gang.NoFitError)) {
		if err := r.sources.catchUpOnAll(ctx); err != nil {
			return turn, err
		}
		turn, created, err = r.decideCreation(seen)
	}
	if err != nil {
		return turn, err
	}
	defer r.board.settle(r.sources, created)
	if err := r.createPodGroups(ctx, turn.Writes[0]); err != nil {
		return turn, err
	}
	if err := r.send(ctx, turn.Writes); err != nil {
		return turn, err
	}
	return turn, r.readClaimsAfresh(ctx, created.GetAnnotations()[record.Gang])
}

// decideCreation takes this process's new jobs one at a time, and shows each claim to the next before it is written. That only spares them a conflict.
func (r *run) decideCreation(seen observed) (_ gang.Turn, created *unstructured.Unstructured, _ error) {
	r.board.creating.Lock()
	defer r.board.creating.Unlock()
	turn, err := r.decide(r.marked.manifest, seen)
	if err != nil {
		return turn, nil, err
	}
	created = new(unstructured.Unstructured)
	if err := created.UnmarshalJSON(turn.Writes[0].Body); err != nil {
		return turn, nil, err
	}
	return turn, created, r.board.announce(created)
}
