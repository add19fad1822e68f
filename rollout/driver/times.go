package driver

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
)

// times is what the Lease keeps of a rollout that is taken step by step, so that a restart neither resets a clock nor repeats a failure.
type times struct {
	// Request is a digest of the manifests. Times that were kept for others do not count.
	Request string `json:"request"`
	// Deadline is that of the step, and Timeout the time that each has.
	Deadline time.Time     `json:"deadline"`
	Timeout  time.Duration `json:"timeout"`
	Reached  []string      `json:"reached,omitempty"`
	Wrote    bool          `json:"wrote,omitempty"`
	// These are the gate's.
	Position string    `json:"position,omitempty"`
	Since    time.Time `json:"since"`
	Passed   bool      `json:"passed,omitempty"`
	Checked  bool      `json:"checked,omitempty"`

	Stall *rollout.Stall `json:"stall,omitempty"`
	// Failure is that for which the rollout is kept for a person.
	Failure string `json:"failure,omitempty"`
}

// timekeeper reads and writes the times for one run.
type timekeeper struct {
	manifests string
	hasRead   bool
	// record is as the last look found it, and stored what its Lease has, or has been given since.
	record ledger
	stored times
}

// KeptError says that an earlier call has failed, and has left the rollout for a person to look at. [Driver.Resume] goes on with it.
type KeptError struct{ Cause string }

func (e *KeptError) Error() string { return "failed, and left as it is: " + e.Cause }

func (r *run) requestDigest() string { return record.Digest(r.times.manifests + r.recorder.version) }

// takeUpTimes has a run that is taken step by step go on where the last one with its manifests was.
func (r *run) takeUpTimes(stored ledger) error {
	keeper := r.times
	if keeper == nil {
		return nil
	}
	keeper.record, keeper.stored = stored, times{}
	if stored.lease != nil {
		keeper.stored = record.At[times](stored.lease.Annotations().Key(record.Pace))
	}
	kept, isFirst := keeper.stored, !keeper.hasRead
	keeper.hasRead = true
	if !isFirst || kept.Request != r.requestDigest() || stored.Version != r.recorder.version {
		return nil
	}
	r.recorder.triesAgain, r.history.hasTimes = false, true
	r.progress.deadline, r.progress.timeout, r.progress.recent = kept.Deadline, kept.Timeout, kept.Reached
	if given := r.request.StepTimeout; given > 0 && given != kept.Timeout {
		r.progress.deadline, r.progress.timeout = kept.Deadline.Add(given-kept.Timeout), given
	}
	for _, step := range kept.Reached {
		r.progress.reached[step] = true
	}
	r.gate.position, r.gate.since, r.gate.passed, r.gate.checked = kept.Position, kept.Since, kept.Passed, kept.Checked
	r.history.stall, r.history.wrote = kept.Stall, kept.Wrote && stored.isUnfinished()
	if stored.isUnfinished() && stored.hasFailed(r.recorder.version) {
		r.history.goesBackFor, r.recorder.hasAborted = errors.New(stored.abortOf(r.recorder.version).Cause), true
	}
	if stored.Kept && kept.Failure != "" && !r.request.Policy.Aborts() {
		keeper.hasRead = false
		return &KeptError{kept.Failure}
	}
	return nil
}

// hasEverWritten reports whether this run has sent a step, or an earlier one whose times it has taken up.
func (r *run) hasEverWritten() bool {
	return r.history.wrote || r.history.hasTimes && r.times.stored.Wrote
}

// keepTimes stores the run's, if they have changed. Those of a rollout that has reached its end go.
func (r *run) keepTimes(ctx context.Context, last outcome) error {
	keeper := r.times
	isUnderWay := keeper.record.Version == r.recorder.version && keeper.record.isUnfinished()
	hasRecord := r.recorder.hasClaimed || isUnderWay || r.history.hasTimes
	mayKeep := hasRecord && keeper.hasRead && !r.recorder.refusedForward
	isLeftToAnother := errors.Is(last.err, ErrSuperseded) || errors.Is(last.err, ErrClosed)
	isOver := last.ended && last.err == nil && r.progress.last.Step.Action == rollout.ActionDone
	now := times{
		Request: r.requestDigest(), Deadline: r.progress.deadline, Timeout: r.progress.timeout, Reached: r.progress.recent,
		Wrote:    r.hasEverWritten(),
		Position: r.gate.position, Since: r.gate.since, Passed: r.gate.passed, Checked: r.gate.checked, Stall: r.history.stall,
	}
	// After a failure only a new step gets time. After any other end, such as a pause, each step is new.
	if last.ended {
		now.Deadline = time.Time{}
	}
	if hasFailed := r.isVersionsFault(last.err) || wraps[*AbortedError](last.err); last.ended && !hasFailed {
		now.Reached = nil
	}
	if ending := r.history.ending; ending != nil && ending.kept {
		now.Failure = summaryOf(ending.err)
	}
	text := record.Encode(now)
	switch {
	case isOver && keeper.stored.Request != "":
		text = ""
	case isOver, !mayKeep, isLeftToAnother, now.isLike(keeper.stored):
		return nil
	}
	err := send(ctx, r.driver.client, []berth.Write{r.recorder.annotating(record.Pace, text)})
	if err == nil {
		keeper.stored = now
	} else if errors.Is(err, kube.ErrStale) {
		return nil // The Lease has gone with its service.
	}
	return err
}

// isLike passes over a deadline that has moved little, as it does at each look while a rollout is paused or waits for its turn.
func (t times) isLike(stored times) bool {
	if t.Deadline.Sub(stored.Deadline).Abs() < min(renewEvery, t.Timeout/10) {
		t.Deadline = stored.Deadline
	}
	return record.Encode(t) == record.Encode(stored)
}
