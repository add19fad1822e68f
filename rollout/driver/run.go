package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/rollout"
)

const (
	// firstContact is how long a driver tries a server that has never answered it, whose address may be wrong.
	firstContact = 20 * time.Second
	// idle is the longest time between two looks at the caches. Some of what they mean changes with the clock.
	idle = 5 * time.Second
	// afterWrite is when to look again if a write has changed nothing, and afterOthers when others' objects have changed.
	afterWrite, afterOthers = time.Second, time.Second
	// leastRest is the least time between two looks, so that a burst of changes costs one.
	leastRest = 50 * time.Millisecond
	// shelfLife is how long after a decision its write may follow. A slow OnEvent must not hide an abort.
	shelfLife = 3 * time.Second
)

// errEnded is how a turn says that all is well, and that there is to be no other.
var errEnded = errors.New("ended")

// run is one call. Nothing in it is needed to go on safely after a crash.
type run struct {
	*Driver
	Rollout
	subject
	gate     gate
	progress progress
	place    place

	// predecessor is the version that the record had at the first look, until it has had this run's. Any other is a later call's.
	predecessor *string
	// refused says that the record could not be written, on the way forward or back.
	refused map[bool]bool
	// written says that the live templates have been seen to be this run's.
	written bool
	// begun is from the last look. cause is the failure for which this run goes back.
	begun bool
	cause error
	// wrote says that this run has sent a step, and resumed that it goes on with one of the same version that had.
	wrote, resumed bool
	// triesAgain says that the record has a failure of this version from before this run.
	triesAgain bool
	// answers is nil until the dry runs have been made.
	answers *answers
	// failure is that of the last turn, if it is to be tried again.
	failure error
	// next is when to look again if nothing wakes the run.
	next time.Time
}

func (d *Driver) newRun(request Rollout) *run {
	r := &run{Driver: d, Rollout: request}
	r.readsRoom = !d.options.SkipRoom
	r.sources = sources{feeds: &d.feeds, soon: make(signal, 1), later: make(signal, 1)}
	r.place.wake, r.progress = r.sources.soon, newProgress(cmp.Or(r.StepTimeout, 10*time.Minute), r.OnEvent)
	return r
}

// repeat takes turns until one ends the run.
func (r *run) repeat(ctx context.Context, turn func(context.Context) error) error {
	defer r.sources.close()
	defer r.turns.leave(&r.place)
	var pause backoff
	for started := time.Now(); ; {
		began := time.Now()
		r.next = began.Add(idle)
		err := turn(ctx)
		if r.failure = nil; isRetry(err) && ctx.Err() == nil {
			r.failure, err = err, r.endure(err, started)
		}
		switch {
		case errors.Is(err, errEnded):
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil, errors.Is(err, errUnlisted):
			pause = backoff{}
			r.await(ctx, time.Since(began))
		case errors.Is(err, errStale), isRetry(err):
			pause.sleep(ctx, err)
		default:
			if err = r.fail(err); err != nil {
				return err
			}
		}
	}
}

// isRetry looks at the error itself: a final one may wrap another that once was worth a try.
func isRetry(err error) bool {
	return passes(err) && !errors.As(err, new(*BlockedError)) && !errors.As(err, new(*CheckError)) && !errors.As(err, new(*AbortedError))
}

// endure reports a failed call, and makes a block of it once it has failed for too long.
func (r *run) endure(err error, started time.Time) error {
	event := r.progress.last
	event.Step, event.Failure = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonCallFailing}, err.Error()
	if r.progress.isLate() || !r.api.reached.Load() && time.Since(started) > firstContact {
		event.Step.Action = rollout.ActionBlocked
		return &BlockedError{event, err}
	}
	if !errors.Is(err, errUnlisted) {
		r.progress.tell(event, nil)
	}
	return err
}

// await sleeps until something changes. It rests as long as the last look took, so that a busy cluster cannot keep a core busy.
func (r *run) await(ctx context.Context, lookTook time.Duration) {
	alarm := time.NewTimer(time.Until(r.next))
	defer alarm.Stop()
	select {
	case <-r.sources.later:
		if r.sources.ready() != nil || r.progress.last.Step.Action == "" {
			break // A first list has come.
		}
		r.wakeBy(time.Now().Add(afterOthers))
		r.awaitOwn(ctx)
	case <-r.sources.soon:
	case <-alarm.C:
	case <-ctx.Done():
	}
	sleep(ctx, min(max(leastRest, lookTook), time.Second))
}

func (r *run) awaitOwn(ctx context.Context) {
	nap, cancel := context.WithDeadline(ctx, r.next)
	defer cancel()
	select {
	case <-r.sources.soon:
	case <-nap.Done():
	}
}

func (r *run) wakeBy(moment time.Time) {
	if moment.Before(r.next) {
		r.next = moment
	}
}

// fail returns the run's error, or nil if it is to go back first.
func (r *run) fail(err error) error {
	var blocked *BlockedError
	isFailure := errors.As(err, &blocked) || errors.As(err, new(*CheckError)) || errors.As(err, new(*WriteError))
	goesForward := !r.Policy.Aborts() && !r.progress.last.GoingBack
	switch {
	case errors.Is(err, ErrSuperseded), errors.As(err, new(*AbortedError)):
		return err
	case r.cause != nil && blocked != nil && blocked.Event.Step.Reason == rollout.ReasonNoWayBack:
		return r.cause
	case r.cause != nil:
		return fmt.Errorf("%w; and it could not go back: %w", r.cause, err)
	case isFailure && goesForward && !r.KeepFailed && (r.wrote || r.resumed):
		r.cause = err
		r.progress.extend(time.Now())
		return nil
	}
	return err
}

// turn looks as deep as the step needs, and takes it.
func (r *run) turn(ctx context.Context) error {
	d := cached
	if r.progress.last.Step.Action == "" {
		d = own
	}
	v, err := r.look(ctx, d)
	for ; d < r.depthFor(v, err); v, err = r.look(ctx, d) {
		d++
	}
	if err != nil {
		return err
	}
	event := r.progress.eventOf(v)
	if v.checkDue {
		return r.check(ctx, event)
	}
	if v.isRefusal() && v.Step.Reason == rollout.ReasonStepPending && r.failure != nil {
		return r.failure
	}
	// That a failure has no way back is no news to the host, whose error has the failure.
	if hasNowhereToGo := r.cause != nil && v.Step.Reason == rollout.ReasonNoWayBack; v.Step.Action != rollout.ActionDone && !hasNowhereToGo {
		r.progress.tell(event, v.Findings)
	}
	if err := r.act(ctx, v); err != nil || !v.ends() && !v.isRefusal() {
		return err
	}
	if v.isRefusal() {
		return &BlockedError{Event: event}
	}
	if r.progress.tell(event, v.Findings); v.backward && !r.Policy.Aborts() {
		return &AbortedError{v.cause, r.cause}
	}
	return errEnded
}

func (r *run) depthFor(v *view, err error) depth {
	switch {
	case isRetry(err):
		return cached
	case errors.Is(err, ErrSuperseded), errors.As(err, new(*AbortedError)):
		return own
	case err != nil, v.isRefusal(), v.patient && r.progress.last.Step.Action != rollout.ActionBlocked, v.Step.Outage && v.moves():
		return everything
	case v.moves(), v.ends(), v.checkDue, r.owesRecord(v), r.progress.hasNews(v.Findings):
		return own
	}
	return cached
}

// act makes the step's writes, after the record's.
func (r *run) act(ctx context.Context, v *view) error {
	if v.Step.Action == rollout.ActionDone {
		if route, is := r.Router.(*route); is {
			if err := route.tidy(ctx); err != nil {
				return err
			}
		}
		return r.claim(ctx, v, true)
	}
	if !v.moves() && !r.owesRecord(v) {
		return nil
	} else if time.Since(v.decidedAt) > shelfLife {
		return errStale
	}
	if err := r.claim(ctx, v, false); err != nil {
		return err
	}
	// The call that this one supersedes may yet write a step that it has decided, and both would use the same room.
	if r.takesOver(v) {
		sleep(ctx, shelfLife)
		r.progress.extend(time.Now())
		return errStale
	}
	r.wakeBy(time.Now().Add(afterWrite))
	r.wrote = r.wrote || v.moves()
	if v.Step.Action == rollout.ActionShift && r.Router != nil {
		return r.shift(ctx, v.NewPercent)
	}
	err := r.api.send(ctx, v.Writes)
	if refused := new(WriteError); errors.As(err, &refused) && refused.Write.Resource == leaseKind.Resource() {
		return r.unlessWithheld(v, err)
	}
	return err
}

func (r *run) check(ctx context.Context, event Event) error {
	ctx, cancel := context.WithTimeout(ctx, r.progress.timeout)
	defer cancel()
	if err := r.Check(ctx, event); err != nil {
		return &CheckError{event, err}
	}
	r.gate.passed, r.gate.checked = true, true
	r.progress.extend(time.Now())
	r.sources.soon.send()
	return nil
}
