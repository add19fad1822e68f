package backend

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/observe"
)

// createService makes the service, with its components as the orders say.
func createService(orders []Order) []berth.Write {
	s := orders[0].Service
	draft := s.Manifest.Fork()
	observe.NoteApplied(draft, s.Manifest)
	for _, c := range s.Components {
		stamp(c, draft)
		// Under a partition a new LeaderWorkerSet starts its surge too.
		if c.Group != nil && c.Group.SurgesAtStart {
			c.In(draft).Partition().Set(0)
		}
	}
	for _, order := range orders {
		if order.IsRaw() && order.BehindRouter {
			holdDeployment(order.In(draft), order.Step)
		}
	}
	listSteering(s, draft, toPark(orders))
	return append([]berth.Write{draft.Creation()}, placeholders(orders)...)
}

func stamp(c *observe.Component, draft *object.Doc) {
	for _, part := range c.Parts() {
		part.In(draft).Annotation(record.Goal).SetText(c.Stamp)
	}
}

// edit returns the write that changes the live service, after the one that records the way back.
func edit(s *observe.Service, change func(draft *object.Doc)) []berth.Write {
	return editAndPark(s, nil, change)
}

// editAndPark is edit for a change that starts revisions as the orders say.
func editAndPark(s *observe.Service, orders []Order, change func(draft *object.Doc)) []berth.Write {
	var changed *object.Doc
	writes := s.Live.Patch(func(draft *object.Doc) {
		change(draft)
		listSteering(s, draft, toPark(orders))
		changed = draft
	})
	abortsBlindly := s.Policy.Aborts() && !s.HasRecord()
	if len(writes) > 0 && s.KeepsRecord() && !abortsBlindly {
		writes = append(keepPrevious(s, s.ToRecord(changed)), writes...)
	}
	return append(writes, placeholders(orders)...)
}

func keepPrevious(s *observe.Service, previous observe.Previous) []berth.Write {
	fill := func(lease *object.Doc) {
		lease.Annotations().Key(record.Previous).Set(record.Encode(previous))
		lease.Field("metadata", "ownerReferences").Set(s.Live.AsOwner())
	}
	if s.Lease != nil {
		return s.Lease.Patch(fill)
	}
	lease := object.New(workload.Lease, s.Desired.Namespace(), observe.PreviousName(s.Desired))
	fill(lease)
	return []berth.Write{lease.Creation()}
}

// listSteering puts the values by which the rollout steers into last-applied, so that the next kubectl apply
// takes them out if the rollout never ends. A parked revision's stamp is one: even the same manifest then makes a revision that runs.
func listSteering(s *observe.Service, draft *object.Doc, parking []*observe.Component) {
	applied, changed := s.LastAppliedOf(draft), false
	for _, place := range s.SteeringIn(applied) {
		if held := place.In(draft); held.Exists() && !reflect.DeepEqual(held.Raw(), place.In(s.Final).Raw()) {
			place.Take(draft)
			changed = true
		}
	}
	for _, c := range s.Components {
		listed := c.In(applied).Annotation(record.Goal)
		if slices.Contains(parking, c) || c.IsParked() {
			listed.Take(draft)
			changed = true
		} else if listed.Exists() {
			listed.Delete()
			changed = true
		}
	}
	if changed {
		observe.NoteApplied(draft, applied)
	}
}

// apply writes the templates of some components into a draft, with all else of the final service that replaces no pod.
// So no field comes later than a cut that it bears on. The count and the steering stay as they are.
func apply(s *observe.Service, draft *object.Doc, starting ...*observe.Component) {
	var written, waiting []object.Node
	for _, c := range s.Components {
		switch {
		case slices.Contains(starting, c):
		case c.Written || s.Policy.Aborts():
			written = append(written, c.Revised()...)
		default:
			waiting = append(waiting, c.Revised()...)
		}
	}
	// A component that is to go would get a new revision from changed labels.
	if !s.SharedChange {
		for _, role := range s.Unwanted {
			waiting = append(waiting, draft.Field("spec", string(role)))
		}
	}
	s.TakeFinal(draft, slices.Concat(written, waiting, s.SteeringIn(draft), s.Count()))
	s.DeferApplied(draft, waiting)
	if !s.Policy.Aborts() {
		for _, c := range starting {
			stamp(c, draft)
		}
	}
}

// turnBack writes the earlier templates of a service whose pods are replaced in place. One write does for all components.
func turnBack(order Order) []berth.Write {
	return edit(order.Service, func(draft *object.Doc) {
		if apply(order.Service, draft, order.Components...); order.IsPlain() {
			plain{order.Component}.hold(draft, order.Step)
		}
	})
}

// Settle returns the writes that leave the service as it is to end, and forget the way back. There are none if that is done.
func Settle(s *observe.Service) (writes []berth.Write) {
	if unsettled, settlement := s.Unsettled(); unsettled {
		writes = s.Live.Patch(func(draft *object.Doc) {
			if s.Settle(draft); settlement != nil {
				draft.Annotations().Key(record.Settled).Set(record.Encode(settlement))
			}
		})
	}
	if s.Lease != nil && s.KeepsRecord() {
		writes = append(writes, Delete(s.Lease)...)
	}
	return writes
}

// DropUnwanted takes the components that the service is not to end with out of the live one.
func DropUnwanted(s *observe.Service) []berth.Write {
	return edit(s, func(draft *object.Doc) {
		for _, role := range s.Unwanted {
			draft.Field("spec", string(role)).Delete()
		}
	})
}

// Delete returns the writes that delete objects, and after them what they own.
func Delete(objects ...*object.Doc) (writes []berth.Write) {
	for _, doc := range objects {
		writes = append(writes, doc.Deletion(metav1.DeletePropagationBackground))
	}
	return writes
}
