package driver

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/platform"
)

const (
	// afterWrite is when to look again if a write has changed nothing.
	afterWrite = time.Second
	// shelfLife is how long after a decision its write may follow. A slow OnEvent must not hide an abort.
	shelfLife = 3 * time.Second
)

// advance is a writer's attempt: it looks, tells the host, and checks or writes.
func advance(ctx context.Context, r *run) (result, error) {
	if r.history.ending != nil {
		return r.conclude(ctx)
	}
	v, err := r.lookDeepEnough(ctx)
	if err != nil {
		return failed, err
	}
	if r.hasNothingToPutBack(v) {
		r.history.ending = &ending{letsGo: platform.Undone}
		return outdated, nil
	}
	event := r.progress.eventOf(v)
	if v.checkDue {
		return underWay, r.check(ctx, v, event)
	}
	if timedOut := v.isRefusal() && v.Step.Reason == rollout.ReasonStepPending; timedOut && r.history.failedCall != nil {
		return failed, r.history.failedCall
	}
	// That a failure has no way back is no news to the host, whose error has the failure.
	hasNowhereToGo := r.history.goesBackFor != nil && v.Step.Reason == rollout.ReasonNoWayBack
	if v.Step.Action != rollout.ActionDone && !hasNowhereToGo {
		r.progress.tell(event, v.Findings)
	}

	did, err := r.act(ctx, v)
	switch {
	case r.recorder.noteRefusal(v, err):
		return outdated, nil
	case err != nil || did != underWay:
		return did, err
	case v.isRefusal():
		return failed, &BlockedError{Event: event, Containers: v.Chosen.ContainersOf(v.Step)}
	case !v.ends():
		return underWay, nil
	}
	r.progress.tell(event, v.Findings)
	if v.backward && !r.request.Policy.Aborts() {
		return failed, &AbortedError{v.cause, r.history.goesBackFor}
	}
	return finished, nil
}

// lookDeepEnough starts with the caches, and reads more afresh while the step that it finds needs that.
func (r *run) lookDeepEnough(ctx context.Context) (*view, error) {
	d := cached
	if !r.progress.hasTold() {
		d = own
	}
	for {
		v, err := r.look(ctx, d)
		switch needed := r.depthFor(v, err); {
		case d >= needed:
			return v, err
		case d == cached:
			d = own
		default:
			d = needed
		}
	}
}

func (r *run) depthFor(v *view, err error) depth {
	switch {
	case isWorthRetrying(err), errors.Is(err, ErrClosed):
		return cached
	case errors.Is(err, ErrSuperseded), errors.Is(err, ErrDeleted), wraps[*AbortedError](err), wraps[*UndoneError](err), wraps[*WriteError](err):
		return own
	case err != nil:
		return caughtUp
	}
	isNewBlock := v.patient && r.progress.last.Step.Action != rollout.ActionBlocked
	// One that the manifest's own strategy demands does not depend on the room.
	beginsOutage := v.Step.Outage && v.moves() && r.request.Policy.AllowsDowntime()
	skipsCheck := v.unchecked && !r.history.wrote
	makesDo := v.moves() && (skipsCheck || v.beginsDip())
	switch {
	case beginsOutage && r.role == writer:
		return relisted
	case v.isRefusal(), isNewBlock, beginsOutage, makesDo:
		return caughtUp
	case v.moves(), v.ends(), v.checkDue, r.recorder.owes(v, r.history), r.progress.hasNews(v.Findings):
		return own
	}
	return cached
}

// act makes the step's writes, after the record's.
func (r *run) act(ctx context.Context, v *view) (result, error) {
	if v.Step.Action == rollout.ActionDone {
		return r.finish(ctx, v)
	}
	// A canary that stops where it was told to is in a person's hands.
	if v.ends() {
		return underWay, r.recorder.close(ctx, v.record, true)
	}
	if !v.moves() && !r.recorder.owes(v, r.history) {
		return underWay, r.recorder.renew(ctx, v, 0)
	}
	if r.driver.now().Sub(v.decidedAt) > shelfLife {
		return outdated, nil
	}
	if err := r.recorder.claim(ctx, v); err != nil {
		return failed, err
	}
	// The call that this one supersedes may yet write a step that it has decided, and both would use the same room.
	if r.recorder.takesOver(v) {
		return tookOver, nil
	}
	if loans := r.loans(v); len(loans) > 0 && v.moves() {
		return outdated, send(ctx, r.driver.client, loans)
	}
	r.wakeBy(r.driver.now().Add(afterWrite))
	r.history.wrote = r.history.wrote || v.moves()
	if v.Step.Action == rollout.ActionShift && r.request.Router != nil {
		return underWay, r.router.shift(ctx, v)
	}
	err := r.sendStep(ctx, v)
	if err == nil {
		r.history.noteSent(v)
	}
	return underWay, err
}

// finish makes the writes that follow the last step.
func (r *run) finish(ctx context.Context, v *view) (result, error) {
	if err := r.router.tidy(ctx); err != nil {
		return failed, err
	}
	if err := r.handBack(ctx, v.live, v.record, !v.backward); err != nil {
		return failed, err
	}
	// Giving back the annotation raises a Deployment's generation, and its controller has yet to see that.
	if !v.backward && r.hasBorrowed(v) {
		return outdated, nil
	}
	if err := r.recorder.claim(ctx, v); err != nil || v.backward {
		return underWay, err
	}
	return underWay, r.writeBudgets(ctx)
}

// send makes writes in order, and stops at the first that fails.
func send(ctx context.Context, client *kube.Client, writes []berth.Write) error {
	for _, write := range writes {
		if err := client.Write(ctx, write); errors.Is(err, kube.ErrStale) {
			return err
		} else if err != nil {
			return &WriteError{write, err}
		}
	}
	return nil
}

func (r *run) check(ctx context.Context, v *view, event Event) error {
	if err := r.recorder.renew(ctx, v, r.progress.timeout); err != nil && !r.recorder.noteRefusal(v, err) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.progress.timeout)
	defer cancel()
	if err := r.request.Check(ctx, event); err != nil {
		return &CheckError{event, err}
	}
	now := r.driver.now()
	r.gate.passed, r.gate.checked = true, true
	r.progress.extend(now)
	r.wakeBy(now)
	return nil
}
