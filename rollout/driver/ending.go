package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/platform"
)

// ending is how a run ends that can take its rollout neither forward nor back. No service stays frozen by accident:
// what the rollout holds is released, or is recorded as kept for a person.
type ending struct {
	err error
	// letsGo is zero if nothing is to be released.
	letsGo platform.Occasion
	kept   bool
}

// endingOfWayBack is for a run that has failed, and then failed to go back.
func endingOfWayBack(first, second error) *ending {
	e := &ending{err: fmt.Errorf("%w; and it could not go back: %w", first, second)}
	var blocked *BlockedError
	if !errors.As(second, &blocked) {
		return e
	}
	switch blocked.Event.Step.Reason {
	case rollout.ReasonDataChanged:
		e.kept = true
	case rollout.ReasonCallFailing:
	case rollout.ReasonNoWayBack:
		e.err, e.letsGo = first, platform.Stranded
	default:
		e.letsGo = platform.Stranded
	}
	return e
}

// with returns the run's error, given that of leaving things in order. Without an ending that is all.
func (e *ending) with(err error) error {
	switch {
	case e == nil:
		return err
	case err == nil || errors.Is(err, ErrSuperseded):
		return e.err
	case e.err == nil:
		return err
	}
	return fmt.Errorf("%w; and it could not take its settings off the service: %w", e.err, err)
}

// conclude is the attempt of a run that has its ending.
func (r *run) conclude(ctx context.Context) (result, error) {
	e := r.history.ending
	if e.letsGo == 0 && !e.kept {
		return finished, nil
	}
	seen, err := r.observe(ctx, own)
	if err != nil {
		return failed, err
	}
	if seen.record.isUnfinished() && seen.record.Version != r.recorder.version {
		return failed, ErrSuperseded
	}
	if e.letsGo != 0 {
		seen.call.WithoutLeases = r.recorder.lease.Denial() != nil || r.recorder.refusedForward
		turn, err := flow.LetGo(seen.call, seen.lists, e.letsGo)
		if err != nil {
			return failed, err
		}
		if len(turn.Writes) > 0 {
			return r.release(ctx, turn)
		}
	}
	if !e.kept {
		if err := r.handBack(ctx, seen.live, seen.record, false); err != nil {
			return failed, err
		}
	}
	return finished, r.recorder.close(ctx, seen.record, e.kept)
}

func (r *run) release(ctx context.Context, turn rollout.Turn) (result, error) {
	event := r.progress.last
	event.Step, event.Failure = turn.Step, ""
	// Another writer may put back what is released, again and again.
	if r.progress.isLate(r.driver.now()) {
		event.Step.Action, event.Step.Reason = rollout.ActionBlocked, rollout.ReasonStepPending
		return failed, &BlockedError{Event: event}
	}
	r.progress.tell(event, nil)
	r.wakeBy(r.driver.now())
	return underWay, send(ctx, r.driver.client, turn.Writes)
}
