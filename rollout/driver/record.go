package driver

import (
	"cmp"
	"context"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
)

// leaseKind carries the record, and locks nothing. On an InferenceService an annotation would restart the pods.
var leaseKind = workload.Lease

const (
	maxAborts      = 32
	maxCauseLength = 1000
)

// entry is what all callers must agree on. Versions are digests of the desired services.
type entry struct {
	// Version is the last that anyone has begun to roll out, and Done says that it is out, or back.
	Version string  `json:"version,omitempty"`
	Done    bool    `json:"done,omitempty"`
	Paused  string  `json:"paused,omitempty"`
	Aborted []abort `json:"aborted,omitempty"`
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
			parts = append(parts, w.Name(), t.Role, t.Version())
		}
	}
	return record.Digest(parts)
}

func (e *entry) abortOf(version string) *AbortedError {
	if at := slices.IndexFunc(e.Aborted, func(a abort) bool { return a.Version == version }); at >= 0 {
		return &AbortedError{Cause: e.Aborted[at].Cause}
	}
	return nil
}

func (e *entry) abort(version, cause string) {
	if e.abortOf(version) == nil {
		e.Aborted = append(e.Aborted[max(0, len(e.Aborted)+1-maxAborts):], abort{version, strings.ToValidUTF8(cause[:min(len(cause), maxCauseLength)], "")})
	}
}

func (e *entry) lift(version string) {
	if e.Aborted = slices.DeleteFunc(e.Aborted, func(a abort) bool { return a.Version == version }); e.Paused == version {
		e.Paused = ""
	}
}

// ledger is an entry as it was read. Its lease is nil if there is none yet.
type ledger struct {
	entry
	name  types.NamespacedName
	lease *object.Doc
}

// leaseOf names the Lease after the first service that is there before the rollout, so that all attempts to replace it share one.
func leaseOf(desired []*workload.Workload, services []string) types.NamespacedName {
	at, name := 0, desired[0].Name()
	if first := slices.IndexFunc(services, func(replaced string) bool { return replaced != "" }); first >= 0 {
		at, name = first, services[first]
	}
	return types.NamespacedName{Namespace: desired[0].Namespace(), Name: "berth." + strings.ToLower(desired[at].Kind.Name) + "." + name}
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
		l.Aborted = slices.Clone(l.Aborted)
		change(&l.entry, draft.Field("metadata", "ownerReferences"))
		draft.Annotations().Key(record.Rollout).Set(record.Encode(l.entry))
	}
	if l.lease != nil {
		return l.lease.Patch(edit)
	}
	draft := object.Open(new(check.Report), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: l.name.Namespace, Name: l.name.Name}}, leaseKind, nil).Plain()
	if edit(draft); record.Encode(l.entry) == record.Encode(entry{}) {
		return nil
	}
	return []berth.Write{draft.Creation()}
}

// heed ends the run, or turns it round, if the record says so.
func (r *run) heed(e *entry) error {
	aborted, ours := e.abortOf(r.version), e.Version == r.version
	taken := !ours && e.Version != "" && (r.claimed || r.Policy.Aborts() && !e.Done)
	switch r.claimed = r.claimed || ours; {
	case aborted != nil && !r.Policy.Aborts() && r.cause == nil && (!ours || e.Done):
		return aborted
	case taken:
		return ErrSuperseded
	}
	return nil
}

// claim records that this version is the one being rolled out, or taken back. Without the right to, the run goes on, with a finding.
func (r *run) claim(ctx context.Context, v *view, done bool) error {
	if r.unrecorded || done && !v.backward && v.Version != r.version {
		return nil
	}
	err := r.api.send(ctx, v.writes(func(e *entry, owners object.Node) {
		if e.Version, e.Done = r.version, done; v.backward {
			e.abort(r.version, v.cause)
		}
		owners.Set(ownerOf(v, done))
	}))
	if r.claimed = r.claimed || err == nil; isWithheld(err) {
		r.unrecorded = true
		return errStale
	}
	return err
}

// ownerOf returns the service with which the Lease is to go. Behind a router that is known only at the end.
func ownerOf(v *view, done bool) []metav1.OwnerReference {
	for _, s := range v.Services {
		owner := s.Live
		if s.BehindRouter && v.backward {
			owner = s.Replaced
		}
		if owner != nil && (done || !s.BehindRouter) && !owner.Field("metadata", "deletionTimestamp").Exists() {
			return []metav1.OwnerReference{{APIVersion: s.Desired.Kind.APIVersion, Kind: s.Desired.Kind.Name, Name: owner.Name(), UID: types.UID(owner.Field("metadata", "uid").Text())}}
		}
	}
	return nil
}

// amend changes the record without taking a step.
func (d *Driver) amend(ctx context.Context, request Rollout, change func(e *entry, version string)) error {
	r := d.newRun(request)
	r.readsRoom = false
	return r.repeat(ctx, func(ctx context.Context) error {
		call, lists, l, err := r.observe(ctx, own)
		if err == nil {
			_, err = flow.Decide(call, lists)
		}
		if err = cmp.Or(err, r.lease.denial()); err != nil {
			return err
		}
		return cmp.Or(r.api.send(ctx, l.writes(func(e *entry, _ object.Node) { change(e, r.version) })), errEnded)
	})
}

var notRecorded = berth.Finding{
	Code: rollout.CodeNotRecorded, Field: "leases", Cure: "allow listing, watching, creating and patching Leases in the namespace",
	Message: "the driver may not keep its Lease, so calls do not learn of each other: two may undo each other's steps, and a later one may push an aborted version forward again",
}
