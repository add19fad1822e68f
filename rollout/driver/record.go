package driver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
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
	Version string `json:"version,omitempty"`
	Done    bool   `json:"done,omitempty"`
	// Kept says that it is unfinished on purpose, until a person goes on with it.
	Kept    bool     `json:"kept,omitempty"`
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
		event.Failure = ""
		if event.Step.Cause != nil {
			cause := *event.Step.Cause
			cause.Reason, cause.Message = string(cause.Kind)+": "+cause.Reason, ""
			event.Step.Cause = &cause
		}
		return event.Doing()
	case errors.As(failure, &failed):
		return fmt.Sprintf("the check failed with %d%% of the traffic on the new version", failed.Event.NewPercent)
	case errors.Is(failure, ErrDeleted), errors.Is(failure, errAbandoned):
		return failure.Error()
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
	name := slices.Min(names)
	if len(name) > validation.DNS1123SubdomainMaxLength {
		name = "berth." + record.Digest(name)
	}
	return types.NamespacedName{Namespace: desired[0].Namespace(), Name: name}
}

func readLedger(name types.NamespacedName, listed []runtime.Object) (ledger, error) {
	if len(listed) < 2 {
		return ledger{name: name}, nil
	}
	return ledgerOf(name, listed[1])
}

func ledgerOf(name types.NamespacedName, lease runtime.Object) (ledger, error) {
	l := ledger{name: name, lease: object.Open(new(check.Report), lease, leaseKind, field.NewPath("leases").Key(name.Name))}
	l.entry = record.At[entry](l.lease.Annotations().Key(record.Rollout))
	return l, l.lease.Err()
}

// writes returns those that make a change, if it is one.
func (l ledger) writes(change func(e *entry, lease *object.Doc)) []berth.Write {
	edit := func(draft *object.Doc) {
		l.Aborted, l.Paused = slices.Clone(l.Aborted), slices.Clone(l.Paused)
		change(&l.entry, draft)
		if l.isUnfinished() {
			draft.Labels().Key(record.Unfinished).Set("true")
		} else {
			draft.Labels().Key(record.Unfinished).Delete()
			draft.Annotations().Key(record.Request).Delete()
			draft.Annotations().Key(record.Lent).Delete()
		}
		draft.Annotations().Key(record.Rollout).Set(record.Encode(l.entry))
	}
	if l.lease != nil {
		return l.lease.Patch(edit)
	}
	draft := object.New(leaseKind, l.name.Namespace, l.name.Name)
	edit(draft)
	if record.Encode(l.entry) == record.Encode(entry{}) {
		return nil
	}
	return []berth.Write{draft.Creation()}
}

func (l ledger) hasOwner() bool {
	return l.lease != nil && l.lease.Field("metadata", "ownerReferences").Exists()
}

// renewedAt returns when the rollout was last driven, which is zero if the Lease does not say.
func (l ledger) renewedAt() time.Time {
	if l.lease == nil {
		return time.Time{}
	}
	return object.Get[metav1.MicroTime](l.lease.Field("spec", "renewTime")).Time
}
