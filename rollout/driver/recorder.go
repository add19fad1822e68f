package driver

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout"
)

// recorder reads and writes the record for one run.
type recorder struct {
	client *kube.Client
	lease  *source
	name   types.NamespacedName
	// version is the run's own.
	version string

	hasRead bool
	// predecessor is the version that the record had at the first look, until it has had this run's. Any other is a later call's.
	predecessor string
	// triesAgain says that the record has a failure of this version from before this run.
	triesAgain bool
	// refusedForward and refusedBackward say that the record could not be written on that way.
	refusedForward, refusedBackward bool
}

func (c *recorder) read(ctx context.Context, d depth) (ledger, error) {
	leases, err := c.lease.read(ctx, d)
	if err != nil {
		return ledger{}, err
	}
	stored, err := readLedger(c.name, leases)
	if err != nil {
		return ledger{}, err
	}
	if !c.hasRead {
		c.triesAgain = stored.hasFailed(c.version)
	}
	if !c.hasRead || stored.Version == c.version {
		c.predecessor = stored.Version
	}
	c.hasRead = true
	return stored, nil
}

// abortIn returns the abort that binds the run, or nil.
func (c *recorder) abortIn(stored ledger) *AbortedError {
	if c.triesAgain && stored.hasFailed(c.version) {
		return nil
	}
	return stored.abortOf(c.version)
}

// mayWrite reports whether the run may keep the record. After a refusal, an abort is worth another try.
func (c *recorder) mayWrite(v *view) bool { return c.lease.Denial() == nil && !*c.refused(v) }

func (c *recorder) refused(v *view) *bool {
	if v.backward {
		return &c.refusedBackward
	}
	return &c.refusedForward
}

// noteRefusal reports whether an error is that the right to write Leases is withheld. The run then does without, with a finding.
func (c *recorder) noteRefusal(v *view, err error) bool {
	var refusal *WriteError
	isOfLease := errors.As(err, &refusal) && refusal.Write.Resource == leaseKind.Resource()
	if !isOfLease || !kube.IsWithheld(err) || kube.LacksNamespace(err) {
		return false
	}
	*c.refused(v) = true
	return true
}

// takesOver reports whether a claim replaces that of an unfinished rollout.
func (c *recorder) takesOver(v *view) bool {
	return c.mayWrite(v) && v.record.isUnfinished() && v.record.Version != c.version
}

// owes reports whether there is something to record although no step is taken: an abort, a new service, or the order of calls that wait to begin.
func (c *recorder) owes(v *view, past history) bool {
	if !c.mayWrite(v) {
		return false
	}
	if v.backward {
		recorded := v.record.abortOf(c.version)
		isNews := recorded == nil || v.cause == byRequest && recorded.Cause != byRequest
		return isNews && v.Step.Reason != rollout.ReasonNoWayBack
	}
	hasNewOwner := past.wrote && !v.record.hasOwner() && ownerOf(v, false) != nil
	waitsToBegin := v.halted || v.Step.Reason == rollout.ReasonTurnPending
	return hasNewOwner || waitsToBegin && !v.record.isUnfinished()
}

// claim records that this version is the one being rolled out or taken back, and whether that is done.
func (c *recorder) claim(ctx context.Context, v *view) error {
	done := v.Step.Action == rollout.ActionDone
	// A Lease that is made before its service would be left for good if the service never came.
	precedesService := v.record.lease == nil && v.Step.Action == rollout.ActionCreate && !v.Chosen.BehindRouter && v.Chosen.Live == nil
	changedNothing := done && !v.backward && v.record.Version != c.version
	if !c.mayWrite(v) || precedesService || changedNothing {
		return nil
	}
	writes := v.record.writes(func(e *entry, owners object.Node) {
		e.Version, e.Done = c.version, done
		if v.backward {
			e.abort(c.version, v.cause)
		} else if c.triesAgain {
			e.forgetFailure(c.version)
		}
		owners.Set(ownerOf(v, done))
	})
	if err := send(ctx, c.client, writes); err != nil {
		return err
	}
	c.predecessor, c.triesAgain = c.version, false
	return nil
}

// abort records that the version has gone back, and leaves the claim of another as it is.
func (c *recorder) abort(ctx context.Context, v *view) error {
	return send(ctx, c.client, v.record.writes(func(e *entry, _ object.Node) { e.abort(c.version, v.cause) }))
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

var notRecorded = berth.Finding{
	Code: rollout.CodeNotRecorded, Field: "leases", Cure: "allow listing, watching, creating, patching and deleting Leases in the namespace",
	Message: "the driver may not keep its Leases, so it can go back only while an old revision has traffic, and calls do not learn of each other: " +
		"two may undo each other's steps, and a later one may push an aborted version forward again",
}
