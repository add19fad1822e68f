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
	job     Job
	name    gang.Workload
	marked  marked
	sources *sources

	// uid is the job's, once it has been seen.
	uid types.UID
	// checked is the job's record as it was before the others' claims were last read afresh.
	checked string
	// decisionTime is how long the last decision took.
	decisionTime time.Duration
	told         map[berth.Finding]bool
	last         Event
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
	badName := slices.Concat(validation.IsDNS1123Subdomain(w.Name()), validation.IsValidLabelValue(w.Name()))
	w.Fail(check.Each(field.NewPath("metadata", "name"), w.Name(), badName)...)
	if err := w.Err(); err != nil {
		return nil, err
	}
	content, _ := w.Unstored().Field().Raw().(map[string]any)
	r := &run{
		Submitter: s,
		job:       job,
		name:      gang.Workload{Kind: w.Kind.Name, Namespace: w.Namespace(), Name: w.Name()},
		uid:       cmp.Or(job.UID, types.UID(w.Field("metadata", "uid").Text())),
		told:      map[berth.Finding]bool{},
	}
	if r.marked, err = r.mark(w, &unstructured.Unstructured{Object: content}); err != nil {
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
	defer func() { r.decisionTime = time.Since(began) }()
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
			r.told[finding] = true
			event.Findings = append(event.Findings, finding)
		}
	}
	isNews := event.gist() != r.last.gist() || len(event.Findings) > 0
	if isNews && r.job.OnEvent != nil {
		r.job.OnEvent(event)
	}
	r.last = event
	return event
}
