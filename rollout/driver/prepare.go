package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/listed"
)

// Prepare is for objects that another tool, such as Helm, is about to apply together. It does what [update.Prepare] does to
// each workload among them, in the room that they leave each other, and returns each object's findings. It writes nothing to the cluster.
//
// The other objects stay as they are. A claim, a runtime or a class among them counts as if it existed.
// If an update would hang, no object is changed, and the error names each such workload.
func (d *Driver) Prepare(ctx context.Context, policy rollout.Policy, objects ...runtime.Object) ([]berth.Findings, error) {
	var workloads []flow.Observed
	var places []int
	for i, obj := range objects {
		if !RollsOut(obj) {
			continue
		}
		seen, release, err := d.inspect(ctx, Rollout{Desired: obj, Policy: policy}, len(workloads) == 0)
		defer release()
		if err != nil {
			return nil, errorOf(obj, err)
		}
		seen.Lists = append(seen.Lists, yetToBeMade(objects, seen.Lists)...)
		workloads, places = append(workloads, seen), append(places, i)
	}
	findings := make([]berth.Findings, len(objects))
	var refusals []error
	for i, prepared := range flow.Prepare(workloads) {
		findings[places[i]] = prepared.Findings
		if prepared.Err != nil {
			refusals = append(refusals, errorOf(objects[places[i]], prepared.Err))
		}
	}
	return findings, errors.Join(refusals...)
}

// RollsOut reports whether an object is of a kind that a [Rollout] takes.
func RollsOut(obj runtime.Object) bool {
	return !object.IsNil(obj) && slices.ContainsFunc(workload.Updated, func(kind *workload.Kind) bool {
		return kind.Has(obj) || kind.GroupKind() == obj.GetObjectKind().GroupVersionKind().GroupKind()
	})
}

func errorOf(obj runtime.Object, err error) error {
	w, unreadable := workload.Open(obj, workload.Updated, "rolled out", berth.Options{})
	if unreadable != nil {
		return err
	}
	return fmt.Errorf("%s/%s: %w", w.Kind.Name, w.Name(), err)
}

// yetToBeMade returns those of the objects that a new pod may need, and that the lists lack.
func yetToBeMade(objects, lists []runtime.Object) (missing []runtime.Object) {
	for _, kind := range listed.NeededByPods {
		for _, obj := range objects {
			named, isNamed := obj.(metav1.Object)
			if object.IsNil(obj) || !isNamed || !kind.Has(obj) {
				continue
			}
			isSame := func(other runtime.Object) bool {
				otherNamed, isNamed := other.(metav1.Object)
				return isNamed && otherNamed.GetName() == named.GetName() && kind.Has(other)
			}
			if slices.ContainsFunc(lists, kind.List().Has) && !slices.ContainsFunc(lists, isSame) {
				missing = append(missing, obj)
			}
		}
	}
	return missing
}

// inspect reads all that a rollout would go by, the room too. For the first of a call, the caches must prove that they do not lag.
// They stay at least until release is called, which is never nil.
func (d *Driver) inspect(ctx context.Context, r Rollout, isFirst bool) (seen flow.Observed, release func(), err error) {
	running, how := d.newRun(r, previewer), own
	if isFirst {
		how = caughtUp
	}
	err = d.loopOpen(ctx, running, func(ctx context.Context, running *run) (result, error) {
		if err := running.ensureOpen(ctx); err != nil {
			return failed, err
		}
		if running.defersRoom() {
			if err := running.followRoom(ctx); err != nil {
				return failed, err
			}
		}
		observed, err := running.observe(ctx, how)
		seen = flow.Observed{Call: observed.call, Lists: observed.lists}
		return finished, err
	})
	return seen, running.close, err
}
