package gang

import (
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// A JobSet whose pin is in node affinity can only be deleted and made anew. A Lease has its manifest
// from before the one until after the other, so that whoever comes next can finish the work.

// RemakeLease returns the name of the Lease that has a JobSet's manifest while that is made anew.
func RemakeLease(jobSet string) string { return "berth-remake-" + record.Digest(jobSet) }

// remakeLease returns nil if there is none among the related objects.
func (f *follower) remakeLease() *object.Doc {
	for _, lease := range f.Related(workload.Lease) {
		if f.Kind.MakesJobPerGroup() && lease.Name() == RemakeLease(f.Name()) && lease.Namespace() == f.Namespace() {
			return lease
		}
	}
	return nil
}

// frozenPin returns the node affinity of a pin that cannot change.
func (f *follower) frozenPin() (_ object.Node, isFrozen bool) {
	for _, t := range f.Templates {
		if draft := t.Draft(); f.Kind.MakesJobPerGroup() && pinOf(&draft).NodeTerms != "" {
			return t.Spec.Field("affinity", "nodeAffinity"), true
		}
	}
	return object.Node{}, false
}

// isBeingRemade reports whether the Lease may still be needed.
func (f *follower) isBeingRemade() bool {
	_, isFrozen := f.frozenPin()
	return isFrozen && (f.Field("metadata", "deletionTimestamp").Exists() || f.trouble() != nil)
}

// remake takes the turn that would have suspended the JobSet.
func (f *follower) remake(frozen object.Node, turn Turn) (Turn, error) {
	refuse := func(path *field.Path, why string) (Turn, error) {
		return Turn{State: StateStuck, Obstacle: check.Error(field.Forbidden(path, why))}, nil
	}
	policies := f.Field("spec", "volumeClaimPolicies")
	switch claims := f.Owned(volume.Claim); {
	case turn.Obstacle != nil:
		return Turn{State: StateStuck, Obstacle: turn.Obstacle}, nil
	case len(policies.Items()) > 0:
		return refuse(policies.Path(), "the pin cannot change, and to make the JobSet anew would delete these claims; save what is in them, and submit it again")
	case len(claims) > 0:
		return refuse(frozen.Path(), "the pin cannot change, and to make the JobSet anew would delete its claim "+claims[0].Name()+"; remove that claim's owner reference")
	case !f.colocation.mayRemake:
		return refuse(frozen.Path(), "the JobSet is stuck, and this pin cannot change; allow it to be made anew, or submit it again")
	}
	manifest := f.Unstored()
	turn, err := f.createFrom(manifest.JSON())
	if err != nil {
		return Turn{}, err
	}
	var writes []berth.Write
	if f.remakeLease() == nil {
		lease := object.New(workload.Lease, f.Namespace(), RemakeLease(f.Name()))
		lease.Annotations().Key(record.Successor).Set(record.Encode(json.RawMessage(manifest.JSON())))
		writes = append(writes, lease.Creation())
	}
	// In the foreground, a pod on a silent node would hold the deletion up for ever.
	writes = append(writes, f.given.Deletion(metav1.DeletePropagationBackground))
	turn.State, turn.Message, turn.Writes = StateMoving, "its pin cannot change, so it is made anew", append(writes, turn.Writes...)
	return turn, nil
}

// createOrRestore makes the job from its manifest, unless it is one that was being made anew.
func (f *follower) createOrRestore() (Turn, error) {
	lease := f.remakeLease()
	if lease == nil {
		return f.create()
	}
	return f.createFrom(record.At[json.RawMessage](lease.Annotations().Key(record.Successor)))
}

// createFrom returns the turn that creates the successor, and then deletes the Lease.
func (f *follower) createFrom(manifest []byte) (Turn, error) {
	submission, successor := f.submission, new(unstructured.Unstructured)
	if err := successor.UnmarshalJSON(manifest); err != nil || successor.GetName() != f.Name() || successor.GetNamespace() != f.Namespace() {
		return Turn{}, check.Error(field.Invalid(field.NewPath("lease"), RemakeLease(f.Name()), "does not have this JobSet's manifest; delete it"))
	}
	submission.Object = successor
	next, err := follow(submission, nil, f.snapshot, f.now)
	if err != nil {
		return Turn{}, err
	}
	if since := f.submitted(f.state); !since.IsZero() {
		next.state.Submitted = ptr.To(since)
	}
	turn, err := next.create()
	if err != nil {
		return Turn{}, err
	}
	turn.Writes = append(turn.Writes, f.leaseDeletion())
	return turn, next.Err()
}

func (f *follower) leaseDeletion() berth.Write {
	body := []byte(`{"apiVersion":"v1","kind":"DeleteOptions"}`)
	return berth.Write{Method: http.MethodDelete, Resource: workload.Lease.Resource(), Namespace: f.Namespace(), Name: RemakeLease(f.Name()), Body: body}
}
