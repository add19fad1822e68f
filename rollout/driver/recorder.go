package driver

import (
	"context"
	"errors"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
)

// recorder reads and writes the record for one run.
type recorder struct {
	driver  *Driver
	request *Rollout
	lease   *source
	name    types.NamespacedName
	// version is the run's own.
	version string
	// keepsTimes says that the run is taken step by step.
	keepsTimes bool

	hasRead bool
	// predecessor is the version that the record had at the first look, until it has had this run's. Any other is a later call's.
	predecessor string
	// triesAgain says that the record has a failure of this version from before this run.
	triesAgain bool
	// hasClaimed says that the run has written the record, and hasAborted that it has put its failure there.
	hasClaimed, hasAborted bool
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
	// A service that an earlier step has made needs a Lease for its times.
	needsLease := past.wrote || c.keepsTimes && v.Step.Action == rollout.ActionWait
	hasNewOwner := needsLease && !v.record.hasOwner() && ownerOf(v, false) != nil
	waitsToBegin := v.halted || v.Step.Reason == rollout.ReasonTurnPending
	takesUpKept := v.record.Kept && v.record.Version == c.version && !v.ends() && !v.isRefusal()
	return hasNewOwner || takesUpKept || waitsToBegin && !v.record.isUnfinished()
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
	writes := v.record.writes(func(e *entry, lease *object.Doc) {
		if e.Version != c.version || e.Done || !lease.Annotations().Key(record.Request).Exists() {
			lease.Annotations().Key(record.Request).SetText(c.storedRequestOf(v))
		}
		if !done && (!c.hasClaimed || c.isDue(v.record)) {
			c.sign(lease, 0)
		}
		e.Version, e.Done, e.Kept = c.version, done, false
		if v.backward {
			e.abort(c.version, v.cause)
		} else if c.triesAgain {
			e.forgetFailure(c.version)
		}
		lease.Field("metadata", "ownerReferences").Set(ownerOf(v, done))
	})
	if err := send(ctx, c.driver.client, writes); err != nil {
		return err
	}
	c.predecessor, c.triesAgain = c.version, false
	c.hasClaimed, c.hasAborted = true, v.backward
	return nil
}

// close records that the version's unfinished rollout is over, or is kept for a person.
func (c *recorder) close(ctx context.Context, stored ledger, kept bool) error {
	if stored.Version != c.version || stored.Done || c.refusedForward {
		return nil
	}
	return send(ctx, c.driver.client, stored.writes(func(e *entry, _ *object.Doc) { e.Done, e.Kept = !kept, kept }))
}

// renewEvery is how often a run that takes no step says that it is still there.
const renewEvery = 10 * time.Second

func (c *recorder) isDue(stored ledger) bool {
	return c.driver.now().Sub(stored.renewedAt()) >= renewEvery
}

// sign says on a Lease who drives the rollout, and when it last did. busyFor is how long the run may be unable to say so again.
func (c *recorder) sign(lease *object.Doc, busyFor time.Duration) {
	lease.Field("spec", "holderIdentity").SetText(c.driver.options.Identity)
	lease.Field("spec", "renewTime").Set(c.driver.now().UTC().Format(metav1.RFC3339Micro))
	if busyFor > 0 {
		lease.Field("spec", "leaseDurationSeconds").Set(int(min(math.Ceil(busyFor.Seconds()), math.MaxInt32)))
	} else {
		lease.Field("spec", "leaseDurationSeconds").Delete()
	}
}

// renew signs the Lease of the run's unfinished rollout, if that is due. It changes nothing else, and so needs no fresh read.
func (c *recorder) renew(ctx context.Context, v *view, busyFor time.Duration) error {
	isDriven := v.record.Version == c.version && !v.record.Done && !v.halted
	if !isDriven || !c.mayWrite(v) || busyFor == 0 && !c.isDue(v.record) {
		return nil
	}
	return send(ctx, c.driver.client, []berth.Write{v.record.lease.UnguardedPatch(func(lease *object.Doc) { c.sign(lease, busyFor) })})
}

// annotating returns the write that sets an annotation of the Lease, or with "" removes it. It needs no fresh read.
func (c *recorder) annotating(key, text string) berth.Write {
	lease := object.New(leaseKind, c.name.Namespace, c.name.Name)
	lease.Annotations().Key(key).Set("what it was")
	return lease.UnguardedPatch(func(lease *object.Doc) { lease.Annotations().Key(key).SetText(text) })
}

// abort records that the version has gone back, and leaves the claim of another as it is.
func (c *recorder) abort(ctx context.Context, v *view) error {
	return send(ctx, c.driver.client, v.record.writes(func(e *entry, _ *object.Doc) { e.abort(c.version, v.cause) }))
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
