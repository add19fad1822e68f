package driver

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/platform"
)

const (
	// firstContact is how long a driver tries a server that has never answered it, whose address may be wrong.
	firstContact = 20 * time.Second
	// idle is the longest time between two looks at the caches. Others' changes wake no run, and some of what they mean changes with the clock.
	idle = 5 * time.Second
)

// role is what a call may do.
type role int

const (
	// A writer takes steps, and claims room for them.
	writer role = iota
	// A previewer writes nothing.
	previewer
	// An amender changes only the record, and needs no room.
	amender
)

// run is one call. Nothing in it is needed to go on safely after a crash.
type run struct {
	driver  *Driver
	request Rollout
	role    role

	// These are filled by ensureOpen.
	desired  []*workload.Workload
	config   platformConfig
	settings settings
	sources  sources
	router   router
	recorder recorder

	gate     gate
	progress progress
	place    place
	history  history
	// times is nil unless the run is taken step by step.
	times *timekeeper
	// answers is nil until the dry runs have been made.
	answers *answers

	startedAt time.Time
	// lookBy is when to take the next step if nothing changes.
	lookBy  time.Time
	backoff kube.Backoff
}

// history is what a run has seen and done.
type history struct {
	// begun says that the last look found the rollout under way.
	begun bool
	// templates has the components whose template this run has sent, or seen in force.
	templates map[string]templateState
	// uids has those of the services that it has seen, by name. That of one which it has only created is empty.
	uids map[string]types.UID
	// wrote says that this run has sent a step, and resumed that it goes on with a run of the same version that had.
	wrote, resumed bool
	// hasTimes says that it goes on with the times that an earlier run has kept.
	hasTimes bool
	// goesBackFor is the failure for which this run goes back, or nil.
	goesBackFor error
	// abandonedAt is when the rollout was last driven, if this run is to put it back for that.
	abandonedAt time.Time
	// ending is set once the run has its error, and has only to leave things in order.
	ending *ending
	// conflicts counts the steps in a row whose write came too late.
	conflicts int
	// stall is that of the last look.
	stall *rollout.Stall
	// failedCall is the transient error of the last step, or nil.
	failedCall error
}

func (d *Driver) newRun(request Rollout, as role) *run {
	r := &run{driver: d, request: request.completed(), role: as}
	r.sources = sources{caches: d.caches, changed: kube.NewSignal(), sharedLists: map[kube.Query]kube.Objects{}}
	r.router = router{given: request.Router, client: d.client, poll: d.options.Poll}
	r.recorder = recorder{driver: d, request: &r.request}
	r.gate = gate{hold: request.Hold, checks: request.Check != nil}
	r.place.wake = r.sources.changed
	return r
}

func (r *run) start() {
	r.startedAt = r.driver.now()
	r.progress = newProgress(cmp.Or(r.request.StepTimeout, 10*time.Minute), r.request.OnEvent, r.startedAt)
}

func (r *run) close() {
	r.driver.turns.leave(&r.place)
	r.sources.close()
}

// attempt is the work of one step. Its result counts only if there is no error.
type attempt func(context.Context, *run) (result, error)

type result int

const (
	failed result = iota
	finished
	// underWay waits for the cluster to change.
	underWay
	// outdated has not acted on its decision, and wants a new one.
	outdated
	// tookOver has claimed the record from another version, whose call may still write a step.
	tookOver
)

// outcome is what a step tells its caller: the end, or when to take the next.
type outcome struct {
	ended bool
	err   error

	after time.Duration
	// soonerOnChange says that a change on the cluster should cut that time short.
	soonerOnChange bool
}

// step makes one attempt, and waits for nothing but the answers to its calls.
func (r *run) step(ctx context.Context, do attempt) outcome {
	r.lookBy = r.driver.now().Add(idle)
	did, err := do(ctx, r)
	now := r.driver.now()
	r.history.failedCall = nil
	switch {
	case err == nil && did == finished:
		return outcome{ended: true, err: r.history.ending.with(nil)}
	case ctx.Err() != nil:
		return outcome{ended: true, err: ctx.Err()}
	case isWorthRetrying(err):
		return r.afterFailedCall(err, now)
	case errors.Is(err, kube.ErrStale), err == nil && did == outdated:
		return outcome{after: r.backoff.After(err)}
	case err != nil && r.history.ending != nil:
		return outcome{ended: true, err: r.history.ending.with(err)}
	case err != nil:
		return r.afterFailure(err, now)
	case did == tookOver:
		r.progress.extend(now.Add(shelfLife))
		return outcome{after: shelfLife}
	}
	return r.untilChange(now)
}

func (r *run) untilChange(now time.Time) outcome {
	r.backoff = kube.Backoff{}
	return outcome{after: r.lookBy.Sub(now), soonerOnChange: true}
}

func (r *run) wakeBy(moment time.Time) {
	if moment.Before(r.lookBy) {
		r.lookBy = moment
	}
}

// isWorthRetrying looks at the error itself: a final one may wrap another that once was transient.
func isWorthRetrying(err error) bool {
	return kube.IsTransient(err) && !wraps[*BlockedError](err) && !wraps[*CheckError](err) && !wraps[*AbortedError](err)
}

func wraps[E error](err error) bool { return errors.As(err, new(E)) }

// afterFailedCall reports a transient error, and makes a block of it once it has lasted too long.
func (r *run) afterFailedCall(err error, now time.Time) outcome {
	r.history.failedCall = err
	// A first list may take long, and ends in an error of its own if it fails.
	if errors.Is(err, kube.ErrUnlisted) {
		return r.untilChange(now)
	}
	event := r.progress.last
	event.Step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonCallFailing}
	event.Failure = err.Error()
	neverAnswered := !r.driver.client.Reached() && now.Sub(r.startedAt) > firstContact
	// A deadline that an earlier run has kept says nothing about how long this call has failed.
	hadItsTime := !r.history.hasTimes || now.Sub(r.startedAt) > r.progress.timeout
	if r.progress.isLate(now) && hadItsTime || neverAnswered {
		event.Step.Action = rollout.ActionBlocked
		if r.history.ending != nil {
			return outcome{ended: true, err: r.history.ending.with(&BlockedError{Event: event, failure: err})}
		}
		return r.afterFailure(&BlockedError{Event: event, failure: err}, now)
	}
	r.progress.tell(event, nil)
	return outcome{after: r.backoff.After(err)}
}

// afterFailure ends the run, unless it is to go back first, or to leave things in order.
func (r *run) afterFailure(err error, now time.Time) outcome {
	h := &r.history
	hasMoved := h.wrote || h.resumed
	goesForward := !r.request.Policy.Aborts() && !r.progress.last.GoingBack
	switch {
	case errors.Is(err, ErrSuperseded), errors.Is(err, ErrClosed), wraps[*AbortedError](err):
		return outcome{ended: true, err: err}
	case wraps[*UndoneError](err):
		h.ending = &ending{err: err, letsGo: platform.Undone}
	case h.goesBackFor != nil:
		h.ending = endingOfWayBack(h.goesBackFor, err)
	case !r.isVersionsFault(err) || !goesForward || !hasMoved:
		return outcome{ended: true, err: err}
	case r.request.KeepFailed:
		h.ending = &ending{err: err, kept: true}
	default:
		h.goesBackFor = err
	}
	r.progress.extend(now)
	return outcome{}
}

// afterLastStep marks the refusal of a write that comes when the new version runs well.
type afterLastStep struct{ error }

func (e afterLastStep) Unwrap() error { return e.error }

// isVersionsFault reports whether an error is one to go back for.
func (r *run) isVersionsFault(err error) bool {
	// Behind a router the old services are still there.
	if errors.Is(err, ErrDeleted) {
		return r.request.Router != nil
	}
	isExcused := apierrors.IsUnauthorized(err) || wraps[afterLastStep](err)
	return !isExcused && (wraps[*BlockedError](err) || wraps[*CheckError](err) || wraps[*WriteError](err))
}
