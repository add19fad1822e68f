package driver

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/observe"
	"github.com/berth/berth/rollout/update"
)

// subject is what a run is about, and where it reads that.
type subject struct {
	config
	sources   sources
	readsRoom bool
	version   string
	leaseName types.NamespacedName
	// lease is nil until the run is open, and route unless the router is one of this package's.
	lease, route *source
	routed       routing
}

// view is one look, and the step that follows from it.
type view struct {
	flow.Decision
	ledger
	decidedAt time.Time
	// These are what the record and the call ask for.
	backward, paused bool
	cause            string
	// With more room the rollout would do without its outage, and would not leave the traffic unheld.
	outage, unheld bool
	// patient marks a block that may lift by itself, and halted a pause that is the record's.
	patient, halted, checkDue bool
}

func (v *view) isRefusal() bool { return v.Step.Action == rollout.ActionBlocked && !v.patient }

func (v *view) ends() bool {
	return v.Step.Action == rollout.ActionDone || v.Step.Action == rollout.ActionPaused && !v.halted
}

func (v *view) moves() bool { return len(v.Writes) > 0 || v.Step.Action == rollout.ActionShift }

// withhold puts a step that writes nothing in the place of the decided one.
func (v *view) withhold(step rollout.Step) { v.Step, v.Writes = step, nil }

func (v *view) hasBegun() bool {
	return slices.ContainsFunc(v.Orders, func(o order) bool { return o.Begun() && o.Action != rollout.ActionDone })
}

func (r *run) services() []update.Service {
	if r.Desired != nil {
		return []update.Service{{Desired: r.Desired}}
	}
	return r.Services
}

func (r *run) call() observe.Call {
	call := observe.Call{Policy: r.Policy, BehindRouter: r.Router != nil, RouterPending: r.Router != nil && !r.routed.inForce}
	if call.Retries = !r.wrote; r.answers != nil {
		call.Answers = r.answers.objects
	}
	for _, s := range r.services() {
		call.Members = append(call.Members, observe.Member{Desired: s.Desired, Options: observe.Options{
			Now: time.Now(), Capacity: r.Capacity, Cluster: r.cluster, Replaces: s.Replaces, NewPercent: r.routed.percent,
			Costs: s.Costs, SkipRoom: !r.readsRoom,
		}})
	}
	return call
}

func (r *run) validate(replaced []string) error {
	if r.api == nil || r.api.client == nil {
		return check.Error(field.Required(field.NewPath("driver"), "make it with New, or with ForClient and a client"))
	}
	var report check.Report
	if r.Desired != nil && r.Services != nil {
		report.Forbid(field.NewPath("Services"), "give either Desired or Services")
	} else if len(replaced) == 0 {
		report.Fail(field.Required(field.NewPath("Desired"), ""))
	}
	if replaces := cmp.Or(replaced...) != ""; r.Router == nil && (replaces || len(replaced) > 1) {
		report.Fail(field.Required(field.NewPath("Router"), "it moves the traffic to services that replace others"))
	} else if r.Router != nil && !replaces {
		report.Forbid(field.NewPath("Router"), "no service replaces another")
	}
	for i, duration := range []time.Duration{r.StepTimeout, r.Hold, r.options.Poll} {
		if duration < 0 {
			report.Fail(field.Invalid(field.NewPath([]string{"StepTimeout", "Hold", "options.Poll"}[i]), duration.String(), "must not be negative"))
		}
	}
	if route, is := r.Router.(*route); is {
		report.Fail(route.problems()...)
	}
	return report.Err()
}

// open checks the call, reads the platforms' settings, and starts the feeds.
func (r *run) open(ctx context.Context) error {
	var replaced []string
	for _, s := range r.services() {
		replaced = append(replaced, s.Replaces)
	}
	if err := r.validate(replaced); err != nil {
		return err
	}
	desired, err := r.call().Open()
	if err != nil {
		return err
	}
	if r.config, err = r.readConfig(ctx, desired); err != nil {
		return err
	}
	if err := r.sources.follow(ctx, r.call(), desired); err != nil {
		return err
	}
	r.version, r.leaseName = versionOf(desired), leaseOf(desired, replaced)
	r.turns.join(&r.place, r.leaseName)
	r.lease = r.sources.add(ctx, named(leaseKind.Resource(), r.leaseName.Namespace, r.leaseName.Name), own, true)
	if route, is := r.Router.(*route); is {
		r.route = r.sources.add(ctx, named(route.Resource(), route.Namespace, route.Name), own, false)
	}
	return nil
}

// observe reads the router first, as it reads specs before pods. The record comes last, so that it is no older than anything that was done under it.
func (r *run) observe(ctx context.Context, d depth) (call observe.Call, lists []runtime.Object, l ledger, err error) {
	if r.lease == nil {
		err = r.open(ctx)
	}
	if err = cmp.Or(err, r.sources.ready()); err != nil {
		return call, nil, l, err
	}
	room, err := r.sources.snapshot(ctx, d)
	if err == nil {
		err = r.readRouter(ctx, d)
	}
	if err == nil {
		lists, err = r.sources.gather(ctx, d)
	}
	if err != nil {
		return call, nil, l, err
	}
	leases, err := r.sources.read(ctx, r.lease, d)
	if err != nil {
		return call, nil, l, err
	}
	call = r.call()
	for i := range call.Members {
		call.Members[i].Snapshot = snapshot.Snapshot(room)
	}
	l, err = readLedger(r.leaseName, leases)
	return call, lists, l, err
}

func (r *run) look(ctx context.Context, d depth) (*view, error) {
	call, lists, l, err := r.observe(ctx, d)
	if err != nil {
		return nil, err
	}
	if r.predecessor == nil {
		r.triesAgain = l.hasFailed(r.version)
	}
	v := &view{ledger: l, backward: true, paused: slices.Contains(l.Paused, r.version)}
	switch aborted := r.abortIn(v); {
	case r.Policy.Aborts():
		v.cause = byRequest
	case aborted != nil:
		v.cause = aborted.Cause
	case r.cause != nil:
		v.cause = summaryOf(r.cause)
	default:
		v.backward = false
	}
	if err := r.heed(ctx, v, d); err != nil {
		return nil, err
	}
	if v.backward {
		call.Policy, call.Unasked = call.Policy.Reversed(), v.cause != byRequest
	}
	call.WithoutLeases = !r.isRecorded(v)
	if err := r.decideInTurn(v, call, lists); err != nil {
		return nil, err
	}
	if r.answers == nil && needsAnswers(v) {
		if r.answers, err = r.api.ask(ctx, observe.DryRuns(v.Services)); err != nil {
			return nil, err
		}
		return r.look(ctx, d)
	}
	r.resumed = r.resumed || r.begun && v.Version == r.version && v.isUnfinished()
	// Without the record, or against a host that does not keep it, only the template tells.
	if !v.backward && r.written && slices.ContainsFunc(v.Orders, func(o order) bool { return o.Overwritten() }) {
		return nil, ErrSuperseded
	}
	r.written = r.written || !slices.ContainsFunc(v.Orders, func(o order) bool { return !o.Written })
	if v.Findings = slices.Concat(r.findings, r.sources.findings(), v.Findings); r.answers != nil {
		v.Findings = append(v.Findings, r.answers.findings...)
	}
	if !r.isRecorded(v) {
		v.Findings = append(slices.DeleteFunc(v.Findings, func(f berth.Finding) bool { return f.Code == notRecorded.Code }), notRecorded)
	}
	for _, o := range v.Orders {
		if r.StepTimeout == 0 {
			r.progress.allow(o.StepTime())
		}
	}
	r.restrain(v)
	r.progress.enforce(v)
	r.wakeBy(r.progress.deadline)
	v.decidedAt = time.Now()
	return v, nil
}
