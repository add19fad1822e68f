package driver

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/internal/platform"
)

// observation is what one pass over the sources has read.
type observation struct {
	call   platform.Call
	lists  []runtime.Object
	record ledger
	live   []liveService
}

func (r *run) call() platform.Call {
	call := platform.Call{Policy: r.request.Policy, Stall: r.history.stall, Applier: apply.Applier(r.request.FieldManager)}
	call.Retries = !r.history.wrote && !r.history.hasTimes
	// The cluster's answer must come in time to act on it.
	if _, given := call.Policy.Patience(); !given && r.request.StepTimeout > 0 {
		call.Policy, _ = call.Policy.Builder().Patience(min(rollout.DefaultPatience, r.request.StepTimeout/2)).Build() // It has been built before.
	}
	call.BehindRouter = r.request.Router != nil
	call.RouterPending = r.router.isPending()
	if r.answers != nil {
		call.Answers = r.answers.objects
	}
	for _, s := range r.request.services() {
		call.Members = append(call.Members, platform.Member{Desired: s.Desired, Options: platform.Options{
			Now:        r.driver.now(),
			Capacity:   r.request.Capacity,
			Cluster:    r.config.cluster,
			Replaces:   s.Replaces,
			NewPercent: r.router.last.percent,
			Costs:      s.Costs,
			SkipRoom:   r.sources.room == nil,
		}})
	}
	return call
}

// ensureOpen reads the platforms' settings and starts the caches, once.
func (r *run) ensureOpen(ctx context.Context) error {
	if isOpen := r.recorder.lease != nil; isOpen {
		return nil
	}
	desired, err := r.call().Open()
	if err != nil {
		return err
	}
	if r.config, err = r.driver.readConfig(ctx, desired, r.request.Settings); err != nil {
		return err
	}
	if err := r.sources.follow(ctx, r.call(), desired); err != nil {
		return err
	}
	r.followRelated(ctx, desired)
	name := leaseOf(desired, r.request.replaced())
	r.place.rollout = name
	if r.role == writer {
		r.driver.turns.join(&r.place)
	}
	r.desired = desired
	r.recorder.name, r.recorder.version = name, cmp.Or(r.recorder.version, versionOf(desired))
	if err := r.router.follow(ctx, &r.sources, name.Namespace, r.request.replaced()); err != nil {
		return err
	}
	r.recorder.lease, err = r.sources.add(ctx, kube.Named(leaseKind.Resource(), name.Namespace, name.Name), optional)
	return err
}

// observe reads the router first, as it reads specs before pods. The record comes last, so that it is no older than anything that was done under it.
func (r *run) observe(ctx context.Context, d depth) (seen observation, err error) {
	if err := r.ensureOpen(ctx); err != nil {
		return seen, err
	}
	if err := r.sources.prepare(ctx, d); err != nil {
		return seen, err
	}
	nodes, err := r.sources.snapshot()
	if err != nil {
		return seen, err
	}
	if err := r.router.read(ctx, d); err != nil {
		return seen, err
	}
	if r.router.isPending() {
		r.wakeBy(r.driver.now().Add(r.router.interval()))
	}
	if seen.lists, err = r.sources.gather(ctx, d); err != nil {
		return seen, err
	}
	if err := r.applySettings(seen.lists); err != nil {
		return seen, err
	}
	seen.call, seen.live = r.call(), r.findLive(seen.lists)
	for i := range seen.call.Members {
		seen.call.Members[i].Snapshot = snapshot.Snapshot(nodes)
	}
	seen.record, err = r.recorder.read(ctx, d)
	if r.sources.arePolled() {
		r.wakeBy(r.driver.now().Add(r.driver.options.Poll))
	}
	return seen, err
}

// look observes, has the engine decide, and withholds the step if it must wait.
func (r *run) look(ctx context.Context, d depth) (*view, error) {
	seen, err := r.observe(ctx, d)
	if err != nil {
		return nil, err
	}
	if err := r.takeUpTimes(seen.record); err != nil {
		return nil, err
	}
	v := r.direct(seen.record)
	v.lists, v.live = seen.lists, seen.live
	if err := r.yieldToRecord(ctx, v, d); err != nil {
		return nil, err
	}
	// The way back deletes the new services behind a router itself.
	if !v.backward || r.request.Router == nil {
		if err := r.history.checkServices(r.desired, seen.lists); err != nil {
			return nil, err
		}
	}
	if v.backward {
		seen.call.Policy = seen.call.Policy.Reversed()
		seen.call.Unasked = v.cause != byRequest
	}
	seen.call.WithoutLeases = !r.recorder.mayWrite(v)
	if isOutdated, err := r.screen(ctx, v, seen); err != nil {
		return nil, err
	} else if isOutdated {
		return r.look(ctx, d)
	}
	if err := r.decideInTurn(v, seen); err != nil {
		return nil, err
	}
	if err := r.history.checkTemplates(v); err != nil {
		return nil, err
	}
	r.history.note(v, r.recorder.version)
	r.history.stall = v.Stall
	v.Findings = r.findingsOf(v)
	r.pace(v, r.driver.now())
	return v, nil
}

// direct returns a view that knows only which way the rollout is to go.
func (r *run) direct(record ledger) *view {
	v := &view{record: record, backward: true, paused: slices.Contains(record.Paused, r.recorder.version)}
	switch aborted := r.recorder.abortIn(record); {
	case r.request.Policy.Aborts():
		v.cause = byRequest
	case aborted != nil:
		v.cause = aborted.Cause
	case r.history.goesBackFor != nil:
		v.cause = summaryOf(r.history.goesBackFor)
	default:
		v.backward = false
	}
	return v
}

// isDrivenAgain reports whether another call has taken up the version that this run takes back for a failure, or for want of a driver.
func (r *run) isDrivenAgain(record ledger) bool {
	if r.history.goesBackFor == nil || record.Version != r.recorder.version {
		return false
	}
	if r.recorder.hasAborted {
		return record.abortOf(r.recorder.version) == nil
	}
	isAbandoned := !r.history.abandonedAt.IsZero()
	return isAbandoned && !r.recorder.hasClaimed && record.renewedAt().After(r.history.abandonedAt)
}

// yieldToRecord returns the error that ends the run, if the version has gone back or another has taken over.
func (r *run) yieldToRecord(ctx context.Context, v *view, d depth) error {
	isOurs := v.record.Version == r.recorder.version
	if r.isDrivenAgain(v.record) {
		return ErrSuperseded
	}
	wantsBack := r.request.Policy.Aborts() || r.history.goesBackFor != nil
	// A run that has begun looks once more, in case a write of its own came after the abort.
	isSettled := !isOurs || v.record.Done && !r.history.begun
	if aborted := r.recorder.abortIn(v.record); aborted != nil && !wantsBack && isSettled {
		return aborted
	}
	mayReplace := v.record.Version == r.recorder.predecessor && (v.record.Done || !r.request.Policy.Aborts())
	if isOurs || v.record.Version == "" || mayReplace {
		return nil
	}
	// A run that was to go back still records that.
	if v.backward && d > cached && r.role == writer {
		return cmp.Or(r.recorder.abort(ctx, v), ErrSuperseded)
	}
	return ErrSuperseded
}

func (h *history) note(v *view, version string) {
	if h.begun && v.record.Version == version && v.record.isUnfinished() {
		h.resumed = true
	}
}

func (r *run) findingsOf(v *view) berth.Findings {
	all := slices.Concat(r.config.findings, r.settings.findings, r.settings.ofBudgets, r.sources.findings(r.driver.options.Poll), v.Findings)
	if r.answers != nil {
		all = append(all, r.answers.findings...)
	}
	if r.defersRoom() {
		all = slices.DeleteFunc(all, r.isAboutSkippedRoom)
	}
	if !r.recorder.mayWrite(v) {
		all = slices.DeleteFunc(all, func(f berth.Finding) bool { return f.Code == notRecorded.Code })
		all = append(all, notRecorded)
	}
	return all
}

// pace withholds the step for a pause, a hold or a check, and blocks it once it is late.
func (r *run) pace(v *view, now time.Time) {
	if r.request.StepTimeout == 0 {
		for _, o := range v.Orders {
			r.progress.allow(o.StepTime())
		}
	}
	delay := r.gate.restrain(v, r.history.begun, now)
	if !delay.until.IsZero() {
		r.progress.extend(delay.until)
	}
	if !delay.lookAt.IsZero() {
		r.wakeBy(delay.lookAt)
	}
	r.progress.enforce(v, now)
	r.wakeBy(r.progress.deadline)
	v.decidedAt = now
}
