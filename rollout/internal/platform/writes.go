package platform

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/internal/engine"
)

// Order is a step for one component.
type Order struct {
	*Component
	rollout.Step
	// ForSibling marks a ceiling for the sake of another component.
	ForSibling bool
}

// ForEngine returns the order as the engine weighs it against others. The number tells its service from theirs.
func (o Order) ForEngine(service int) engine.Component {
	return engine.Component{
		Goal: &o.Goal, State: &o.State, Step: o.Step, Service: service,
		Written: o.Written, Begun: o.Begun(), InPlace: o.InPlace, StartsWithSiblings: o.SharedChange,
		Capped: o.Capped, IsNew: o.isNew, Destination: o.Destination, EndService: o.EndService,
	}
}

// Writes carries out the chosen order. The others say how their components start, if the same write gives them a new template too.
func Writes(chosen Order, all []Order) []berth.Write {
	switch {
	case chosen.Ends() || chosen.Action == rollout.ActionWait && !chosen.Nudge:
		return nil
	case chosen.Action == rollout.ActionCreate && chosen.Live == nil:
		return chosen.create(append(startedAlong(chosen, all), chosen))
	}
	return chosen.platform.writes(chosen, startedAlong(chosen, all))
}

func startedAlong(chosen Order, all []Order) (others []Order) {
	for _, other := range all {
		isSibling := other.Service == chosen.Service && other.Component != chosen.Component
		if !isSibling || other.Written {
			continue
		}
		if order, starts := other.platform.startAlong(other); starts {
			others = append(others, order)
		}
	}
	return others
}

// create makes the service, with its components as the orders say.
func (s *Service) create(orders []Order) []berth.Write {
	draft := s.Manifest.Fork()
	apply.NoteApplied(draft, s.Manifest)
	for _, c := range s.Components {
		c.stamp(draft)
		// Under a partition it would start its surge too.
		if c.Group != nil && c.Group.SurgesAtStart {
			c.In(draft).Partition().Set(0)
		}
	}
	for _, order := range orders {
		holdAtBirth(draft, order)
	}
	s.listSteering(draft, toPark(orders))
	return append([]berth.Write{draft.Creation()}, placeholders(orders)...)
}

func holdAtBirth(draft *object.Doc, order Order) {
	if order.isHeldAtBirth {
		order.Pods = max(order.Pods, 1)
		holdBounds(order.In(draft), order.Step)
	}
}

// start writes the desired templates of the orders' components into the live service.
func (s *Service) start(orders []Order) []berth.Write {
	var starting []*Component
	for _, order := range orders {
		starting = append(starting, order.Component)
	}
	return s.editAndPark(orders, func(draft *object.Doc) {
		s.takeTemplates(draft, starting...)
		for _, order := range orders {
			order.maker.steer(draft, order.Step)
		}
	})
}

func (c *Component) stamp(draft *object.Doc) {
	for _, part := range c.parts() {
		part.In(draft).Annotation(record.Goal).SetText(c.Stamp)
	}
}

// edit returns the write that changes the live service, after the one that records the way back.
func (s *Service) edit(change func(draft *object.Doc)) []berth.Write {
	return s.editAndPark(nil, change)
}

// editAndPark is edit for a change that starts revisions as the orders say.
func (s *Service) editAndPark(orders []Order, change func(draft *object.Doc)) []berth.Write {
	var changed *object.Doc
	writes := s.Live.Patch(func(draft *object.Doc) {
		change(draft)
		s.listSteering(draft, toPark(orders))
		changed = draft
	})
	abortsBlindly := s.Policy.Aborts() && !s.HasRecord()
	if len(writes) > 0 && s.KeepsRecord() && !abortsBlindly {
		writes = append(s.KeepPrevious(changed, s.present()), writes...)
	}
	return append(writes, placeholders(orders)...)
}

func (s *Service) present() apply.Present {
	now := apply.Present{Whole: true, Edited: s.wasEditedSince()}
	for _, c := range s.Components {
		if c.Stored != nil {
			now.Whole = now.Whole && c.whole
			now.Broken = now.Broken || c.broken
		}
		if c.serving != "" {
			slab.Put(&now.Revisions, c.Role, c.serving)
		}
	}
	return now
}

// listSteering puts the values by which the rollout steers into last-applied, so that the next kubectl apply
// takes them out if the rollout never ends. A parked revision's stamp is one: even the same manifest then makes a revision that runs.
func (s *Service) listSteering(draft *object.Doc, parking []*Component) {
	applied, changed := s.LastAppliedOf(draft), false
	for _, place := range s.SteeringIn(applied) {
		if held := place.In(draft); held.Exists() && !reflect.DeepEqual(held.Raw(), place.In(s.Final).Raw()) {
			place.Take(draft)
			changed = true
		}
	}
	for _, c := range s.Components {
		listed := c.In(applied).Annotation(record.Goal)
		if slices.Contains(parking, c) || c.parked {
			listed.Take(draft)
			changed = true
		} else if listed.Exists() {
			listed.Delete()
			changed = true
		}
	}
	if changed {
		apply.NoteApplied(draft, applied)
	}
}

// takeTemplates writes the templates of some components into a draft, with all else of the final service that replaces no pod.
// So no field comes later than a cut that it bears on. The count and the steering stay as they are.
func (s *Service) takeTemplates(draft *object.Doc, starting ...*Component) {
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
			c.stamp(draft)
		}
	}
}

// finish returns the writes that leave the service as it is to end, and forget the way back. There are none if that is done.
func (s *Service) finish() []berth.Write {
	var stored []apply.Stored
	for _, c := range s.Components {
		if c.Stored != nil {
			_, adopted := c.Stored.Adopted()
			stored = append(stored, apply.Stored{Template: c.Template, Unmended: adopted || c.keepsHeldBounds})
		}
	}
	writes := s.Settle(stored, s.Policy.Aborts())
	if s.Lease != nil && s.KeepsRecord() {
		writes = append(writes, Delete(s.Lease)...)
	}
	return writes
}

// Delete returns the writes that delete objects, and after them what they own.
func Delete(objects ...*object.Doc) (writes []berth.Write) {
	for _, doc := range objects {
		writes = append(writes, doc.Deletion(metav1.DeletePropagationBackground))
	}
	return writes
}
