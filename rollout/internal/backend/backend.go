// Package backend turns a step into the writes that carry it out, one file a platform. It decides nothing.
package backend

import (
	"github.com/berth/berth"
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
		return createService(append(along, order))
	case order.Action == rollout.ActionCreate && c.Policy.Aborts():
		return turnBack(order)
	case order.Action == rollout.ActionCreate && c.OnKServe():
		return startComponents(append(along, order))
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
