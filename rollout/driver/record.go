package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
)

// leaseKind carries the record, and locks nothing. On an InferenceService an annotation would restart the pods.
var leaseKind = workload.Lease

const (
	maxRemembered  = 32
	maxCauseLength = 1000
	// byRequest is the cause of the only abort that bars a version. Any other is a failure, and a new run tries again.
	byRequest = "by request"
)

// entry is what all callers must agree on. Versions are digests of the desired services.
type entry struct {
	// Version is the last that anyone has begun to roll out, and Done says that it is out, or back.
	Version string   `json:"version,omitempty"`
	Done    bool     `json:"done,omitempty"`
	Paused  []string `json:"paused,omitempty"`
	Aborted []abort  `json:"aborted,omitempty"`
}

type abort struct {
	Version string `json:"version"`
	Cause   string `json:"cause"`
}

func versionOf(desired []*workload.Workload) string {
	var parts []string
	for _, w := range desired {
		for _, t := range w.Templates {
			t.Disown()
			parts = append(parts, w.Name()+"/"+t.Role+"/"+t.Version())
		}
	}
	slices.Sort(parts)
	return record.Digest(parts)
}

func (e *entry) isUnfinished() bool { return e.Version != "" && !e.Done }

func (e *entry) abortOf(version string) *AbortedError {
	if at := slices.IndexFunc(e.Aborted, func(a abort) bool { return a.Version == version }); at >= 0 {
		return &AbortedError{Cause: e.Aborted[at].Cause}
	}
	return nil
}

func (e *entry) hasFailed(version string) bool {
	aborted := e.abortOf(version)
	return aborted != nil && aborted.Cause != byRequest
}

func (e *entry) forgetFailure(version string) {
	e.Aborted = slices.DeleteFunc(e.Aborted, func(a abort) bool { return a.Version == version && a.Cause != byRequest })
}

func (e *entry) abort(version, cause string) {
	if cause == byRequest {
		e.forgetFailure(version)
	}
	if e.abortOf(version) == nil {
		e.Aborted = remember(e.Aborted, abort{version, strings.ToValidUTF8(cause[:min(len(cause), maxCauseLength)], "")})
	}
}

// summaryOf returns what the Lease keeps of a failure. Messages of containers, webhooks and the host may hold secrets, so it has none.
func summaryOf(failure error) string {
	var blocked *BlockedError
	var failed *CheckError
	var refused *WriteError
	switch {
	case errors.As(failure, &blocked):
		event := blocked.Event
		if event.Failure = ""; event.Step.Cause != nil {
			cause := *event.Step.Cause
			cause.Reason, cause.Message = string(cause.Kind)+": "+cause.Reason, ""
			event.Step.Cause = &cause
		}
		return event.Doing()
	case errors.As(failure, &failed):
		return fmt.Sprintf("the check failed with %d%% of the traffic on the new version", failed.Event.NewPercent)
	case errors.As(failure, &refused):
		return refused.Write.String() + " was refused"
	}
	return "it failed"
}

func (e *entry) pause(version string) {
	if !slices.Contains(e.Paused, version) {
		e.Paused = remember(e.Paused, version)
	}
}

func (e *entry) lift(version string) {
	e.Aborted = slices.DeleteFunc(e.Aborted, func(a abort) bool { return a.Version == version })
	e.Paused = slices.DeleteFunc(e.Paused, func(paused string) bool { return paused == version })
}

func remember[T any](list []T, latest T) []T {
	return append(list[max(0, len(list)+1-maxRemembered):], latest)
}

// ledger is an entry as it was read. Its lease is nil if there is none yet.
type ledger struct {
	entry
	name  types.NamespacedName
	lease *object.Doc
}

// leaseOf names the Lease after a service that is there before the rollout, so that all attempts to replace it share one.
func leaseOf(desired []*workload.Workload, replaced []string) types.NamespacedName {
	var names []string
	for i, w := range desired {
		if replaced[i] != "" || len(desired) == 1 {
			names = append(names, "berth."+strings.ToLower(w.Kind.Name)+"."+cmp.Or(replaced[i], w.Name()))
		}
	}
	return types.NamespacedName{Namespace: desired[0].Namespace(), Name: slices.Min(names)}
}

func readLedger(name types.NamespacedName, listed []runtime.Object) (ledger, error) {
	l := ledger{name: name}
	if len(listed) < 2 {
		return l, nil
	}
	l.lease = object.Open(new(check.Report), listed[1], leaseKind, field.NewPath("leases").Key(name.Name))
	l.entry = record.At[entry](l.lease.Annotations().Key(record.Rollout))
	return l, l.lease.Err()
}

// writes returns those that make a change, if it is one.
func (l ledger) writes(change func(*entry, object.Node)) []berth.Write {
	edit := func(draft *object.Doc) {
		l.Aborted, l.Paused = slices.Clone(l.Aborted), slices.Clone(l.Paused)
		change(&l.entry, draft.Field("metadata", "ownerReferences"))
		draft.Annotations().Key(record.Rollout).Set(record.Encode(l.entry))
	}
	if l.lease != nil {
		return l.lease.Patch(edit)
	}
	draft := object.New(leaseKind, l.name.Namespace, l.name.Name)
	if edit(draft); record.Encode(l.entry) == record.Encode(entry{}) {
		return nil
	}
	return []berth.Write{draft.Creation()}
}

// abortIn returns the abort that binds the run, or nil.
func (r *run) abortIn(v *view) *AbortedError {
	if r.triesAgain && v.hasFailed(r.version) {
		return nil
	}
	return v.abortOf(r.version)
}

// heed ends the run if the record says so. A run that was to abort still records that.
func (r *run) heed(ctx context.Context, v *view, d depth) error {
	ours := v.Version == r.version
	if r.predecessor == nil || ours {
		r.predecessor = &v.Version
	}
	switch aborted := r.abortIn(v); {
	// One that has begun looks once more, in case a write of its own came after the abort.
	case aborted != nil && !r.Policy.Aborts() && r.cause == nil && (!ours || v.Done && !r.begun):
		return aborted
	case ours, v.Version == "", v.Version == *r.predecessor && (v.Done || !r.Policy.Aborts()):
		return nil
	case v.backward && d > cached && !r.place.onlooker:
		return cmp.Or(r.api.send(ctx, v.writes(func(e *entry, _ object.Node) { e.abort(r.version, v.cause) })), ErrSuperseded)
	}
	return ErrSuperseded
}

// isRecorded reports whether the run may keep the record. An abort is worth another try.
func (r *run) isRecorded(v *view) bool { return r.lease.denial() == nil && !r.refused[v.backward] }

// takesOver reports whether a claim replaces that of an unfinished rollout.
func (r *run) takesOver(v *view) bool {
	return r.isRecorded(v) && v.isUnfinished() && v.Version != r.version
}

// owesRecord reports whether there is something to record although no step is taken: an abort, the order of calls that wait to begin, or a new service.
func (r *run) owesRecord(v *view) bool {
	switch aborted := v.abortOf(r.version); {
	case !r.isRecorded(v):
		return false
	case v.backward:
		return (aborted == nil || v.cause == byRequest && aborted.Cause != byRequest) && v.Step.Reason != rollout.ReasonNoWayBack
	case r.wrote && !v.hasOwner() && ownerOf(v, false) != nil:
		return true
	}
	return (v.halted || v.Step.Reason == rollout.ReasonTurnPending) && !v.isUnfinished()
}

func (l ledger) hasOwner() bool {
	return l.lease != nil && l.lease.Field("metadata", "ownerReferences").Exists()
}

// claim records that this version is the one being rolled out, or taken back. Without the right to, the run goes on, with a finding.
func (r *run) claim(ctx context.Context, v *view, done bool) error {
	// A Lease that is made before its service would be left for good if the service never came.
	isFirst := v.lease == nil && v.Step.Action == rollout.ActionCreate && r.Router == nil && v.Chosen.Live == nil
	changedNothing := done && !v.backward && v.Version != r.version
	if !r.isRecorded(v) || isFirst || changedNothing {
		return nil
	}
	err := r.api.send(ctx, v.writes(func(e *entry, owners object.Node) {
		if e.Version, e.Done = r.version, done; v.backward {
			e.abort(r.version, v.cause)
		} else if r.triesAgain {
			e.forgetFailure(r.version)
		}
		owners.Set(ownerOf(v, done))
	}))
	if err == nil {
		r.predecessor, r.triesAgain = &r.version, false
	}
	return r.unlessWithheld(v, err)
}

// unlessWithheld returns the error of a write to a Lease. If the right to that is withheld, the run looks again, and does without.
func (r *run) unlessWithheld(v *view, err error) error {
	if !isWithheld(err) || lacksNamespace(err) {
		return err
	}
	slab.Put(&r.refused, v.backward, true)
	return errStale
}

// ownerOf returns the service with which the Lease is to go. Behind a router that is known only at the end.
func ownerOf(v *view, done bool) []metav1.OwnerReference {
	for _, s := range v.Services {
		owner := s.Live
		if s.BehindRouter && v.backward {
			owner = s.Replaced
		}
		if owner != nil && (done || !s.BehindRouter) && !owner.Field("metadata", "deletionTimestamp").Exists() {
			return owner.AsOwner()
		}
	}
	return nil
}

// amend changes the record without taking a step.
func (d *Driver) amend(ctx context.Context, request Rollout, change func(e *entry, version string)) error {
	r := d.newRun(request)
	r.readsRoom, r.place.onlooker = false, true
	return r.repeat(ctx, func(ctx context.Context) error {
		call, lists, l, err := r.observe(ctx, own)
		if err == nil {
			_, err = flow.Decide(call, lists)
		}
		if err == nil {
			err = r.lease.denial()
		}
		if err != nil {
			return err
		}
		return cmp.Or(r.api.send(ctx, l.writes(func(e *entry, _ object.Node) { change(e, r.version) })), errEnded)
	})
}

var notRecorded = berth.Finding{
	Code: rollout.CodeNotRecorded, Field: "leases", Cure: "allow listing, watching, creating, patching and deleting Leases in the namespace",
	Message: "the driver may not keep its Leases, so it can go back only while an old revision has traffic, and calls do not learn of each other: " +
		"two may undo each other's steps, and a later one may push an aborted version forward again",
}
