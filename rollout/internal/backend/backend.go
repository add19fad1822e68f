// Package backend turns a step into the writes that carry it out, one file a platform. It decides nothing.
package backend

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// Order is a step for one component.
type Order struct {
	*observe.Component
	rollout.Step
	// Aside marks a ceiling for the sake of another component.
	Aside bool
}

// Writes carries out an order. With a creation, along has the other components that the same write starts.
func Writes(order Order, along []Order) []berth.Write {
	if order.BehindRouter {
		order.FromRevision = "" // It is another service's.
	}
	switch c := order.Component; {
	case order.Ends() || order.Action == rollout.ActionWait && !order.Nudge:
		return nil
	case order.Action == rollout.ActionCreate && c.Live == nil:
		return []berth.Write{createService(order, along)}
	case order.Action == rollout.ActionCreate && c.OnKServe():
		return startComponents(order, along)
	case c.IsPlain() && (c.ByDeployment() || order.Action == rollout.ActionCreate):
		return plain{c}.writes(order.Step)
	case c.ByDeployment():
		return deployment{c}.writes(order.Step)
	case c.Revision(order.Step.Revision) != nil && c.Revision(order.Step.Revision).Raw:
		return deployment{c}.routedWrites(c.Revision(order.Step.Revision), order.Step)
	case c.IsPlain():
		return nil
	case c.OnKServe():
		return revisions{c, kserve{c}, order.Aside}.writes(order.Step)
	default:
		return revisions{c, knative{c}, false}.writes(order.Step)
	}
}

func createService(order Order, along []Order) berth.Write {
	draft := order.Desired.Plain()
	for _, c := range order.Components {
		for _, part := range c.Parts() {
			part.In(draft).Annotation(record.Goal).Set(c.Stamp)
		}
		// Under a partition a new LeaderWorkerSet starts its surge too.
		if c.Group != nil && c.Group.SurgesAtStart {
			c.In(draft).Partition().Set(0)
		}
	}
	// LeaderWorkerSet's Go type writes one that is not set as "", which its schema refuses.
	if startup := draft.Field("spec", "startupPolicy"); startup.Raw() == "" {
		startup.Delete()
	}
	draft.Annotations().Key(record.Previous).Delete()
	draft.Annotations().Key(record.Settled).Delete()
	for _, each := range append(along, order) {
		if !each.IsRaw() {
			startWith(each, draft)
		} else if each.BehindRouter {
			holdDeployment(each.In(draft), each.Step)
		}
	}
	return draft.Creation()
}

// startWith holds the revision of the component in a draft at the order's pods.
func startWith(order Order, draft *object.Doc) {
	switch t := order.In(draft); {
	case order.TrueBounds && order.KeepsFirstBounds() || order.TrueBoundsSuit(order.Pods):
	case order.OnKServe():
		kserve{order.Component}.startWith(t, order.Pods)
	default:
		holdAt(t.Meta.Field("annotations"), order.Step)
	}
}

// keepApplied keeps kubectl's record of the last manifest true, where there is one. It is the desired
// service with these fields as the draft has them, so that the next kubectl apply takes out what a rollout left.
func keepApplied(s *observe.Service, draft *object.Doc, left ...object.Node) {
	note := draft.Annotations().Key(workload.LastApplied)
	if !note.Exists() {
		return
	}
	applied := s.Desired.Unstored()
	note.In(applied).Delete()
	for _, node := range left {
		node.In(applied).Set(node.In(draft).Raw())
	}
	note.Set(string(applied.JSON()) + "\n")
}
