package driver

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
)

const (
	// retryAfter is when to try again after a refusal that a change on the cluster may lift.
	retryAfter = time.Minute
	// patienceWithHost is how long past its time a step may be taken before the run loses its turn. Its times are on the cluster.
	patienceWithHost = time.Minute
	// mostAttempts bounds the attempts of one call that follow each other with no wait.
	mostAttempts = 4
)

// Step takes the next step of a rollout, and waits for nothing but the API server's answers and the rollout's Check. It is [Driver.Run]
// for an operator: call it at each reconcile, and again after the Progress's After. A step for a manifest that runs changes nothing.
//
// Its times are kept on the cluster, so time-outs, holds, checks and the way back go on after a restart. A version that has
// failed stays so, and is not tried again, until its manifest changes or [Driver.Resume] is called.
func (d *Driver) Step(ctx context.Context, r Rollout) Progress {
	fresh := d.newRun(r, writer)
	if err := d.validate(&fresh.request); err != nil {
		return Progress{Phase: PhaseRefused, Err: err}
	}
	desired, err := fresh.call().Open()
	if err != nil {
		return Progress{Phase: PhaseRefused, Err: err}
	}
	fresh.times, fresh.recorder.keepsTimes = new(timekeeper), true
	for _, w := range desired {
		fresh.times.manifests += record.DigestOfJSON(apply.ManifestOf(w).JSON())
	}

	slot := d.stepped.lock(leaseOf(desired, r.replaced()))
	defer d.stepped.unlock(slot)
	running := slot.take(fresh)
	var findings berth.Findings
	running.progress.onEvent = func(event Event) {
		findings = append(findings, event.Findings...)
		if r.OnEvent != nil {
			r.OnEvent(event)
		}
	}
	last := running.stepUntilWait(ctx)
	// The end of the host's context says nothing about the rollout.
	if ctx.Err() != nil {
		slot.idleFor = patienceWithHost
		return Progress{Phase: PhaseProgressing, Event: running.progress.last, Err: ctx.Err(), After: d.options.Poll}
	}
	progress := running.progressAfter(last)
	progress.Event.Findings = findings
	if err := running.keepTimes(ctx, last); err != nil && progress.Err == nil {
		progress.Event.Failure, progress.After = err.Error(), d.options.Poll
	}
	if last.ended {
		slot.close()
	}
	slot.idleFor = progress.After + patienceWithHost
	return progress
}

// stepUntilWait goes on while nothing is to be waited for but a first list.
func (r *run) stepUntilWait(ctx context.Context) (last outcome) {
	for attempts := 0; attempts < mostAttempts; {
		last = r.step(ctx, advance)
		switch {
		case last.ended:
			return last
		case errors.Is(r.history.failedCall, kube.ErrUnlisted):
			r.awaitChange(ctx, last.after)
		case last.after > leastRest || last.soonerOnChange:
			return last
		default:
			attempts++
		}
	}
	return last
}

func (r *run) progressAfter(last outcome) Progress {
	p := Progress{Event: r.progress.last, Err: last.err}
	switch step := p.Event.Step; {
	case !last.ended:
		p.Phase, p.After = PhaseProgressing, min(max(last.after, leastRest), r.driver.options.Poll)
		if r.history.goesBackFor != nil || p.Event.GoingBack {
			p.Phase, p.Err = PhaseGoingBack, r.history.goesBackFor
		} else if step.Action == rollout.ActionPaused {
			p.Phase = PhasePaused
		}
	case last.err == nil && step.Action == rollout.ActionPaused:
		p.Phase = PhasePaused
	case last.err == nil:
		p.Phase = PhaseDone
	case wraps[*AbortedError](last.err), wraps[*KeptError](last.err):
		p.Phase = PhaseFailed
	case r.isVersionsFault(last.err) && (r.history.begun || r.hasEverWritten()):
		p.Phase, p.After = PhaseFailed, retryAfter // Its pods may yet get ready.
	default:
		p.Phase, p.After = PhaseRefused, retryAfter
	}
	return p
}
